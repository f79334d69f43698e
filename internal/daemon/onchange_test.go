package daemon

import (
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// listener records its starts and signals, and is ready once the file "go" exists.
func (r *fixture) listener(action string) {
	r.program(`trap 'echo hup >>heard' HUP; echo start >>heard; ` + idle)
	r.configure(`daemon "a" {
		command = ["$DIR/prog"]
		ready { command = ["test", "-e", "$DIR/go", "-a", "-e", "$DIR/heard"] }
		on_change { facts = ["disk.*", "daemon.*"], action = "` + action + `" }
	}`)
}

// expectHistory waits for a history, and then long enough for a wrong action to show.
func (r *fixture) expectHistory(want string) {
	r.t.Helper()
	testenv.Eventually(r.t, "it has heard "+want, func() bool { return len(r.words("heard")) >= len(want) })
	time.Sleep(2 * debounceTime)
	if got := r.words("heard"); got != want {
		r.t.Fatalf("it heard %q, want %q", got, want)
	}
}

func TestOnChangeActsOnceAndOnlyOnAnOlderReadyProcess(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.set("disk.a", "1")
	r.listener("SIGHUP")
	r.expect("a", Starting, "not ready yet")
	r.set("disk.a", "2")
	r.expectHistory("start")
	r.touch("go")
	r.expectHistory("start hup")

	for i := range 10 {
		r.set("disk.b", strconv.Itoa(i))
	}
	r.expectHistory("start hup hup")

	r.set("other", "1")
	r.set("daemon.a.state", "anything")
	r.expectHistory("start hup hup")

	testenv.Must(t, r.Stop(t.Context(), "a", nil))
	r.set("disk.a", "3")
	r.expectHistory("start hup hup")
	testenv.Must(t, r.Ensure(t.Context(), "a", nil))
	r.expectHistory("start hup hup start")
}

func TestOnChangeRestartsOnce(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.touch("go")
	r.set("disk.a", "1")
	r.listener("restart")
	r.expectHistory("start")
	r.set("disk.a", "2")
	r.expectHistory("start start")
}

func TestASlowSourcesFirstAnswerIsNoChange(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.touch("go")
	r.diskMu.Lock()
	r.disk["disk.a"] = "1"
	r.refingerprint()
	r.listener("reload")
	r.expect("a", Stopped, `waiting for fingerprinter "disk"`)
	r.diskMu.Unlock()
	r.expectHistory("start")
	r.set("disk.a", "2")
	r.expectHistory("start hup")
}

func TestASourceThatFailsAtFirstDelaysNoStart(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.touch("go")
	r.disk = nil
	r.refingerprint()
	r.listener("SIGHUP")
	r.expectHistory("start")
	r.disk = map[string]string{}
	r.set("disk.a", "1")
	r.expectHistory("start hup")
}

func TestWhatCountsAsAChange(t *testing.T) {
	known := baseline{Globs: []string{"cni.*", "gpu.*"}, Facts: map[string]string{"cni.a": "1", "gpu.count": "8"}}
	for name, c := range map[string]struct {
		facts  map[string]string
		unread string
		globs  []string
		want   []string
	}{
		"a longer list":        {facts: map[string]string{"cni.a": "1", "gpu.count": "8", "os.name": "x"}, globs: []string{"*"}},
		"a shorter list":       {facts: map[string]string{"cni.a": "1", "gpu.count": "7"}, globs: []string{"cni.*"}},
		"a list and a fact":    {facts: map[string]string{"cni.a": "2", "os.name": "x"}, globs: []string{"cni.*", "os.*"}, want: []string{"cni.a"}},
		"a fact that is gone":  {facts: map[string]string{"cni.a": "1"}, globs: known.Globs, want: []string{"gpu.count"}},
		"one that is not read": {facts: map[string]string{"cni.a": "2"}, unread: "gpu", globs: known.Globs, want: []string{"cni.a"}},
	} {
		node := &client.Node{Attributes: c.facts, Fingerprinters: map[string]client.Status{c.unread: {Unread: c.unread != "", Prefixes: []string{c.unread + "."}}}}
		if diff := cmp.Diff(c.want, known.changes(node, c.globs)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if after := known.updated(node, c.globs); c.unread != "" && after.Facts["gpu.count"] != "8" {
			t.Errorf("%s: the unread fact was forgotten", name)
		}
	}
}

func TestAClockThatWasSetBackIsNoChange(t *testing.T) {
	node := &client.Node{Attributes: map[string]string{"cni.a": "1"}}
	history := []client.Event{{Time: time.Now().Add(time.Hour), Changes: client.Diff(nil, node.Attributes)}}
	known := baseline{Globs: []string{"*"}}.rebased(node, history, Status{Started: time.Now()})
	if keys := known.changes(node, known.Globs); keys != nil {
		t.Errorf("pending for the new process: %v", keys)
	}
}
