package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// packageFile writes a package whose steps log to $DIR/journal. A step waits while
// $DIR/hold-NODE-STEP exists, and config fails on a file that says "bad".
func (m *machine) packageFile(version, config, more string) string {
	if m.read("step") == "" {
		m.script("step", `PATH=/usr/bin:/bin; config=$(cat "$WHORL_FILES/etc/a.conf")
			echo "$WHORL_NODE $1 $WHORL_PACKAGE-$WHORL_VERSION $config" >>$DIR/journal
			while [ -e $DIR/hold-$WHORL_NODE-$1 ]; do sleep 0.02; done
			if [ $1 = config ] && [ $config = bad ]; then printf 'cannot parse\033[2J\n' >&2; exit 7; fi`)
	}
	text := fmt.Sprintf("package \"p\" {\nversion = %q\nfiles = { \"etc/a.conf\" = %q }\n%s\n", version, config, more)
	for _, step := range strings.Fields("apply upgrade config post_interrupt uninstall drain undrain") {
		text += fmt.Sprintf("%s { command = [\"$DIR/step\", %[1]q] }\n", step)
	}
	return m.write("p.hcl", text+"}")
}

// journal returns what a node has run, as "step:config".
func (m *machine) journal(node string) string {
	var steps []string
	for line := range strings.Lines(m.read("journal")) {
		if fields := strings.Fields(line); len(fields) == 4 && fields[0] == node {
			steps = append(steps, fields[1]+":"+fields[3])
		}
	}
	return strings.Join(steps, " ")
}

func (m *machine) awaitJournal(node, steps string) {
	m.t.Helper()
	testenv.Eventually(m.t, node+" has run "+steps, func() bool { return strings.HasSuffix(m.journal(node), steps) })
}

func (m *machine) expectJournal(node, steps string) {
	m.t.Helper()
	if got := m.journal(node); got != steps {
		m.t.Fatalf("%s ran %q, want %q", node, got, steps)
	}
}

