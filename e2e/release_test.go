package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// These tests hold today's whorl to the release itself, built from git's history.

func TestTheReleasesEmbedderBuildsAndRuns(t *testing.T) {
	t.Parallel()
	releasedBinary(t)
	const want = `manager: n seats.count 0 2
trigger: by hand timed: 1
once: linux mine
ready: 0 acme mine mine
failed: 1 stale no answer
reload: ""
daemon: d running true stopped
rollout: p 1.0.0 true 0
fleet: solo forgetting a live node refused: true
publishers: 0
upgrade refused: true health: <nil>
closed
unreachable: true
`
	// Go takes files from anywhere, and finds their imports in the module where it runs.
	sources, _ := filepath.Glob(filepath.Join(testenv.Repo(), "e2e/testdata/embedder/*.go"))
	for name, module := range map[string]string{"the release": releaseSource(), "today's code": testenv.Repo()} {
		m := newMachine(t)
		m.configure(`name = "solo", fleet { allow_rollouts = true }, daemon "d" { command = ["/bin/sleep", "600"], autostart = false }
			watch { enabled = true }`)
		m.binary = m.path("embedder")
		testenv.Must(t, drive.Build(module, m.binary, append([]string{buildTags, noDWARF}, sources...)...))
		if diff := cmp.Diff(want, m.spawn(m.dir).exits(0).stdout.String()); diff != "" {
			t.Errorf("built against %s (-want +got):\n%s", name, diff)
		}
	}
}

func TestTheReleasesSurfaceIsStillPromised(t *testing.T) {
	t.Parallel()
	releasedBinary(t)
	promised := slices.Collect(strings.Lines(testenv.Read(t, "testdata/surface.txt")))
	for line := range strings.Lines(testenv.Read(t, filepath.Join(releaseSource(), "e2e/testdata/surface.txt"))) {
		if !slices.Contains(promised, line) {
			t.Errorf("surface.txt has lost: %s", line)
		}
	}
}

func TestTheReleasesStateOpensInMidRollout(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	old := m.released()
	const settings = `name = "solo", fleet { allow_rollouts = true }, daemon "d" { command = ["/bin/sleep", "600"] }
		fingerprinter "raid" { command = ["/bin/cat", "$DIR/raid"] }, `
	m.configure(settings + `client { meta { rack = "old" } }, publish "file" { path = "$DIR/facts.json", include = ["meta.*"] }`)
	m.write("raid", "level=5")
	a := old.start()
	m.awaitFile("facts.json", "{\n  \"meta.rack\": \"old\"\n}\n")
	m.write("hold-solo-config", "")
	old.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", `interrupt { daemons = ["d"] }`))
	m.awaitJournal("solo", "config:a")
	old.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "b", `interrupt { daemons = ["d"] }`))
	index := a.expect("package.p.stage=config", "raid.level=5").Index
	testenv.Eventually(t, "the state is saved", func() bool {
		return m.read("state/step.json") != "" && strings.Contains(m.read("state/node.json"), fmt.Sprintf(`"index":%d,"sources"`, a.node().Index))
	})
	a.kill()

	m.remove("raid")
	m.configure(settings + `client { meta { rack = "new" } }`)
	a = m.start()
	m.awaitJournal("solo", "config:a config:a") // only the step that was cut short is repeated
	m.remove("hold-solo-config")
	m.awaitJournal("solo", "undrain:b")
	m.expectJournal("solo", "drain:a apply:a config:a config:a post_interrupt:a undrain:a drain:b config:b post_interrupt:b undrain:b")
	m.whorl(0, "rollout", "status", "p", "-watch").prints("1 of 1 complete")
	m.awaitFile("facts.json", "") // the release published it, and its block has gone

	now := a.expect("package.p.state=complete", "raid.level=5") // a saved fact, since its program now fails
	if racks := a.changesTo("meta.rack", 0); now.Index <= index || !slices.Equal(racks, []string{"old", "new"}) {
		t.Errorf("the index went from %d to %d, with the history %q", index, now.Index, racks)
	}
	a.silentOn("corrupt")
}

