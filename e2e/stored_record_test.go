//go:build record

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// TestRecordStoredFormat writes the fixture of a new format; CONTRIBUTING.md says how.
func TestRecordStoredFormat(t *testing.T) {
	directory := filepath.Join("testdata/stored", os.Getenv("FORMAT"))
	if _, err := os.Stat(directory); err == nil {
		t.Fatalf("%s exists; set FORMAT to a new name, such as format-3", directory)
	}
	if isolateStored(t) {
		t.Run("alone", func(t *testing.T) { recordStored(t, directory+"/alone", nil) })
		t.Run("etcd", func(t *testing.T) { recordStored(t, directory+"/etcd", startEtcd(t, 1)) })
		t.Run("faults", func(t *testing.T) { recordFaults(t, directory+"/faults") })
		t.Run("history", func(t *testing.T) { recordHistory(t, directory+"/history") })
	}
}

func recordStored(t *testing.T, fixture string, etcd etcdCluster) {
	m := storedMachine(t, storedDir)
	testenv.Must(t, os.Mkdir(m.path("bin"), 0o755))
	m.install("bridge")
	fleet := ""
	if etcd != nil {
		fleet = `fleet { ` + etcd.settings() + ` }`
	}
	const old = `client { meta { rack = "old" } }, publish "file" { path = "$DIR/published.json", include = ["meta.*"] }, `

	// A node that has been forgotten leaves the first slot free.
	m.configure(old + `name = "gone", ` + fleet)
	a := m.startStored()
	a.expect("imex.ready=true")
	m.configure(old + fleet)
	a.reload()
	testenv.Eventually(t, "it has the second slot", func() bool { return strings.Contains(m.read("hosts"), "192.0.2.1\twhorl-imex-0001") })

	for _, content := range []string{"a", "b"} {
		m.whorl(0, "rollout", "apply", m.write("done.hcl", fmt.Sprintf(`package "done" { version = "1.0.0", selector = { "meta.rack" = "old" }
			canary { count = 1 }, files = { f = %q }, apply { command = ["/bin/true"], check = ["/bin/true"] }, interrupt { daemons = ["d"], on_files = ["f"] } }`, content)))
		m.whorl(0, "rollout", "status", "done", "-watch")
	}
	const settings = `interrupt { daemons = ["d"] }, require = meta.rack != "far", soak = "1ms", on_failure = "undo"`
	m.write("hold-stored-config", "")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", settings))
	m.awaitJournal("stored", "config:a")
	if etcd != nil {
		other := storedMachine(t, "/run/other")
		other.configure(`name = "other", client { meta { rack = "far" } }, imex { address = "192.0.2.2" }, ` + fleet)
		other.startStored().expect("package.p.state=waiting", "imex.ready=true")
	}
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "b", settings))
	m.whorl(0, "fleet", "forget", "gone")
	testenv.Eventually(t, "the state is saved", func() bool {
		return m.read("state/step.json") != "" && strings.Contains(m.read("state/node.json"), fmt.Sprintf(`"index":%d,"sources"`, a.node().Index))
	})
	a.kill()

	m.remove("state/state.lock")
	testenv.Must(t, os.CopyFS(fixture+"/state", os.DirFS(m.path("state"))))
	testenv.Write(t, fixture+"/published.json", m.read("published.json"))
	if etcd != nil {
		testenv.Write(t, fixture+"/etcd.json", etcd[0].dump())
	}
}

// recordHistory has a node with a stale source, which was "left" until it took the name "live".
func recordHistory(t *testing.T, fixture string) {
	etcd, m := startEtcd(t, 1), storedMachine(t, storedDir)
	configure := func(name, rack string) {
		m.write("whorl.d/00.hcl", fmt.Sprintf(`name = %q, state_dir = "$DIR/state", run_dir = "$DIR/run", fleet { %s }
			client { meta { rack = %q }, options { "fingerprint.allowlist" = "meta,broken" } }
			fingerprinter "broken" { command = ["/bin/false"] }`, name, etcd.settings(), rack))
	}
	configure("left", "old")
	a := m.startStored().expectMembership("")
	configure("left", "new")
	a.reload()
	a.expectFleetHistory("left new")
	configure("live", "new")
	a.reload()
	a.expectMembers("meta.rack=new", "live")
	testenv.Write(t, fixture+"/etcd.json", etcd[0].dump())
}

func recordFaults(t *testing.T, fixture string) {
	m := faultyMachine(t)
	a := m.startWithGPUs()
	// Each reader of the FIFO takes some of its lines, so the line is written until both have it.
	seq := 0
	testenv.Eventually(t, "both have seen the Xid", func() bool {
		seq++
		m.logGPUXid(seq, 1, 79)
		return firstUnmet(a.node().Attributes, []string{"gpu.1.health=failed", "check.xid.ok=false"}) == ""
	})
	m.write("root/broken", "")
	a.reload()
	a.expect("condition.Lasting.state=failing")
	m.whorl(0, "silence", "Lasting", "-for", "24h")
	a.stop()
	for _, name := range []string{"conditions.json", "gpu-faults.json", "check.xid.json"} {
		testenv.Write(t, filepath.Join(fixture, name), testenv.Read(t, m.path("state/"+name)))
	}
}

func (e *etcdMember) dump() string {
	var reply struct{ Kvs []etcdPair }
	testenv.Must(e.t, json.Unmarshal(callEtcd(e, "kv/range", map[string][]byte{"key": {0}, "range_end": {0}}), &reply))
	var records []fixtureKey
	for _, pair := range reply.Kvs {
		records = append(records, fixtureKey{string(pair.Key), string(pair.Value), pair.Lease})
	}
	text, err := json.MarshalIndent(records, "", " ")
	testenv.Must(e.t, err)
	return string(text) + "\n"
}
