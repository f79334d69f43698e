package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// awaitOutput repeats a command until it prints every text. A run of spaces counts as one.
func (m *machine) awaitOutput(args []string, texts ...string) (last *process) {
	m.t.Helper()
	testenv.Eventually(m.t, fmt.Sprintf("%q prints %q", args, texts), func() bool {
		last = m.spawn(args...).exits(0)
		out := strings.Join(strings.Fields(last.stdout.String()), " ")
		for _, text := range texts {
			if !strings.Contains(out, text) {
				return false
			}
		}
		return true
	})
	return last
}

// namesWhere returns the names that "fleet nodes -json" gives.
func (m *machine) namesWhere(expression string, more ...string) string {
	m.t.Helper()
	var nodes []struct{ Name string }
	out := m.whorl(0, append([]string{"fleet", "nodes", "-json", "-where", expression}, more...)...).stdout.String()
	testenv.Must(m.t, json.Unmarshal([]byte(out), &nodes))
	return fmt.Sprint(nodes)
}

func TestTheListingFiltersAndSaysWhyANodeIsNotFit(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", client { meta { version = "12", rack = "r1" } }
		condition "New" {
		  require = meta.version > 12
		}`)
	m.start()
	m.awaitOutput([]string{"fleet", "nodes", "-config", m.path("whorl.d"), "-gone", "-where", "meta.version >= 9"},
		"ROLLOUTS meta.version HEALTH WHY solo", "12 failing New is failing: meta.version")
	for expression, want := range map[string]string{`meta.version > 12`: "[]", `meta.absent == 1`: "[]", `conditions.failing > 0`: "[{solo}]"} {
		if got := m.namesWhere(expression); got != want {
			t.Errorf("%s: got %s, want %s", expression, got, want)
		}
	}
	m.whorl(0, "fleet", "nodes", "-where", "true", "meta.rack=r2").logs("No node matches")
	m.whorl(0, "fleet", "nodes", "-where", "meta.rack > 1").logs("cannot be evaluated", "1 node: solo")
	m.whorl(2, "fleet", "nodes", "-where", "meta.version >").logs("expression:1:")
	m.whorl(2, "fleet", "diff", "-from", "swarm").logs("write nomad or kubernetes")
}

// theFleetCommandsFindTheOddNode begins with the node "second" cordoned, and the first held back by the cap.
func (s *nomadScenario) theFleetCommandsFindTheOddNode() {
	caller, nodes := newMachine(s.t), []string{"fleet", "nodes", "-from", "nomad"}
	caller.env = []string{"NOMAD_ADDR=" + nomadAddress}
	caller.spawn(nodes...).exits(1).logs("set NOMAD_TOKEN to an ACL token with node:read")

	caller.env = append(caller.env, "NOMAD_TOKEN="+s.newToken("reader", `node { policy = "read" }`))
	caller.awaitOutput(nodes,
		"unknown capped Network is failing (action capped): cni.network.mynet.ready",
		"second - unknown cordoned Network is failing (action applied)", "whorl has made the node ineligible for Network",
	).logs("liveness is unknown")
	caller.spawn("fleet", "diff", "-from", "nomad", "cni.network.bad").exits(0).prints("1 node: second cni.network.bad.ready false")
	if got := caller.namesWhere("exists(cni.network.bad.ready)", "-from", "nomad"); got != "[{second}]" {
		s.t.Errorf("the odd nodes are %s", got)
	}
	caller.spawn(append(nodes, "-gone")...).exits(2).logs("-gone needs a whorl fleet")

	ui, address := caller.startUI("-from", "nomad")
	s.t.Run("the page", func(t *testing.T) { // without Chromium, only this is skipped
		b := startBrowser(t)
		b.do(chromedp.Navigate(address))
		b.shows("from Nomad", "0 of 2 nodes fit", "Network is failing 2 nodes", "Nomad cannot tell", "liveness is unknown")
		b.click(".cell.cordoned")
		b.shows("second", "whorl has made the node ineligible for Network", "cni.network.bad.ready false")
	})
	ui.stop()
}

// theFleetCommandsFindTheOddKubernetesNode looks only at its own Nodes, since other scenarios share the cluster.
func theFleetCommandsFindTheOddKubernetesNode(r kubeRelease) {
	members, agents := map[string]*kubeNode{}, map[string]*agent{}
	for name, driver := range map[string]string{"from-a": "580", "from-b": "570", "from-c": "580"} {
		n := r.addNode(name, watched(r.t))
		settings := `include = ["meta.*"], max_cordoned = "100%"`
		if name == "from-c" {
			settings += `, label_domain = "example.org"`
		}
		n.publishBy(settings)
		n.configure(fmt.Sprintf(`client { meta { from_driver = %q } }`, driver))
		n.requireFile("")
		n.write("works", "")
		members[name], agents[name] = n, n.launch()
	}
	r.addNode("from-bare", newMachine(r.t))

	// The caller has a list of kubeconfigs, in which the first wins, and logs in by a plugin.
	caller := newMachine(r.t)
	caller.script("bin/login", `echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "`+kubeAdminToken+`"}}'`)
	caller.write("user", `users: [{name: test, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: bin/login, interactiveMode: IfAvailable}}}]`)
	caller.write(".kube/config", r.kubeconfig(kubeToken))
	nodes := []string{"fleet", "nodes", "-from", "kubernetes"}
	caller.spawn(nodes...).exits(1).logs(`the verb "list" on "nodes"`)
	caller.env = []string{"KUBECONFIG=" + caller.path("absent")}
	caller.spawn(nodes...).exits(1).logs("there is no kubeconfig at " + caller.path("absent"))
	caller.env = []string{caller.expand("KUBECONFIG=$DIR/absent:$DIR/user:$DIR/.kube/config")}

	caller.awaitOutput(append(nodes, "meta.from_driver"), "from-a - live 580 fit from-b - live 570 fit from-c - live 580 fit").
		logs("only the facts that each node's include publishes", "whorl has published no facts on")
	caller.spawn(nodes...).exits(0).prints("from-bare - unknown unknown whorl has published no facts on this node")
	caller.spawn("fleet", "diff", "-from", "kubernetes", "meta.from_driver").exits(0).
		prints("1 node: from-b meta.from_driver 570", "2 nodes: from-a, from-c meta.from_driver 580")
	if got := caller.namesWhere("meta.from_driver < 580", "-from", "kubernetes"); got != "[{from-b}]" {
		r.t.Errorf("the odd nodes are %s", got)
	}

	members["from-b"].remove("works")
	members["from-c"].patch(`{"spec": {"unschedulable": true}}`)
	agents["from-a"].kill()
	r.server.do(http.MethodPatch, "/api/v1/nodes/from-a/status", fmt.Sprintf(
		`{"status": {"conditions": [{"type": "Works", "status": "True", "reason": "WhorlPassing", "lastHeartbeatTime": %q}]}}`,
		time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)))
	caller.awaitOutput(nodes, "from-a - silent silent its heartbeat has stopped",
		"from-b - live cordoned Works is failing (action applied): check.works.ok", "whorl has set the taint whorl.node/unhealthy for Works",
		`from-c - live cordoned someone has run "kubectl cordon"`)
	r.t.Run("page", func(t *testing.T) { thePageShowsTheOddKubernetesNode(t, caller) })
}