func TestTheReleaseHandsOverAndTakesBack(t *testing.T) {
	t.Parallel()
	released := releasedBinary(t)
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	old := m.released()
	m.withControllers(`name = "solo", fleet { allow_rollouts = true }`)
	old.binary = m.path("whorl")
	m.link("whorl", released)
	a := old.start()
	const facts = "{\n  \"kernel.name\": \"linux\",\n  \"slow.x\": \"1\"\n}\n"
	m.awaitFile("facts.json", facts)
	published := m.inode("facts.json")
	old.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", ""))
	a.expect("package.p.state=complete")
	tr := m.startTraffic()

	t.Log("side by side, as two pods are; then back to the release, which stood by")
	next := m.successor("next")
	m.expectActive(next)
	tr.flows(t)
	old.whorl(0, "wait", "package.p.state=complete", "slow.x=1") // the released commands read today's agent
	tr.stop()
	next.stop()
	m.expectActive(a)

	t.Log("by whorl upgrade, after a new binary is installed over the old")
	tr = m.startTraffic()
	// A file, since the pipe to the test closes with the first agent.
	m.script("next", `exec `+os.Getenv(binaryVariable)+` "$@" 2>>$DIR/log`)
	m.link("whorl", "next")
	pid := decoded[struct{ PID int }](m.whorl(0, "upgrade", "-json")).PID
	a.exits(0)
	tr.flows(t)
	tr.stop()
	if running, err := os.Readlink(fmt.Sprint("/proc/", pid, "/exe")); err != nil || filepath.Base(running) != filepath.Base(os.Getenv(binaryVariable)) {
		t.Errorf("the successor runs %q (%v)", running, err)
	}
	m.whorl(0, "wait", "package.p.state=complete", "daemon.child.state=running")
	m.expectJournal("solo", "apply:a config:a")
	if now := m.inode("facts.json"); !os.SameFile(published, now) || !published.ModTime().Equal(now.ModTime()) || m.read("twice") != "" {
		t.Error("the published file was written again, or the child ran twice at once")
	}
}

func TestTheReleaseAndTodaysAgentShareARollout(t *testing.T) {
	t.Parallel()
	releasedBinary(t)
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)
	machines, agents := map[string]*machine{}, map[string]*agent{}
	for _, name := range []string{"old", "new"} {
		m := fleetMachine(t, name, etcd.endpoints(), `allow_rollouts = true, lease_ttl = "10m"`)
		if name == "old" {
			m = m.released()
		}
		machines[name], agents[name] = m, m.start().expectMembership("")
	}
	steps := machines["new"] // its directory has the script and the journal of both

	// Each version in turn applies a revision and takes the only place, and the other must wait.
	// The other is stopped until the place is taken. A selector could not hold it back, since
	// a node that has started stays in the rollout.
	for i, first := range []string{"old", "new"} {
		second, version := map[string]string{"old": "new", "new": "old"}[first], fmt.Sprintf("1.%d.0", i)
		steps.remove("journal")
		steps.write("hold-"+first+"-config", "")
		agents[second].stop()
		machines[first].whorl(0, "rollout", "apply", steps.packageFile(version, first, `budget = 1, selector = { "kernel.name" = "linux" }`))
		steps.awaitJournal(first, "config:"+first)
		agents[second] = machines[second].start()
		machines[second].whorl(0, "wait", "package.p.state=waiting")
		steps.expectJournal(second, "")

		steps.remove("hold-" + first + "-config")
		steps.awaitJournal(second, "config:"+first)
		for name, m := range machines {
			m.whorl(0, "rollout", "status", "p", "-watch").prints(version, "2 of 2 complete")
			steps.expectJournal(name, []string{"apply", "upgrade"}[i]+":"+first+" config:"+first)
		}
	}

	machines["old"].whorl(0, "rollout", "delete", "p", "-watch")
	for name, m := range machines {
		steps.awaitJournal(name, "uninstall:new")
		m.whorl(0, "fleet", "nodes").prints("new", "old")
	}
}
