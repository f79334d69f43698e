package e2e

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// silentOn checks what a process has logged so far.
func (p *process) silentOn(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.stderr.String(), text) {
			p.t.Errorf("%s says %q:\n%s", p.cmd, text, &p.stderr)
		}
	}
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
	a := m.start()
	m.write("p.hcl", `package "tuning" { version = "1.0.0", apply { command = ["/bin/sleep", "600"] } }`)
	m.whorl(0, "rollout", "apply", m.path("p.hcl"))
	m.whorl(1, "rollout", "status", "tuning.hcl", "-watch").logs("no rollout")

	t.Log("a lost one is no success")
	named, all := m.background("rollout", "status", "tuning", "-watch").logs("0 of 1"), m.background("rollout", "status", "-watch").logs("0 of 1")
	a.kill()
	m.write("state/fleet.json", "{torn")
	m.start()
	for _, watch := range []*process{named, all} {
		watch.exits(1).logs(`"tuning" is gone before it was done`)
	}
	m.whorl(0, "rollout", "status").logs("the record of rollouts was corrupt")

	t.Log("a deleted one is")
	m.write("p.hcl", `package "tuning" { version = "1.0.0" }`)
	m.whorl(0, "rollout", "apply", m.path("p.hcl"))
	m.whorl(0, "rollout", "delete", "tuning", "-watch").prints("There is no rollout of tuning")
	m.whorl(0, "rollout", "apply", m.path("p.hcl"))
	if out := m.whorl(0, "rollout", "delete", "tuning", "-watch", "-json").stdout.String(); out != "null\n" {
		t.Errorf("-json printed %q", out)
	}
	m.whorl(1, "rollout", "status", "tuning", "-watch")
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

func TestATypoGetsAHint(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.spawn("stauts").exits(2).logs(`did you mean "status"?`)
	m.spawn("rollout", "aply").exits(2).logs(`did you mean "apply"?`)
	m.spawn("--version").exits(0).prints("whorl ", "commit")
	m.spawn("status", "-version").exits(2)
	m.spawn("status", "-address", "unix://"+m.path("none.sock")).exits(3).logs("-address or WHORL_ADDR")
	m.whorl(0, "fingerprint", "kernel", "kernal").logs(`no fact starts with "kernal"`).silentOn(`"kernel"`)
	m.whorl(2, "wait", "=true")

	m.configure(`publish "file" { path = "$DIR/facts.json", include = ["kernal.*"] }`)
	m.start()
	m.whorl(0, "status", "kernal").logs(`no fact starts with "kernal"`)
	m.whorl(0, "status", "-published").prints("file (nothing)")
	m.whorl(1, "get", "kernal.name").logs(`did you mean "kernel.name"?`)
	m.whorl(1, "get", "hostname").logs(`did you mean "unique.hostname"?`)
	m.whorl(0, "fleet", "nodes", "kernel.name", "imex.ready").logs("no node's record has imex.ready;")
	m.whorl(1, "unpublish").logs("stop it first").silentOn("another run_dir")
}

func TestWaitSaysAtOnceThatItIsShutOut(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	m.nobody(65534).background("wait", "kernel.name").logs("permission denied; run as root or as a member")
}

func TestRolloutCommandsSayWhenNothingWillRun(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0"
		apply { command = ["/bin/false"] }
		uninstall { command = ["/bin/true"] } }`))
	m.whorl(0, "rollout", "status", "p", "-watch").logs("no node takes part in p", "allow_rollouts")
	m.whorl(0, "rollout", "retry", "p").prints("has no failing step")

	m.configure(`fleet { allow_rollouts = true }`)
	m.whorl(0, "reload")
	m.whorl(0, "wait", "package.p.state=erroring")
	m.whorl(1, "rollout", "status", "p", "-watch").logs("is still being retried")
	m.whorl(0, "rollout", "pause", "p")
	m.whorl(1, "rollout", "status", "p", "-watch").logs("the rollout is paused")
	m.whorl(0, "rollout", "retry", "p").prints(`the retry waits for "whorl rollout resume p"`)
	m.whorl(0, "rollout", "delete", "p").prints(`the delete waits for "whorl rollout resume p"`)
	m.whorl(0, "rollout", "status", "p").prints("1 node left")
	m.whorl(0, "rollout", "resume", "p")
	testenv.Eventually(t, "it is gone", func() bool { return m.whorl(0, "rollout", "status").stdout.String() == "There is no rollout.\n" })
}

func TestRolloutsLeftBehindByJoiningAFleet(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.configure(`fleet { allow_rollouts = true }`)
	a := m.start()
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0" }`))
	a.stop()
	m.configure(`fleet { allow_rollouts = true, endpoints = ["` + startEtcd(t, 1)[0].url + `"] }`)
	a = m.start()
	a.expectState("package", "degraded", `"p" is from before this node joined a fleet`)
	m.whorl(0, "rollout", "status").logs("no longer followed")
	m.remove("state/fleet.json")
	a.reload()
	a.expectState("package", "absent", "")
}
