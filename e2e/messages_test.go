package e2e

import (
	"strings"
	"testing"
)

// silentOn checks what a process has logged so far.
func (p *process) silentOn(texts ...string) *process {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.stderr.String(), text) {
			p.t.Errorf("%s says %q:\n%s", p.cmd, text, &p.stderr)
		}
	}
	return p
}

func TestAHandoverAlarmsNoCommand(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("whorl.d/10-daemon.hcl", `daemon "d" { command = ["/bin/sleep", "600"], ready { command = ["/bin/ls", "$DIR/ready"] } }`)
	old := m.start()
	watch := m.background("watch", "meta").logs("Watching")
	ensure := m.background("daemon", "ensure", "d").logs("d: ")

	m.configure(`client { meta { rack = "r1" } }`)
	next := m.successor("next")
	next.logs("agent ready")
	old.stop()
	watch.prints("+ meta.rack r1").silentOn("warning")
	if said := strings.Count(watch.stderr.String(), "Watching"); said != 1 {
		t.Errorf("watch began %d times", said)
	}
	m.write("ready", "")
	ensure.exits(0).silentOn("cannot reach")

	next.stop()
	watch.logs("warning: cannot reach the agent")
}

func TestWatchingARolloutThatIsGone(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`fleet { allow_rollouts = true }`)
	m.start()
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "tuning" { version = "1.0.0", apply { command = ["/bin/false"] } }`))
	m.whorl(1, "rollout", "status", "tunning", "-watch").logs(`did you mean "tuning"?`)

	m.whorl(0, "rollout", "delete", "tuning")
	for range 2 { // the second begins after the deletion has ended
		m.whorl(0, "rollout", "status", "tuning", "-watch").prints("There is no rollout of tuning")
	}
	m.whorl(0, "rollout", "status", "tuning", "-watch", "-json").prints("null")
	m.whorl(1, "rollout", "status", "tuning")
}

func TestAnEmptyNameIsWrongUsage(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	for _, command := range []string{"rollout status", "rollout status -watch", "rollout output", "rollout pause", "rollout apply", "daemon status", "fleet forget", "get"} {
		m.whorl(2, append(strings.Fields(command), "")...).logs("-help")
	}
	m.whorl(2, "rollout", "status", ".")
}
