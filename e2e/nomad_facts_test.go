package e2e

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNomadIsSignalledOnlyForANetworkThatItLacks(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.install("bridge")
	s := m.startSystemd()
	// The same Nomad, on the same config, but now as a unit.
	n := m.startNomad("")
	node := n.awaitNode()
	n.kill()
	s.install("nomad.service", "[Service]\nType=notify\nExecStart="+strings.Join(n.cmd.Args, " "))
	s.ctl("start", "nomad")
	pid := s.show("nomad", "MainPID")

	// The network came after Nomad, and before whorl.
	m.write("net.d/first.conflist", conflist("first", "bridge"))
	m.write("net.d/unready.conflist", conflist("unready", "bridge", "absent"))
	m.configure(`publish "nomad" {}`)
	a := m.start()
	a.expect("nomad.version~1.", "nomad.eligible=true", "nomad.driver.raw_exec.healthy=true", "nomad.network.first.loaded=false")

	m.remove("net.d/unready.conflist")
	m.configure(`publish "nomad" { daemon = "nomad" }`)
	m.whorl(1, "validate").logs(`names the daemon "nomad", which has no block`)
	m.configure(`publish "nomad" { daemon = "nomad" }
		daemon "nomad" { unit = "nomad.service", ready { tcp = "127.0.0.1:4646" } }`)
	a.stop()
	m.remove("state")
	a = m.start()
	a.expect("nomad.network.first.loaded=true")

	// Nomad lacks nothing that is ready, whatever else changes.
	m.write("net.d/first.conflist", conflist("first", "bridge", "bridge"))
	m.write("net.d/second.conflist", conflist("second", "late"))
	a.expect("cni.network.first.plugins=bridge,bridge", "nomad.network.second.loaded=false")
	a.reload()
	m.write("net.d/second.conflist", conflist("second", "bridge"))
	a.expect("nomad.network.second.loaded=true")
	if signals := strings.Count(a.stderr.String(), "sending SIGHUP"); signals != 2 || s.show("nomad", "MainPID") != pid {
		t.Errorf("Nomad got %d signals, and went from process %s to %s", signals, pid, s.show("nomad", "MainPID"))
	}

	_, err := n.api.Nodes().ToggleEligibility(node, false, nil)
	testenv.Must(t, err)
	a.expect("nomad.eligible=false")

	m.script("mine", "echo version=mine")
	m.write("whorl.d/60-mine.hcl", `fingerprinter "nomad" { command = ["$DIR/mine"] }`)
	a.reload()
	a.expect("nomad.version=mine", "!nomad.eligible")
	m.remove("whorl.d/60-mine.hcl")
	a.reload()
	a.expect("nomad.version~1.", "nomad.eligible=false")

	s.ctl("kill", "--signal", "SIGKILL", "--kill-whom", "main", "nomad")
	a.expect("!nomad.")
	a.expectState("nomad", "absent", "")
}

// nomadFacts gives the surface one of each, from a stand-in that needs no time to start.
func nomadFacts(t *testing.T) map[string]string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"Claims": {"nomad_node_id": "a"}, "ID": "a", "ModifyIndex": 1, "Attributes": {"nomad.version": "1.11.3"},
			"Drivers": {"a": {}}, "NodeResources": {"Networks": [{"Mode": "cni/a"}]}}`)
	}))
	t.Cleanup(server.Close)
	m := newMachine(t)
	m.configure(`publish "nomad" { address = "` + server.URL + `" }, condition "C" { require = false, action = "cordon" }`)
	facts := m.start().expect("nomad.version=1.11.3", "condition.C.action=applied").Attributes
	maps.DeleteFunc(facts, func(key, _ string) bool { return !strings.HasPrefix(key, "nomad.") && key != "condition.C.action" })
	return facts
}
