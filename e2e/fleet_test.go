package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// fleetMachine is a machine with a name, and a fleet block with these settings.
func fleetMachine(t *testing.T, name string, endpoints []string, settings string) *machine {
	m := newMachine(t)
	m.write("whorl.d/10-fleet.hcl", fmt.Sprintf("name = %q\nfleet {\nendpoints = [\"%s\"]\n%s\n}", name, strings.Join(endpoints, `", "`), settings))
	return m
}

// expectMembership waits until the agent is in the fleet, or for the failure if one is given.
func (a *agent) expectMembership(failure string) *agent {
	a.t.Helper()
	testenv.Eventually(a.t, fmt.Sprintf("the fleet's status has the failure %q", failure), func() bool {
		status := a.node().Publishers["fleet"]
		return (status.State == client.StateOK) == (failure == "") && strings.Contains(status.Error, failure)
	})
	return a
}

// expectMembers waits until the nodes that have a fact, as "key=value", are the named ones.
func (a *agent) expectMembers(fact string, names ...string) {
	a.t.Helper()
	key, value, _ := strings.Cut(fact, "=")
	testenv.Eventually(a.t, fmt.Sprintf("the nodes with %q are %q", fact, names), func() bool {
		nodes, err := a.api.FleetNodes(a.t.Context())
		nodes = slices.DeleteFunc(nodes, func(node api.FleetNode) bool { return node.Facts[key] != value })
		return err == nil && slices.EqualFunc(nodes, names, func(node api.FleetNode, name string) bool { return node.Name == name })
	})
}

func fleetEtcdctl(t *testing.T, endpoint string, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "etcdctl"), append([]string{"--endpoints", endpoint, "--dial-timeout", "30s"}, args...)...)
	return startProcess(t, cmd).exits(0).stdout.String()
}

// storedRecord is a node's key as etcd has it.
type storedRecord struct {
	Revision int64 `json:"mod_revision"`
	Lease    int64 `json:"lease"`
}

func readStoredRecord(t *testing.T, endpoint, name string) storedRecord {
	t.Helper()
	var reply struct{ Kvs []storedRecord }
	testenv.Must(t, json.Unmarshal([]byte(fleetEtcdctl(t, endpoint, "get", "-w", "json", "/whorl/nodes/"+name)), &reply))
	if len(reply.Kvs) != 1 {
		t.Fatalf("%s has no record", name)
	}
	return reply.Kvs[0]
}