func TestARolloutThroughFiveNodes(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)
	machines, agents := map[string]*machine{}, map[string]*agent{}
	names := []string{"n1", "n2", "n3", "n4", "n5"}
	for _, name := range append(names, "unwilling") {
		m := newMachine(t)
		m.configure(fmt.Sprintf(`name = %q, fleet { %s, lease_ttl = "5s", allow_rollouts = %t }`, name, etcd.settings(), name != "unwilling"))
		machines[name], agents[name] = m, m.start()
		testenv.Eventually(t, name+" has joined", func() bool { return agents[name].node().Publishers["fleet"].State == "ok" })
	}
	operator := machines["unwilling"]
	apply := func(config string, flags ...string) *process {
		return operator.whorl(0, append([]string{"rollout", "apply", operator.packageFile("1.0.0", config, `budget = "40%"`)}, flags...)...)
	}
	status := func() *process { return operator.whorl(0, "rollout", "status") }
	finish := func() { operator.whorl(0, "rollout", "status", "p", "-watch").prints("5 of 5 complete") }

	// An install, with a config update while n1 is in the middle of its apply.
	apply("one", "-dry-run").prints("2 nodes at a time", "n3 apply, config", "unwilling skipped: it does not allow rollouts")
	status().prints("There is no rollout")
	operator.write("hold-n1-apply", "")
	apply("one")
	operator.awaitJournal("n1", "apply:one")
	for _, name := range names[1:] {
		agents[name].expect("package.p.state=complete", "package.p.version=1.0.0")
	}
	apply("two").prints("a config update")
	status().prints("config pending", "n1 apply in_progress", "Waiting for n1 to finish", "the gate")
	operator.expectJournal("n2", "apply:one config:one")
	operator.remove("hold-n1-apply")
	finish()
	for _, name := range names {
		operator.expectJournal(name, "apply:one config:one config:two")
	}

	// A bad config stops at the budget, and its correction needs no help.
	operator.remove("journal")
	apply("bad")
	operator.whorl(1, "rollout", "status", "p", "-watch").logs("config keeps failing")
	operator.whorl(0, "rollout", "output", "p").prints("config: exit status 7", `cannot parse\x1b[2J`)
	if tried := slices.DeleteFunc(slices.Clone(names), func(n string) bool { return operator.journal(n) == "" }); len(tried) != 2 {
		t.Errorf("the bad config reached %v", tried)
	}
	apply("three")
	finish()

	// An upgrade. The gate opens on a failure while n1 is in the middle of it.
	operator.remove("journal")
	operator.write("hold-n1-upgrade", "")
	upgrade := func(config string) {
		operator.whorl(0, "rollout", "apply", operator.packageFile("1.1.0", config, `budget = 5`))
	}
	upgrade("bad")
	operator.awaitJournal("n1", "upgrade:bad")
	agents["n2"].expect("package.p.state=erroring", "package.p.stage=config")
	upgrade("four")
	operator.awaitJournal("n2", "config:four")
	operator.expectJournal("n1", "upgrade:bad")
	operator.remove("hold-n1-upgrade")
	finish()
	operator.expectJournal("n1", "upgrade:bad config:four")
	operator.whorl(1, "rollout", "apply", operator.packageFile("1.0.0", "four", "")).logs("is lower than the fleet's 1.1.0")

	// A node that is killed keeps its place past its lease, and resumes.
	operator.remove("journal")
	for _, name := range names {
		operator.write("hold-"+name+"-config", "")
	}
	operator.whorl(0, "rollout", "apply", operator.packageFile("1.1.0", "five", `budget = 1`))
	testenv.Eventually(t, "a node begins", func() bool { return strings.HasSuffix(operator.read("journal"), "\n") })
	victim := strings.Fields(operator.read("journal"))[0]
	agents[victim].kill()
	for _, name := range names {
		operator.remove("hold-" + name + "-config")
	}
	testenv.Eventually(t, "its lease expires", func() bool { return strings.Contains(status().stdout.String(), victim+" to come back") })
	if journal := operator.read("journal"); strings.Count(journal, "\n") != 1 {
		t.Errorf("others went on:\n%s", journal)
	}
	agents[victim] = machines[victim].start()
	finish()
	operator.expectJournal(victim, "config:five config:five")

	// An uninstall, with one node gone for good.
	agents["n5"].kill()
	operator.whorl(0, "rollout", "delete", "p")
	watch := operator.background("rollout", "status", "p", "-watch").logs("uninstalling")
	testenv.Eventually(t, "n5's lease expires", func() bool { return !strings.Contains(operator.whorl(0, "fleet", "nodes").stdout.String(), "n5") })
	operator.whorl(0, "fleet", "forget", "n5").prints("rollout of p")
	watch.exits(0).prints("There is no rollout")
	for _, name := range names[:4] {
		operator.awaitJournal(name, "uninstall:five")
		agents[name].expect("!package.")
	}
	operator.expectJournal("unwilling", "")
}

func TestAFleetOfOneRebootsAndResumes(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	const settings = `name = "solo", fleet { allow_rollouts = true, reboot_command = ["/bin/mkdir", "$DIR/rebooting"] }`
	m.configure(settings)
	boot := func(id string) *agent {
		m.write("root/proc/sys/kernel/random/boot_id", id)
		return &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
	}
	awaitReboot := func() {
		testenv.Eventually(t, "a reboot is asked for", func() bool { return os.Remove(m.path("rebooting")) == nil })
	}
	a := boot("first")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", `selector = { "meta.gpu" = "yes" }, interrupt { reboot = true }`)).logs("no node takes part")

	m.configure(settings + `, client { meta { gpu = "yes" } }`)
	a.hangUp()
	awaitReboot()
	a.expect("package.p.stage=interrupt", "package.p.state=in_progress")
	a.kill()
	m.configure(settings) // having started, it stays in whatever its facts become

	a = boot("first") // only the agent has restarted
	awaitReboot()
	a.stop()
	boot("second").expect("package.p.state=complete")
	m.expectJournal("solo", "drain:a apply:a config:a post_interrupt:a undrain:a")
}

