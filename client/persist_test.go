package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func started(t *testing.T, dir string, sources ...Source) *FingerprintManager {
	t.Helper()
	m := NewFingerprintManager(nil)
	t.Cleanup(m.Close)
	m.Reload("start", plan(sources...))
	testenv.Must(t, m.Persist(dir))
	return m
}

// crashImage is what a kill would leave on disk right now.
func crashImage(t *testing.T, dir string) string {
	image := t.TempDir()
	testenv.Must(t, os.CopyFS(image, os.DirFS(dir)))
	return image
}

func TestTheIndexNeverGoesBack(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		m := started(t, dir, fixed("a", nil))
		var served uint64
		for i := range indexBlock + 5 {
			served = reload(t, m, fixed("a", facts{"k": fmt.Sprint(i)})).Index
			synctest.Wait() // the disk keeps up
		}
		next := started(t, crashImage(t, dir), fixed("a", nil))
		if index := next.Store().Node().Index; index <= served {
			t.Errorf("index %d after a crash at %d", index, served)
		}
		if _, complete := next.Store().Since(served); complete {
			t.Error("history that was lost in the crash is called complete")
		}
	})
}

func TestNotReadYetIsNotGone(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		started(t, dir, fixed("gpu", facts{"gpu.count": "8"}), fixed("cni", facts{"cni.x": "1"}), fixed("removed", facts{"r": "1"}))
		pass(saveDelay)

		m := started(t, crashImage(t, dir), slow(after(time.Second, "gpu", facts{"gpu.count": "7"})), failing("cni"), failing("new"))
		wantFacts(t, m, facts{"gpu.count": "8", "cni.x": "1"})
		wantState(t, m, "gpu", StateStale, "not read yet")
		if status := m.Store().Node().Fingerprinters; !status["gpu"].Unread || !status["new"].Unread || status["cni"].Unread {
			t.Errorf("statuses = %+v", status)
		}
		events, complete := m.Store().Since(1)
		if diff := cmp.Diff([]Change{{"r", new("1"), nil}}, events[0].Changes); diff != "" || !complete {
			t.Errorf("complete = %t; %s", complete, diff)
		}
		pass(time.Hour)
		wantFacts(t, m, facts{"gpu.count": "7"})
	})
}

func TestARestartRecordsOnlyTheJudgementsThatChanged(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		run := func(judged facts) []Change {
			m := NewFingerprintManager(nil)
			defer m.Close()
			m.Reload("start", Plan{Sources: []Source{fixed("a", facts{"k": "1"})}, Judge: func(node *Node, _ []string) time.Time {
				maps.Copy(node.Attributes, judged)
				return time.Time{}
			}})
			testenv.Must(t, m.Persist(dir))
			events, _ := m.Store().Since(0)
			return events[len(events)-1].Changes
		}
		run(facts{"rule.same": "1", "rule.changed": "1", "rule.gone": "1"})
		want := []Change{{"rule.changed", new("1"), new("2")}, {"rule.gone", new("1"), nil}}
		if diff := cmp.Diff(want, run(facts{"rule.same": "1", "rule.changed": "2"})); diff != "" {
			t.Error(diff)
		}
	})
}

func TestCloseSavesAndHistoryIsBounded(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		dir := t.TempDir()
		m := started(t, dir, fixed("a", nil))
		many := facts{}
		for i := range maxHistoryChanges + 1 {
			many[fmt.Sprint(i)] = "\xff"
		}
		index := reload(t, m, fixed("a", many)).Index
		if events, complete := m.Store().Since(index - 1); !complete || len(events[0].Changes) != len(many) {
			t.Error("the newest event was not kept whole")
		}
		m.Close()

		events, complete := started(t, dir, fixed("a", many)).Store().Since(0)
		if complete || len(events) != 1 || len(events[0].Changes) != 0 {
			t.Errorf("complete = %t with %d events", complete, len(events))
		}
	})
}

func TestANewerFormatIsRefusedAndKept(t *testing.T) {
	const newer = `{"format":2,"data":["something else"]}`
	path := testenv.Write(t, filepath.Join(t.TempDir(), "node.json"), newer)
	m := NewFingerprintManager(nil)
	reload(t, m, fixed("a", facts{"k": "1"}))
	err := m.Persist(filepath.Dir(path))
	m.Close()
	if err == nil || !strings.Contains(err.Error(), "node.json has format 2") || testenv.Read(t, path) != newer {
		t.Errorf("error %v; the file holds %s", err, testenv.Read(t, path))
	}
}

func TestCorruptStateIsSetAside(t *testing.T) {
	dir := testenv.Tree(t, map[string]string{"node.json": `{"format":1,"da`})
	wantFacts(t, started(t, dir, fixed("a", facts{"k": "1"})), facts{"k": "1"})
	aside, _ := filepath.Glob(filepath.Join(dir, "node.json.corrupt-*"))
	if len(aside) != 1 || testenv.Read(t, aside[0]) != `{"format":1,"da` {
		t.Errorf("set aside: %q", aside)
	}
}

func TestARestartDoesNotRenewStaleAfter(t *testing.T) {
	for name, broken := range map[string]Source{"quick": failing("a"), "slow": slow(source("a", func(context.Context) (facts, error) {
		time.Sleep(time.Millisecond)
		return nil, errors.New("broken")
	}))} {
		t.Run(name, func(t *testing.T) {
			testenv.FakeTime(t, func(t *testing.T) {
				dir := t.TempDir()
				started(t, dir, fixed("a", facts{"k": "1"})).Close()
				for _, want := range []facts{{"k": "1"}, {"k": "1"}, {}, {}} {
					m := started(t, dir, broken)
					pass(25 * time.Minute)
					wantFacts(t, m, want)
					m.Close()
				}
			})
		})
	}
}
