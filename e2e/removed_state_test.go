package e2e

import (
	"slices"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// loseState takes state_dir away once it has these files, reloads, and waits until they are back.
func (m *machine) loseState(a *agent, names ...string) {
	m.t.Helper()
	saved := func() bool {
		return !slices.ContainsFunc(names, func(name string) bool { return m.read("state/"+name) == "" })
	}
	testenv.Eventually(m.t, "the state is saved", saved)
	m.rename("state", "state.gone")
	a.hangUp()
	testenv.Eventually(m.t, "the state is saved again", saved)
}

func TestDaemonsPeersAndStepsAreSavedAgainAfterStateDirIsRemoved(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	// Each leaves a process that only the next agent can end.
	m.script("parent", `/bin/sleep 120 & echo >$DIR/began-$1; wait`)
	m.configure(staticIMEX + `
		fleet { allow_rollouts = true }
		daemon "d" { command = ["$DIR/parent", "daemon"] }`)
	a := m.start()
	applyPackage(`apply { command = ["$DIR/parent", "step"] }`)(m)
	a.expect("imex.ready=true", "daemon.d.state=running")
	testenv.Eventually(t, "both have a child", func() bool { return m.read("began-daemon") != "" && m.read("began-step") != "" })
	m.loseState(a, "daemons.json", "imex.json", "step.json", "fleet.json")

	a.kill()
	m.start().logs("killing what an earlier agent left running: name=d", "killing what an earlier agent left running of a step").stop()
}

func TestTheLeaseIsSavedAgainAfterStateDirIsRemoved(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := fleetMachine(t, "a", startEtcd(t, 1).endpoints(), `lease_ttl = "10m"`)
	a := m.start().expectMembership("")
	m.loseState(a, "member.json")
	a.kill()
	m.start().expectMembership("")
}
