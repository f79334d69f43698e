package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// restorableSite has an etcd to itself, and nodes with a daemon to interrupt.
func restorableSite(t *testing.T, names ...string) *site {
	s := newSite(t, startEtcd(t, 1)[0])
	s.add("15s", names...)
	for _, name := range names {
		s.machines[name].configure(restartedDaemon)
	}
	s.boot(names...)
	return s
}

// queue starts one more node, which has to wait for a place.
func (s *site) queue(name string) {
	s.add("15s", name)
	s.machines[name].configure(restartedDaemon)
	s.boot(name)
	s.agents[name].expect("package.p.state=waiting")
}

// snapshot returns what restores etcd to the present.
func (s *site) snapshot() (restore func()) {
	path := s.t.TempDir() + "/snapshot"
	fleetEtcdctl(s.t, s.etcd.url, "snapshot", "save", path)
	return func() { s.etcd.restoreSnapshot(path) }
}

func (e *etcdMember) wipe() {
	e.kill()
	testenv.Must(e.t, os.RemoveAll(e.flag("--data-dir")))
	e.start()
	e.awaitHealth()
}

// expectOneDrained reads the whole journal, in which no drain may come while another node is drained.
func (s *site) expectOneDrained() {
	s.t.Helper()
	drained := ""
	for line := range strings.Lines(s.read("journal")) {
		switch fields := strings.Fields(line); {
		case fields[1] == "drain" && slices.Contains([]string{"", fields[0]}, drained):
			drained = fields[0]
		case fields[0] != drained:
			s.t.Fatalf("%q ran while the drained node was %q:\n%s", line, drained, s.read("journal"))
		case fields[1] == "undrain":
			drained = ""
		}
	}
	if drained != "" {
		s.t.Errorf("%s is left drained", drained)
	}
}

func TestEtcdIsRestoredToBeforeAnUpgrade(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := restorableSite(t, "n1", "n2")
	s.apply("1.0.0", "a", restartsDaemon)
	s.awaitComplete(2)
	restore := s.snapshot()
	s.apply("1.1.0", "b", restartsDaemon)
	s.awaitComplete(2)

	t.Log("one agent runs through the restore, and one starts after it")
	s.remove("journal")
	s.agents["n2"].stop()
	restore()
	s.boot("n2")
	for _, a := range s.agents {
		a.expectState("package", client.StateDegraded, "a revision that etcd has lost")
		a.expectNow("package.p.version=1.1.0", "package.p.state=complete")
	}
	s.awaitStatus("the revision that n1, n2 has, which etcd has lost")
	s.apply("1.1.0", "b", restartsDaemon)
	s.awaitComplete(2)
	if journal := s.read("journal"); journal != "" {
		t.Errorf("the nodes had that version, but ran:\n%s", journal)
	}

	t.Log("again, and the operator wants the older version")
	restore()
	s.awaitStatus("the revision that n1, n2 has, which etcd has lost")
	s.apply("1.0.0", "a", restartsDaemon, "-force")
	s.awaitComplete(2)
	s.expectJournal("n1", "drain:a upgrade:a config:a post_interrupt:a undrain:a")
	s.expectOneDrained()
}

func TestEtcdIsRestoredWhileALongStepRuns(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := restorableSite(t, "n1")
	s.write("hold-n1-apply", "")
	s.write("hold-n3-apply", "")
	s.apply("1.0.0", "a", restartsDaemon+`, on_failure = "hold"`)
	s.awaitJournal("n1", "apply:a")
	s.queue("n3")
	restore := s.snapshot() // n1 has the place
	s.remove("hold-n1-apply")
	s.awaitJournal("n3", "drain:a apply:a")

	restore()
	s.agents["n1"].expectState("package", client.StateDegraded, "etcd may have been restored")
	s.queue("n2")
	s.awaitStatus("n3 to finish")
	s.awaitStatus("a place in the budget of 1 for n2")
	s.remove("hold-n3-apply")
	s.awaitComplete(3)
	for name := range s.agents {
		s.expectJournal(name, "drain:a apply:a config:a post_interrupt:a undrain:a")
	}
	s.expectOneDrained()
}

func TestANodeThatWaitsIsTheFirstBackAfterARestore(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := restorableSite(t)
	s.apply("1.0.0", "a", restartsDaemon)
	restore := s.snapshot() // nobody has the place
	s.write("hold-n2-apply", "")
	s.add("15s", "n2")
	s.machines["n2"].configure(restartedDaemon)
	s.boot("n2")
	s.awaitJournal("n2", "drain:a apply:a")
	s.queue("n1")

	s.agents["n2"].signal(syscall.SIGSTOP)
	restore()
	s.awaitStatus("n1 to finish") // it has been given the place
	s.agents["n2"].signal(syscall.SIGCONT)
	s.awaitStatus("n2 to finish")
	s.remove("hold-n2-apply")
	s.awaitComplete(2)
	s.expectOneDrained()
}

func TestEtcdLosesTheRevisionThatDrainedANode(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := restorableSite(t, "n1", "n2")
	s.apply("1.0.0", "a", restartsDaemon)
	s.awaitComplete(2)
	for _, loss := range []struct {
		version, warning string
		lose             func()
	}{
		{"1.1.0", "in_progress and drained, from a revision that etcd has lost", s.snapshot()},
		{"1.2.0", "in_progress and drained, but the fleet has no such rollout", s.etcd.wipe},
	} {
		// The node that is drained comes second by name, so it would lose a race for the place.
		s.remove("journal")
		s.write("hold-n2-upgrade", "")
		s.agents["n1"].stop()
		s.apply(loss.version, "a", restartsDaemon)
		s.awaitJournal("n2", "drain:a upgrade:a")
		loss.lose()
		s.boot("n1")
		s.remove("hold-n2-upgrade")
		s.agents["n2"].expectState("package", client.StateDegraded, loss.warning)
		s.awaitOutput("n2", "fleet", "nodes")

		s.apply(loss.version, "a", restartsDaemon)
		s.awaitComplete(2)
		for name, a := range s.agents {
			a.expect("package.p.version="+loss.version, "package.p.state=complete")
			s.expectJournal(name, "drain:a upgrade:a config:a post_interrupt:a undrain:a")
		}
		s.expectOneDrained()
	}
}
