package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const mynetInNomad = "whorl.cni.network.mynet.ready"

// expectNomad waits for the publisher to fail with a cause, or to succeed if that is "".
func (a *agent) expectNomad(cause string) {
	a.t.Helper()
	testenv.Eventually(a.t, fmt.Sprintf("the publisher's error is %q", cause), func() bool {
		status := a.node().Publishers["nomad"]
		if cause == "" {
			return status.Error == "" && !status.LastSuccess.IsZero()
		}
		return status.State == "failing" && strings.Contains(status.Error, cause)
	})
}

// placeByNetwork follows a job from blocked to running, with no signal to either agent.
func placeByNetwork(m *machine, n *nomadAgent) {
	t := m.t
	node := n.awaitNode()
	n.expect("whorl.cni.invalid_files=0")
	job := nomadapi.NewServiceJob("web", "web", "global", 50).
		Constrain(nomadapi.NewConstraint("${meta."+mynetInNomad+"}", "=", "true")).
		Constrain(nomadapi.NewConstraint("${meta.whorl.cni.invalid_files}", "=", "0")).
		AddTaskGroup(nomadapi.NewTaskGroup("web", 1).AddTask(
			nomadapi.NewTask("sleep", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"})))
	_, _, err := n.api.Jobs().Register(job, nil)
	testenv.Must(t, err)
	allocations := func() []*nomadapi.AllocationListStub {
		list, _, err := n.api.Jobs().Allocations("web", true, nil)
		testenv.Must(t, err)
		return list
	}
	testenv.Eventually(t, "the job is blocked by the network's constraint", func() bool {
		evaluations, _, err := n.api.Jobs().Evaluations("web", nil)
		testenv.Must(t, err)
		return slices.ContainsFunc(evaluations, func(e *nomadapi.Evaluation) bool {
			failed := e.FailedTGAllocs["web"]
			return e.BlockedEval != "" && failed != nil && failed.ConstraintFiltered["${meta."+mynetInNomad+"} = true"] == 1
		})
	})
	if placed := allocations(); len(placed) != 0 {
		t.Fatalf("the job has %d allocations before its network exists", len(placed))
	}

	m.write("net.d/mynet.conflist", conflist("mynet", "bridge"))
	testenv.Eventually(t, "the job runs", func() bool {
		placed := allocations()
		return len(placed) == 1 && placed[0].ClientStatus == nomadapi.AllocClientStatusRunning
	})

	m.remove("net.d/mynet.conflist")
	n.expect("!" + mynetInNomad)
	testenv.Eventually(t, "the key is gone from Nomad's server", func() bool {
		info, _, err := n.api.Nodes().Info(node, nil)
		testenv.Must(t, err)
		return firstUnmet(info.Meta, []string{"!" + mynetInNomad, "whorl.cni.invalid_files=0"}) == ""
	})
}

func TestNomadPlacesAJob(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.install("bridge")
	m.configure(`publish "nomad" {}`)
	n := m.startNomad("")
	m.start()
	placeByNetwork(m, n)
}

func TestNomadPlacesAJobWithACLs(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.install("bridge")
	n := m.startNomad(`acl { enabled = true, token_min_expiration_ttl = "1ms" }`)
	testenv.Eventually(t, "ACLs are bootstrapped", func() bool {
		root, _, err := n.api.ACLTokens().Bootstrap(nil)
		if err == nil {
			n.api.SetSecretID(root.SecretID)
		}
		return err == nil
	})
	newToken := func(policy string) string {
		_, err := n.api.ACLPolicies().Upsert(&nomadapi.ACLPolicy{Name: policy, Rules: fmt.Sprintf("node { policy = %q }", policy)}, nil)
		testenv.Must(t, err)
		token, _, err := n.api.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{policy}}, nil)
		testenv.Must(t, err)
		return token.SecretID
	}
	reader, writer := newToken("read"), newToken("write")

	m.configure(`publish "nomad" {}`)
	a := m.start()
	a.expectNomad("set token_file or NOMAD_TOKEN")

	m.write("token", reader+"\n")
	m.configure(`publish "nomad" { token_file = "$DIR/token" }`)
	a.reload()
	a.expectNomad(m.path("token") + " must be valid and needs node:write")
	status := m.whorl(0, "status").prints("403", "node:write")
	n.expectNow("!whorl.")

	expired, _, err := n.api.ACLTokens().Create(&nomadapi.ACLToken{Type: "client", Policies: []string{"read"}, ExpirationTTL: time.Millisecond}, nil)
	testenv.Must(t, err)
	for token, cause := range map[string]string{expired.SecretID: " has expired", "NOMAD_TOKEN=" + writer: " must hold an ACL token's secret ID"} {
		m.write("token", token+"\n")
		a.reload()
		a.expectNomad(m.path("token") + cause)
	}

	m.write("token", writer+"\n")
	a.expectNomad("")
	placeByNetwork(m, n)

	a.stop()
	m.configure(`publish "nomad" {}`)
	refused := m.whorl(1, "unpublish").logs("403")
	m.env = []string{"NOMAD_TOKEN=" + writer}
	m.whorl(0, "unpublish")
	n.expectNow("!whorl.")

	for _, p := range []*process{a.process, status, refused} {
		if said := p.stdout.String() + p.stderr.String(); strings.Contains(said, reader) || strings.Contains(said, writer) {
			t.Errorf("%s printed a token", p.cmd)
		}
	}
}

// Nomad takes a write of any size, and then repeats it twice in every reply.
func TestNomadIsNotGivenMoreThanCanBeReadBack(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	n := m.startNomad("")
	var flood strings.Builder
	for i := range 8 { // JSON spends six bytes on each of these
		fmt.Fprintf(&flood, "log%d = %q\n", i, strings.Repeat("<", 60_000))
	}
	m.configure(`publish "nomad" { include = ["meta.*"] }` + "\nclient { meta {\n" + flood.String() + `rack = "r12" } }`)
	a := m.start()
	n.expect("whorl.meta.rack=r12")
	a.expectNomad("")
	a.stop()
	m.whorl(0, "unpublish")
	n.expectNow("!whorl.")
	a.logs("meta.log7", "more than 256 KiB")
}

func TestNomadHoldsExactlyTheFacts(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.install("bridge")
	n := m.startNomad(`client { meta { "whorl.static" = "kept", "whorl.hidden" = "x" } }`)
	_, err := n.api.Nodes().Meta().Apply(&nomadapi.NodeMetaApplyRequest{Meta: map[string]*string{
		"whorly.rack": new("r12"), "unique.serial": new("7"), "whorl.hidden": nil, "unique.whorl.left_over": new("x"),
	}}, nil)
	testenv.Must(t, err)
	foreign := []string{"whorl.static=kept", "whorly.rack=r12", "unique.serial=7", "!whorl.hidden"}

	proxy := startNomadProxy(t)
	wrote := func(when string, want ...string) {
		t.Helper()
		if diff := cmp.Diff(want, proxy.takeChanges()); diff != "" {
			t.Fatalf("writes %s (-want +got):\n%s", when, diff)
		}
	}
	publish := fmt.Sprintf(`publish "nomad" { address = %q, include = ["cni.network.*.ready", "meta.*", "slow.*", "unique.hostname"] }`, proxy.url)
	m.configure(publish)
	m.script("slow", `while [ -e $DIR/hold ]; do /bin/sleep 0.05; done; echo answer=42`)
	m.write("whorl.d/60-facts.hcl", `
		fingerprinter "slow" { command = ["$DIR/slow"], timeout = "1m" }
		client { meta {
		  "eth0.100" = "NVIDIA H100 80GB HBM3"
		  "a/b"      = "loses"
		  "new\U00013D6D" = "a letter that is newer than Nomad's tables"
		  "a b"      = "wins"
		  "quote"    = "say \"hi\"\n$(id) <&>"
		  "größe"    = "groß"
		  "-x€"      = ""
		  "disk"     = "a prefix"
		  "disk.ssd" = "true"
		} }`)
	m.write("net.d/10.conflist", conflist("10-net", "bridge"))
	m.write("net.d/mynet.conflist", conflist("mynet", "bridge"))
	a := m.start()
	hostname := a.expect("slow.answer=42").Attributes["unique.hostname"]
	published := []string{
		"unique.whorl.hostname=" + hostname,
		"whorl.cni.network._10-net.ready=true",
		mynetInNomad + "=true",
		"whorl.meta._x_=",
		"whorl.meta.a_b=wins",
		"whorl.meta.disk.ssd=true",
		"whorl.meta.eth0._100=NVIDIA H100 80GB HBM3",
		"whorl.meta.größe=groß",
		"whorl.meta.new_=a letter that is newer than Nomad's tables",
		"whorl.meta.quote=say \"hi\"\n$(id) <&>",
		"whorl.slow.answer=42",
	}
	n.expect(published...)
	a.expectNomad("")
	wrote("at first", append([]string{"-unique.whorl.left_over"}, published...)...)
	a.logs("also becomes whorl.meta.a_b", "cannot use both whorl.meta.disk and whorl.meta.disk.ssd")
	m.whorl(0, "status", "-published").prints("${meta.whorl.meta.eth0._100}", "${meta.unique.whorl.hostname}")

	// Each time, one source answers only after the agent is serving.
	restart := func() {
		m.write("hold", "")
		a = m.launch()
		testenv.Eventually(t, "the agent serves its quick facts", func() bool {
			node, err := a.api.Node(t.Context())
			return err == nil && node.Fingerprinters["cni"].State == "ok"
		})
		m.remove("hold")
		a.expectState("slow", "ok", "")
		a.expectNomad("")
	}
	a.stop()
	restart()
	wrote("across a restart")
	a.kill()
	restart()
	wrote("across a crash")
	a.kill()
	m.remove("state")
	restart()
	wrote("across a loss of state")

	a.stop()
	m.remove("net.d/mynet.conflist")
	restart()
	n.expect("!" + mynetInNomad)
	wrote("for a fact that went while whorl was stopped", "-"+mynetInNomad)

	proxy.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	m.write("net.d/mynet.conflist", conflist("mynet", "bridge"))
	a.reload()
	a.expectNomad("429 Too Many Requests")
	proxy.answerWith(nil)
	a.expectNomad("")
	n.expectNow(published...)

	m.configure("")
	a.reload()
	n.expect("!whorl.cni.", "!whorl.meta.", "!whorl.slow.", "!unique.whorl.")
	n.expectNow(foreign...)

	m.configure(publish)
	a.reload()
	n.expect(published...)
	a.stop()
	n.expectNow(published...)
	m.whorl(0, "unpublish")
	n.expectNow(append(foreign, "!whorl.cni.", "!whorl.meta.", "!whorl.slow.", "!unique.whorl.")...)
}

func TestNomadIsPutRightWhenItReturns(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.install("bridge")
	m.configure(`publish "nomad" {}`)
	a := m.start()
	a.expectNomad("cannot reach Nomad at " + nomadAddress + ": connection refused")
	m.whorl(1, "health", "-strict")
	n := m.startNomad("")
	n.expect("whorl.cni.invalid_files=0")

	n.kill()
	m.write("net.d/mynet.conflist", conflist("mynet", "bridge"))
	a.expectNomad("connection refused")
	n.start()
	n.expect(mynetInNomad + "=true")
	a.expectNomad("")

	// No fact changes here, so only the periodic check can notice.
	n.kill()
	m.remove("nomad/data")
	n.start()
	n.expect(mynetInNomad+"=true", "whorl.cni.invalid_files=0")
}

func TestNomadOverTLS(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.install("bridge")
	for _, step := range []string{"tls:ca create", "tls:cert create -server", "tls:cert create -cli", "other:ca create", "other:cert create -cli"} {
		directory, arguments, _ := strings.Cut(step, ":")
		m.write(directory+"/.keep", "")
		cmd := exec.Command(testenv.Program(t, "nomad"), strings.Fields("tls "+arguments)...)
		cmd.Dir = m.path(directory)
		startProcess(t, cmd).exits(0)
	}
	const ca, cert, key = "/nomad-agent-ca.pem", "/global-cli-nomad.pem", "/global-cli-nomad-key.pem"
	n := m.startNomad(`tls {
		http = true, rpc = true, verify_https_client = true
		ca_file   = "$DIR/tls/nomad-agent-ca.pem"
		cert_file = "$DIR/tls/global-server-nomad.pem"
		key_file  = "$DIR/tls/global-server-nomad-key.pem"
	}`)
	n.connect(nomadapi.Config{
		Address:   "https://127.0.0.1:4646",
		TLSConfig: &nomadapi.TLSConfig{CACert: m.path("tls" + ca), ClientCert: m.path("tls" + cert), ClientKey: m.path("tls" + key)},
	})

	m.configure(`publish "nomad" {}`)
	a := m.start()
	a.expectNomad("write https://")

	m.configure(`publish "nomad" {
		tls_ca_file     = "$DIR/other` + ca + `"
		tls_cert_file   = "$DIR/other` + cert + `"
		tls_key_file    = "$DIR/other` + key + `"
		tls_server_name = "server.global.nomad"
	}`)
	a.reload()
	a.expectNomad("check tls_ca_file")
	m.write("other"+ca, m.read("tls"+ca))
	a.expectNomad("check tls_cert_file")
	m.write("other"+cert, m.read("tls"+cert))
	m.write("other"+key, m.read("tls"+key))
	n.expect("whorl.cni.invalid_files=0")

	a.stop()
	m.configure(`publish "nomad" {}`)
	m.env = []string{
		"NOMAD_ADDR=https://127.0.0.1:4646", "NOMAD_CACERT=" + m.path("tls"+ca),
		"NOMAD_CLIENT_CERT=" + m.path("tls"+cert), "NOMAD_CLIENT_KEY=" + m.path("tls"+key),
	}
	m.whorl(0, "unpublish")
	n.expectNow("!whorl.")
}