func TestFleet(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	cluster := startEtcd(t, 3)
	etcd := cluster[0].url
	machines, agents := map[string]*machine{}, map[string]*agent{}
	for name, ttl := range map[string]string{"a": "15s", "b": "15s", "c": "5s"} {
		machines[name] = fleetMachine(t, name, cluster.endpoints(), fmt.Sprintf("lease_ttl = %q", ttl))
		machines[name].configure(`client { meta { driver = "580" } }`)
		agents[name] = machines[name].start().expectMembership("")
	}
	m, a := machines["a"], agents["a"]

	t.Log("nodes and diff")
	m.whorl(0, "fleet", "diff", "meta").prints("No differences in 1 fact across 3 nodes.")
	machines["b"].configure("client { meta { driver = \"570\" } }\nfleet { allow_rollouts = true }")
	agents["b"].reload()
	a.expectMembers("meta.driver=570", "b")
	m.whorl(0, "fleet", "nodes", "meta.driver").prints("NODE ADDRESS ROLLOUTS meta.driver a", "refused 580 b", "allowed 570 c")
	var matching []api.FleetNode
	testenv.Must(t, json.Unmarshal([]byte(m.whorl(0, "fleet", "nodes", "-json", "meta.driver=570").stdout.String()), &matching))
	if len(matching) != 1 || matching[0].Name != "b" || !matching[0].AllowRollouts {
		t.Errorf("matching nodes: %+v", matching)
	}
	m.whorl(0, "fleet", "nodes", "no.such.fact").logs("No node matches; the fleet has 3 nodes.")
	m.whorl(2, "fleet", "nodes", "=8")
	m.whorl(0, "fleet", "diff", "meta").prints("1 node: b meta.driver 570 2 nodes: a, c meta.driver 580")
	m.whorl(0, "fleet", "diff", "-json", "meta").prints(`"nodes": [ "b" ], "facts": { "meta.driver": "570" }`)
	m.whorl(0, "fleet", "diff", "hostname").prints("in 0 facts")
	m.whorl(0, "fleet", "diff", "unique.hostname").prints("in 1 fact ")

	t.Log("a restart within the lease writes nothing, after SIGTERM or SIGKILL")
	before := readStoredRecord(t, etcd, "b")
	agents["b"].stop()
	machines["b"].start().expectMembership("").kill()
	agents["b"] = machines["b"].start().expectMembership("")
	if after := readStoredRecord(t, etcd, "b"); after != before {
		t.Errorf("the record went from %+v to %+v", before, after)
	}

	t.Log("the first keeps a name, until it is killed and its lease expires")
	rival := fleetMachine(t, "c", cluster.endpoints(), `lease_ttl = "6s"`)
	rival.configure(`client { meta { driver = "rival" } }`)
	second := rival.start().expectMembership(`the name "c" is held by another machine`)
	rival.whorl(1, "health", "-strict").prints("publisher fleet is failing")
	a.expectMembers("meta.driver=580", "a", "c")
	m.whorl(1, "fleet", "forget", "c").logs(`"c" is still in the fleet`)
	agents["c"].kill()
	second.expectMembership("")
	a.expectMembers("meta.driver=rival", "c")

	t.Log("a new name gives up the old")
	rival.configure(`name = "rack 1/d"`)
	second.reload()
	a.expectMembers("", "a", "b", "rack 1/d")
	m.whorl(0, "fleet", "forget", "c").prints("Released its last record and its history.")
	m.whorl(0, "fleet", "forget", "c").prints(`holds nothing for "c"`)

	t.Log("compaction and the leader's death cost nobody their lease")
	fleetEtcdctl(t, etcd, "compact", fmt.Sprint(readStoredRecord(t, etcd, "rack%201%2Fd").Revision))
	leader := slices.IndexFunc(cluster, func(member *etcdMember) bool {
		var status []struct {
			Status struct {
				Leader uint64
				Header struct {
					Member uint64 `json:"member_id"`
				}
			}
		}
		testenv.Must(t, json.Unmarshal([]byte(fleetEtcdctl(t, member.url, "endpoint", "status", "-w", "json")), &status))
		return status[0].Status.Leader == status[0].Status.Header.Member
	})
	cluster[leader].kill()
	machines["b"].configure(`client { meta { driver = "590" } }`)
	agents["b"].reload()
	a.expectMembers("meta.driver=590", "b")
	if after := readStoredRecord(t, cluster[(leader+1)%3].url, "b"); after.Lease != before.Lease {
		t.Errorf("the lease went from %d to %d", before.Lease, after.Lease)
	}
}

func TestFleetWithUnreadableRecords(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)[0].url
	m := fleetMachine(t, "a", []string{etcd}, "")
	m.configure(`client { meta { driver = "580" } }`)
	m.start().expectMembership("")
	fleetEtcdctl(t, etcd, "put", "/whorl/nodes/b%201", `{"format": 2, "data": {"name": "b 1", "facts": {"meta.driver": "590"}}}`)
	fleetEtcdctl(t, etcd, "put", "/whorl/nodes/c%", "junk")

	warnings := []string{`node "b 1" are unknown`, "upgrade whorl", `node "c%" are unknown`, "not written by whorl"}
	for command, want := range map[string]string{
		"nodes":             "refused b 1 - unknown c% - unknown",
		"nodes meta.driver": "refused 580",
		"nodes -json":       `"name": "b 1", "allow_rollouts": false, "facts": {}, "error": "`,
		"diff meta":         "No differences in 1 fact across 1 node.",
	} {
		ran := m.whorl(0, strings.Fields("fleet "+command)...).prints(want)
		for _, warning := range warnings {
			ran.logs(warning)
		}
	}
}

func TestFleetWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)[0]
	etcd.kill()
	m := fleetMachine(t, "a", []string{etcd.url}, `lease_ttl = "3s"`)
	m.start().expectMembership("refuses connections").stop()
	a := m.start().expectMembership("refuses connections")
	m.whorl(0, "health")
	m.whorl(1, "fleet", "nodes").logs("etcd at " + etcd.url + " refuses connections; start it")
	for line := range strings.Lines(a.stderr.String()) {
		if !strings.Contains(line, "[INFO]") && !strings.Contains(line, "[WARN]") {
			t.Errorf("a line in the log is not whorl's: %s", line)
		}
	}
	etcd.start()
	a.expectMembership("").expectMembers("", "a")

	lost := readStoredRecord(t, etcd.url, "a").Lease
	fleetEtcdctl(t, etcd.url, "lease", "revoke", fmt.Sprintf("%x", lost))
	a.logs("the lease expired")
	a.expectMembers("", "a")
}

func TestFleetWithTLSAndPassword(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const url = "https://127.0.0.1:23790"
	m := fleetMachine(t, "a", []string{url}, `lease_ttl = "3s"`)
	for _, name := range []string{"etcd", "other"} { // each is its own CA
		startProcess(t, exec.Command(testenv.Program(t, "openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-subj", "/O="+name, "-addext", "subjectAltName=IP:127.0.0.1", "-out", m.path(name+".crt"), "-keyout", m.path(name+".key"))).exits(0)
	}
	certificate, key := m.path("etcd.crt"), m.path("etcd.key")
	startProcess(t, exec.Command(testenv.Program(t, "etcd"), "--data-dir", m.path("etcd"), "--bcrypt-cost", "4",
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://127.0.0.1:23800",
		"--cert-file", certificate, "--key-file", key, "--trusted-ca-file", certificate, "--client-cert-auth")).logs("ready to serve client requests")
	for _, line := range []string{
		"user add root:secret", "user grant-role root root", "user add node:right", "role add node",
		"role grant-permission node --prefix readwrite /whorl/", "user grant-role node node", "auth enable",
	} {
		fleetEtcdctl(t, url, append(strings.Fields(line), "--cacert", certificate, "--cert", certificate, "--key", key)...)
	}

	m.configure(`fleet {
		tls_ca_file   = "$DIR/ca.crt"
		tls_cert_file = "$DIR/node.crt"
		tls_key_file  = "$DIR/node.key"
		username      = "node"
		password_file = "$DIR/password"
	}`)
	m.write("node.crt", m.read("other.crt"))
	m.write("node.key", m.read("other.key"))
	m.write("password", "wrong-password\n")

	// Each file is put right in turn, with no reload.
	a := m.start().expectMembership("fleet TLS: " + m.path("ca.crt"))
	m.write("ca.crt", m.read("other.crt"))
	a.expectMembership("unknown authority")
	m.write("ca.crt", m.read("etcd.crt"))
	a.expectMembership("fleet.tls_cert_file")
	m.write("node.crt", m.read("etcd.crt"))
	a.expectMembership("not a PEM certificate and its key")
	m.write("node.key", m.read("etcd.key"))
	a.expectMembership(`refused the password of "node"`)
	m.write("password", "right\n")
	a.expectMembership("").expectMembers("", "a")
	if strings.Contains(a.stderr.String(), "wrong-password") {
		t.Error("the password is in the log")
	}
}

func TestFleetOfOne(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo"`)
	a := m.start()
	a.expectMembers("", "solo")
	m.whorl(0, "fleet", "nodes").prints("solo")
	m.whorl(0, "fleet", "diff").prints("No differences", "across 1 node.")
	m.whorl(1, "fleet", "forget", "solo").logs("still in the fleet")
	m.whorl(0, "fleet", "forget", "-json", "other").prints(`"node": "other", "released": []`)
	m.whorl(2, "fleet", "forget")
	if status, shown := a.node().Publishers["fleet"]; shown {
		t.Errorf("a fleet of one is shown as a publisher: %+v", status)
	}
}