func TestInterruptsPausesChecksAndTimeouts(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("service", "echo >>$DIR/starts; exec /bin/sleep 600")
	m.configure(`name = "solo", fleet { allow_rollouts = true }, daemon "d" { command = ["$DIR/service"] }`)
	a := m.start()
	a.expect("daemon.d.state=running")
	const interrupt = `interrupt { daemons = ["d"], on_files = ["*.conf"] }`

	m.write("hold-solo-apply", "")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", interrupt))
	m.awaitJournal("solo", "apply:a")
	m.whorl(0, "rollout", "pause", "p")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "b", interrupt))
	m.remove("hold-solo-apply")
	testenv.Eventually(t, "the gate opens", func() bool { return strings.Contains(m.whorl(0, "rollout", "status").stdout.String(), "revision 2") })
	m.expectJournal("solo", "drain:a apply:a")
	m.whorl(0, "rollout", "resume", "p")
	a.expect("package.p.state=complete")
	m.expectJournal("solo", "drain:a apply:a config:b post_interrupt:b undrain:b")
	if starts := len(m.read("starts")); starts != 2 {
		t.Errorf("the daemon started %d times", starts)
	}

	m.whorl(0, "rollout", "apply", m.write("q.hcl", `package "q" { version = "1"
		apply { command = ["/bin/sh", "-c", "/usr/bin/seq 500000"], check = ["/bin/ls", "$DIR/fixed"] }
		config { command = ["/bin/sleep", "600"], timeout = "50ms" } }`))
	a.expectState("package", "degraded", "apply failed: its check failed")
	m.whorl(0, "rollout", "output", "q").prints("500000", "No such file")
	m.write("fixed", "")
	m.whorl(0, "rollout", "retry", "q")
	a.expectState("package", "degraded", "config failed: not done within 50ms")
	contains(t, m.read("state/packages/q/apply.log"), "499999\n500000\n")

	m.whorl(1, "rollout", "apply", m.write("bad.hcl", "package \"x\" {\n files = { \"../x\" = \"\" }\n}")).logs("bad.hcl:2: file name")
	m.whorl(1, "rollout", "pause", "x").logs("no rollout of package")
	reader := m.nobody(uint32(os.Getegid()))
	reader.whorl(0, "rollout", "status")
	for _, command := range []string{"apply " + m.path("q.hcl"), "delete q", "output q"} {
		reader.whorl(1, append([]string{"rollout"}, strings.Fields(command)...)...).logs("needs root")
	}
}

func TestWatchGivesACorrectedStepItsTry(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", fleet { allow_rollouts = true }`)
	m.start()
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0", files = { "etc/a.conf" = "a" }, apply { command = ["/bin/false"] } }`))
	m.whorl(1, "rollout", "status", "p", "-watch").logs("apply keeps failing")
	m.whorl(0, "rollout", "output", "p", "other").prints("No step is failing on other.")

	m.write("hold-solo-apply", "")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", ""))
	m.whorl(1, "rollout", "status", "p", "-watch", "-timeout", "1s").logs("not done after 1s")
	m.remove("hold-solo-apply")
	m.whorl(0, "rollout", "status", "p", "-watch").prints("1 of 1 complete")
}

func TestAKilledAgentsStepDoesNotRunBesideItsSecondTry(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", fleet { allow_rollouts = true }`)
	// The first run's child holds a lock, as a package manager would.
	m.script("install", `[ -e $DIR/began ] && exec /usr/bin/flock -n $DIR/lock /bin/true
		/usr/bin/flock $DIR/lock /bin/sh -c 'echo >$DIR/began; /bin/sleep 120' & wait`)
	a := m.start()
	m.whorl(0, "rollout", "apply", m.write("p.hcl", `package "p" { version = "1.0.0", apply { command = ["$DIR/install"] } }`))
	testenv.Eventually(t, "the step is under way", func() bool { return m.read("began") != "" && m.read("state/step.json") != "" })
	a.kill()

	a = m.start()
	a.expect("package.p.state=complete")
	if states := a.changesTo("package.p.state", 0); slices.Contains(states, "erroring") || m.read("state/step.json") != "" {
		t.Errorf("the states were %q, and the record holds %q", states, m.read("state/step.json"))
	}
}
