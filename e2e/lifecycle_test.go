package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// hungPlugin makes the next fingerprint hang, and returns a wait for the plugin's pid.
func hungPlugin(m *machine) func() string {
	m.write("net.d/slow.conflist", conflist("slow", "hang"))
	m.script("bin/hang", "echo $$ >$DIR/hang.pid; exec /bin/sleep 600")
	return func() string {
		testenv.Eventually(m.t, "the plugin runs", func() bool { return strings.HasSuffix(m.read("hang.pid"), "\n") })
		return m.read("hang.pid")
	}
}

func TestSIGHUPDuringStartUp(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("net.d/a.conflist", conflist("a", "rude"))
	// The first fingerprint runs this, and so cannot be over when the signal comes.
	m.script("bin/rude", `/bin/mkdir $DIR/once && kill -HUP $PPID; echo '{"cniVersion":"1.0.0","supportedVersions":["1.0.0"]}'`)
	a := m.start()
	a.logs("reloading: trigger=sighup")
	a.expect("cni.network.a.ready=true")
	a.stop()
}

func TestSIGTERMInAStormOfSIGHUPs(t *testing.T) {
	t.Parallel()
	a := newMachine(t).start()
	go func() {
		for !a.over() {
			_ = a.cmd.Process.Signal(syscall.SIGHUP)
		}
	}()
	testenv.Eventually(t, "the storm is under way", func() bool { return strings.Count(a.stderr.String(), "trigger=sighup") > 20 })
	a.stop()
}

func TestSIGTERMDoesNotWaitForAHungPlugin(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	running := hungPlugin(m)
	reload := m.background("reload")
	pid := running()

	a.stop()
	// Had the agent waited for the plugin's deadline, the reload would have succeeded.
	reload.exits(1).logs("stopped before the reload ended")
	if testenv.Alive(pid) {
		t.Error("the plugin outlived the agent")
	}
}

func TestAHungPluginCostsOnlyItsOwnFacts(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/good.conflist", conflist("good", "bridge"))
	running := hungPlugin(m)
	a := m.start()
	a.expectNow("cni.network.good.ready=true", "cni.network.slow.reason~no answer within 3s", "kernel.name=linux")
	if testenv.Alive(running()) {
		t.Error("the plugin was left running")
	}
}

func TestASecondAgentIsRefused(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	pid := fmt.Sprint(a.cmd.Process.Pid)
	for _, elsewhere := range []string{"run_dir", "state_dir"} {
		m.configure(elsewhere + ` = "$DIR/elsewhere"`)
		m.whorl(1, "agent").logs("is in use by another whorl agent (pid " + pid + ")")
	}
	if a.expectNow("kernel.name=linux"); m.read("run/whorl.pid") != pid+"\n" {
		t.Errorf("whorl.pid holds %q", m.read("run/whorl.pid"))
	}
	a.stop()
	for _, name := range []string{"run/whorl.pid", "run/whorl.sock"} {
		if _, err := os.Lstat(m.path(name)); err == nil {
			t.Errorf("%s was left behind", name)
		}
	}
}

func TestRestartAfterACrash(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { meta { rack = "r1" } }`)
	m.start().stop()
	m.configure(`client { meta { rack = "r2" } }`)
	a := m.start()
	before := a.node().Index
	testenv.Eventually(t, "the facts are saved", func() bool { return strings.Contains(m.read("state/node.json"), "r2") })
	a.kill()

	m.configure(`client { meta { rack = "r3" } }`)
	a = m.start()
	if after := a.node().Index; after <= before {
		t.Errorf("the index went from %d to %d", before, after)
	}
	if got := a.changesTo("meta.rack", 0); !slices.Equal(got, []string{"r1", "r2", "r3"}) {
		t.Errorf("history of meta.rack = %q", got)
	}
	m.whorl(0, "history", "meta").prints("start ~ meta.rack r2 -> r3")
}

func TestPluginsAreProbedOnlyWhenTheyChange(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("net.d/a.conflist", conflist("a", "counted"))
	m.script("bin/counted", `echo >>$DIR/runs; echo '{"cniVersion":"1.0.0","supportedVersions":["1.0.0"]}'`)
	m.script("bin/install-cni", `echo >>$DIR/installed`)
	a := m.start()
	runs := m.read("runs")
	a.reload()
	a.stop()
	m.start().expectNow("cni.network.a.ready=true")
	if m.read("runs") != runs || runs == "" || m.read("installed") != "" {
		t.Errorf("runs: %d, then %d; installer runs: %d", len(runs), len(m.read("runs")), len(m.read("installed")))
	}
}

func TestALongRunDirWithSpaces(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`run_dir = "$DIR/` + strings.Repeat("long, név ", 15) + `x"`)
	m.start()
	m.whorl(0, "get", "kernel.name").prints("linux")
}

func TestAStalledLogReaderBlocksNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { options { "fingerprint.allowlist" = "meta" } }` + strings.Repeat("\nunknown_setting = 1", 900))
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer reader.Close()
	defer writer.Close()
	cmd := m.command("agent", "-config", m.path("whorl.d"))
	cmd.Stderr = writer
	a := &agent{startProcess(t, cmd), m.client()}
	m.whorl(0, "wait", "node.pool")
	for range 12 { // each logs more than a pipe holds
		a.reload()
	}
	a.stop()
}

func TestReloadsInARowDoNotStarveAFingerprinter(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	running := hungPlugin(m)
	a := m.launch()
	running()
	testenv.Eventually(t, "the hung plugin is found out", func() bool {
		a.hangUp()
		return a.node().Attributes["cni.network.slow.ready"] == "false"
	})
}
