package cni

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestChangedBinaryIsAskedAgain(t *testing.T) {
	m := newMachine(t)
	path := m.plugin("bridge", banner)
	wantFact(t, m.run(), "plugins.cni.version.bridge", "v1.10.0")
	before, err := os.Stat(path)
	testenv.Must(t, err)
	b, err := statBinary(path)
	testenv.Must(t, err)

	// The same inode, size and mtime: only ctime tells, once the clock has ticked.
	m.plugin("bridge", strings.Replace(banner, "v1.10.0", "v1.11.0", 1))
	testenv.Eventually(t, "ctime has moved", func() bool {
		testenv.Must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
		return !unchanged(path, b.id)
	})
	wantFact(t, m.run(), "plugins.cni.version.bridge", "v1.11.0")

	testenv.Must(t, os.Remove(path))
	wantFact(t, m.run(), "plugins.cni.version.bridge", "")
}

func TestFailureIsRetriedLessAndLessOften(t *testing.T) {
	m := newMachine(t)
	now := time.Now()
	m.cache.now = func() time.Time { return now }
	gate := filepath.Join(t.TempDir(), "gate")
	m.plugin("a", "[ -e "+gate+" ] || { echo pid $$ >&2; exit 1; }\n"+speaks)
	m.file("n.conflist", conflist("n", "a"))

	first := m.run()
	for i, seconds := range []time.Duration{10, 20, 40, 80, 160, 300, 300} {
		now = now.Add(seconds*time.Second - 1)
		m.run()
		early := m.executions("a")
		now = now.Add(1)
		if diff := cmp.Diff(first, m.run()); diff != "" {
			t.Errorf("the result drifts: %s", diff)
		}
		if early != i+1 || m.executions("a") != i+2 {
			t.Fatalf("wait %d: %d executions before its end, and %d after", i, early, m.executions("a"))
		}
	}
	testenv.Write(t, gate, "")
	now = now.Add(lastRetry)
	wantFact(t, m.run(), "cni.network.n.ready", "true")
}

func TestPersist(t *testing.T) {
	m := newMachine(t)
	state := t.TempDir()
	file := filepath.Join(state, "cni-plugins.json")
	persist := func() { testenv.Must(t, m.cache.Persist(state, hclog.NewNullLogger())) }
	bridge := m.plugin("bridge", banner)
	m.plugin("vlan", "exit 1")

	persist()
	first := m.run()
	m.cache.Release()
	saved := testenv.Read(t, file)
	if !strings.Contains(saved, bridge) || strings.Contains(saved, "vlan") {
		t.Errorf("want the answer and not the failure, got %s", saved)
	}

	m.cache = newCache()
	persist()
	testenv.Must(t, os.Remove(file))
	if diff := cmp.Diff(first, m.run()); diff != "" || m.executions("bridge") != 1 {
		t.Errorf("after a restart, bridge was executed %d times; %s", m.executions("bridge"), diff)
	}
	m.cache.Release()
	m.plugin("ptp", banner)
	testenv.Must(t, os.Remove(bridge))
	m.run()
	m.cache.Release()
	if _, err := os.Stat(file); err == nil {
		t.Error("saved with nothing new, or after Release")
	}

	persist()
	m.cache.Release()
	if saved = testenv.Read(t, file); !strings.Contains(saved, "/ptp") || strings.Contains(saved, bridge) {
		t.Errorf("want the new binary and not the removed one, got %s", saved)
	}
}

func TestNewerStateIsLeftAlone(t *testing.T) {
	const newer = `{"format":2,"data":[]}`
	m := newMachine(t)
	file := testenv.Write(t, filepath.Join(t.TempDir(), "cni-plugins.json"), newer)
	if err := m.cache.Persist(filepath.Dir(file), hclog.NewNullLogger()); err == nil {
		t.Error("a newer format was accepted")
	}
	m.plugin("bridge", banner)
	wantFact(t, m.run(), "plugins.cni.version.bridge", "v1.10.0")
	m.cache.Release()
	if got := testenv.Read(t, file); got != newer {
		t.Errorf("the file became %s", got)
	}
}

func TestALostBannerIsAskedForAgain(t *testing.T) {
	m := newMachine(t)
	now := time.Now()
	m.cache.now = func() time.Time { return now }
	gate := filepath.Join(t.TempDir(), "gate")
	m.plugin("bridge", speaks+" && exit\n[ -e "+gate+" ] || exit 0\n"+banner)
	if result := m.run(); result.Facts["plugins.cni.version.bridge"] != "unknown" || result.RecheckAfter != firstRetry {
		t.Fatalf("got %+v", result)
	}
	testenv.Write(t, gate, "")
	now = now.Add(firstRetry)
	wantFact(t, m.run(), "plugins.cni.version.bridge", "v1.10.0")
}

func TestAnUnknownReleaseThatAnOlderWhorlSavedIsNotTrusted(t *testing.T) {
	m := newMachine(t)
	b, err := statBinary(m.plugin("bridge", banner))
	testenv.Must(t, err)
	testenv.Write(t, filepath.Join(m.cfg.StateDir, "cni-plugins.json"), fmt.Sprintf(
		`{"format":1,"data":{%q:{"device":%d,"inode":%d,"size":%d,"ctime":%d,"release":"unknown","protocols":["1.0.0"]}}}`,
		b.path, b.id.Device, b.id.Inode, b.id.Size, b.id.Ctime))
	testenv.Must(t, m.cache.Persist(m.cfg.StateDir, hclog.NewNullLogger()))
	defer m.cache.Release()
	wantFact(t, m.run(), "plugins.cni.version.bridge", "v1.10.0")
}
