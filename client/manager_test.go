package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type facts = map[string]string

func source(name string, run func(context.Context) (facts, error)) Source {
	return Source{Name: name, Fingerprinter: fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		found, err := run(ctx)
		return fingerprint.Result{Facts: found}, err
	})}
}

func after(delay time.Duration, name string, found facts) Source {
	return source(name, func(ctx context.Context) (facts, error) {
		select {
		case <-time.After(delay):
			return found, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
}

func fixed(name string, found facts) Source { return after(0, name, found) }

func failing(name string) Source {
	return source(name, func(context.Context) (facts, error) { return facts{"partial": "x"}, errors.New("broken") })
}

func slow(s Source) Source {
	s.Slow = true
	return s
}

func plan(sources ...Source) Plan {
	return Plan{NodeName: "n", Sources: sources, StaleAfter: time.Hour}
}

// bubble runs a test on fake time.
func bubble(t *testing.T, test func(*testing.T, *FingerprintManager)) {
	testenv.FakeTime(t, func(t *testing.T) {
		m := NewFingerprintManager(nil)
		defer m.Close()
		test(t, m)
	})
}

func reload(t *testing.T, m *FingerprintManager, sources ...Source) Report {
	t.Helper()
	report, err := m.Reload("test", plan(sources...)).Wait(t.Context())
	testenv.Must(t, err)
	return report
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func wantFacts(t *testing.T, m *FingerprintManager, want facts) {
	t.Helper()
	if got := m.Store().Node().Attributes; !maps.Equal(got, want) {
		t.Fatalf("facts = %v, want %v", got, want)
	}
}

func wantState(t *testing.T, m *FingerprintManager, name string, state State, errorPart string) {
	t.Helper()
	if got := m.Store().Node().Fingerprinters[name]; got.State != state || !strings.Contains(got.Error, errorPart) {
		t.Fatalf("%s = %+v, want %s with %q", name, got, state, errorPart)
	}
}

func TestAResultIsComplete(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reload(t, m, fixed("a", facts{"a.gone": "1", "a.kept": "1"}), fixed("b", facts{"b.x": "1"}), fixed("c", facts{"c.x": "1"}))
		report := reload(t, m, fixed("a", facts{"a.kept": "2", "a.new": ""}), Source{Name: "b"}, fixed("d", nil))
		want := []Change{{"a.gone", new("1"), nil}, {"a.kept", new("1"), new("2")}, {"a.new", nil, new("")}, {"b.x", new("1"), nil}, {"c.x", new("1"), nil}}
		if diff := cmp.Diff(want, report.Changes); diff != "" {
			t.Error(diff)
		}
		wantState(t, m, "b", StateDisabled, "")
		wantState(t, m, "c", "", "")
		wantState(t, m, "d", StateAbsent, "")
	})
}

func TestAnErrorKeepsFactsUntilStaleAfter(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reload(t, m, fixed("a", facts{"a.x": "1"}))
		pass(5 * time.Hour) // the clock starts at the failure, not at the last success
		reload(t, m, failing("a"))
		pass(59 * time.Minute)
		reload(t, m, failing("a")) // and failing again does not restart it
		wantFacts(t, m, facts{"a.x": "1"})
		wantState(t, m, "a", StateStale, "broken")
		pass(time.Minute)
		wantFacts(t, m, facts{})

		reload(t, m, fixed("a", facts{"a.x": "2"}))
		wantState(t, m, "a", StateOK, "")
		m.Reload("test", Plan{Sources: []Source{failing("a")}})
		pass(1000 * time.Hour)
		wantFacts(t, m, facts{"a.x": "2"})
	})
}

func TestOneKeyOneOwner(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		second := fixed("second", facts{"k": "2"})
		report := reload(t, m, after(time.Second, "first", facts{"k": "1"}), second)
		wantFacts(t, m, facts{"k": "1"})
		if len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], `second: fact "k" is left out, because fingerprinter "first"`) {
			t.Errorf("warnings = %q", report.Warnings)
		}
		reload(t, m, fixed("first", nil), second)
		wantFacts(t, m, facts{"k": "2"})
		wantState(t, m, "second", StateOK, "")
	})
}

func TestNoSourceHoldsUpAnother(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		var runs atomic.Int32
		unstick := make(chan struct{})
		sources := []Source{
			source("stuck", func(context.Context) (facts, error) {
				run := runs.Add(1)
				<-unstick
				return facts{"stuck.run": fmt.Sprint(run)}, nil
			}),
			source("panics", func(context.Context) (facts, error) { panic("boom") }),
			source("exits", func(context.Context) (facts, error) { runtime.Goexit(); return nil, nil }),
			after(time.Hour, "late", nil),
			fixed("good", facts{"good.x": "1"}),
		}
		start := time.Now()
		m.Reload("test", plan(sources...))
		if waited := time.Since(start); waited != batchWait {
			t.Errorf("landed after %s", waited)
		}
		wantFacts(t, m, facts{"good.x": "1"})

		for range 3 {
			reload(t, m, sources...)
		}
		wantState(t, m, "stuck", StateStale, "not run again until it returns")
		wantState(t, m, "panics", StateStale, "panic: boom")
		wantState(t, m, "exits", StateStale, "without an answer")
		wantState(t, m, "late", StateStale, "no answer within 30s")
		if runs.Load() != 1 {
			t.Errorf("a hung source was started %d times", runs.Load())
		}
		close(unstick)
		pass(0)
		wantFacts(t, m, facts{"good.x": "1", "stuck.run": "2"})
	})
}

func TestARunBegunBeforeAReloadIsDiscarded(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		old := slow(source("a", func(context.Context) (facts, error) {
			time.Sleep(time.Second)
			return facts{"a.config": "old"}, nil
		}))
		first := m.Reload("test", plan(old))
		reload(t, m, slow(after(time.Second, "a", facts{"a.config": "new"})))
		events, _ := m.Store().Since(0)
		if len(events) != 1 || *events[0].Changes[0].New != "new" {
			t.Errorf("history = %+v", events)
		}
		if report, err := first.Wait(t.Context()); err != nil || report.Index != 1 {
			t.Errorf("the earlier reload ended with %+v, %v", report, err)
		}
	})
}

func TestQuickSourcesLandTogetherAndSlowOnesAlone(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reload(t, m, fixed("a", nil), fixed("b", nil), slow(fixed("early", nil)), slow(fixed("late", nil)))
		report := reload(t, m, fixed("a", facts{"a": "1"}), after(100*time.Millisecond, "b", facts{"b": "1"}),
			slow(after(time.Millisecond, "early", facts{"early": "1"})), slow(after(time.Second, "late", facts{"late": "1"})))
		var landings []string
		events, _ := m.Store().Since(0)
		for _, event := range events {
			keys := ""
			for _, change := range event.Changes {
				keys += change.Key
			}
			landings = append(landings, keys)
		}
		if diff := cmp.Diff([]string{"ab", "early", "late"}, landings); diff != "" || len(report.Changes) != 4 {
			t.Errorf("%s\nreport: %+v", diff, report)
		}
	})
}

func TestSnapshotsAreImmutableAndOnlyFactsRaiseTheIndex(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reused := facts{"k": "1"}
		reload(t, m, fixed("a", reused))
		first := m.Store().Node()
		reused["k"] = "changed behind its back"
		if reload(t, m, failing("a")).Index != first.Index {
			t.Error("a change of state alone raised the index")
		}
		wantFacts(t, m, facts{"k": "1"})
		if reload(t, m, fixed("a", reused)).Index != first.Index+1 {
			t.Error("a changed fact did not raise the index by one")
		}
		if first.Attributes["k"] != "1" || first.Fingerprinters["a"].State != StateOK {
			t.Errorf("an old snapshot changed: %+v", first)
		}
	})
}

func TestWait(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reload(t, m, fixed("a", facts{"k": "1"}))
		if m.Store().Wait(t.Context(), 0).Index != 1 || m.Store().Wait(t.Context(), 99).Index != 1 {
			t.Error("an index from the past or the future did not get the newest snapshot")
		}
		var got atomic.Uint64
		go func() { got.Store(m.Store().Wait(t.Context(), 1).Index) }()
		reload(t, m, failing("a"))
		if pass(0); got.Load() != 0 {
			t.Error("Wait returned though no fact changed")
		}
		reload(t, m, fixed("a", facts{"k": "2"}))
		if pass(0); got.Load() != 2 {
			t.Errorf("Wait gave index %d", got.Load())
		}
	})
}

func TestCloseEndsAReloadThatIsWaiting(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		round := m.Reload("test", plan(slow(after(time.Hour, "a", nil))))
		start := time.Now()
		m.Close()
		if _, err := round.Wait(t.Context()); !errors.Is(err, errClosed) || time.Since(start) > 0 {
			t.Errorf("error %v after %s", err, time.Since(start))
		}
	})
}

func TestOverlappingReloadsNeverRunASourceTwiceAtOnce(t *testing.T) {
	m := NewFingerprintManager(nil)
	defer m.Close()
	var inside, overlaps atomic.Int32
	counted := slow(source("a", func(context.Context) (facts, error) {
		overlaps.Add(inside.Add(1) - 1)
		defer inside.Add(-1)
		runtime.Gosched()
		return nil, nil
	}))
	var reloads sync.WaitGroup
	for range 200 {
		reloads.Go(func() { reload(t, m, counted) })
	}
	reloads.Wait()
	if overlaps.Load() != 0 {
		t.Errorf("%d runs overlapped", overlaps.Load())
	}
}

func TestChurnNeitherStarvesNorPinsACore(t *testing.T) {
	churnTest(t, 10*time.Millisecond)
	churnTest(t, time.Second)
}

func churnTest(t *testing.T, runTime time.Duration) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		churn := 1000 * runTime
		var version, runs, bystanderRuns atomic.Int64
		reload(t, m, slow(source("a", func(context.Context) (facts, error) {
			runs.Add(1)
			seen := version.Load()
			time.Sleep(runTime)
			return facts{"v": fmt.Sprint(seen)}, nil
		})), source("b", func(context.Context) (facts, error) { bystanderRuns.Add(1); return nil, nil }))

		m.Refresh("a", "test")
		if pass(0); runs.Load() != 2 {
			t.Error("the first event did not start a run at once")
		}
		for range 10_000 {
			version.Add(1)
			m.Refresh("a", "test")
			pass(churn / 10_000)
		}
		if busy := time.Duration(runs.Load()) * runTime; busy > churn/4 || m.Store().Node().Index < 100 {
			t.Errorf("busy for %s, with %d updates", busy, m.Store().Node().Index)
		}
		pass(time.Minute)
		wantFacts(t, m, facts{"v": fmt.Sprint(version.Load())})
		if bystanderRuns.Load() != 1 {
			t.Errorf("another source ran %d times", bystanderRuns.Load())
		}
	})
}

func TestRecheckAfter(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		var runs atomic.Int32
		asking := Source{Name: "a", Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
			if runs.Add(1) == 2 {
				return fingerprint.Result{}, errors.New("a passing fault")
			}
			return fingerprint.Result{RecheckAfter: time.Minute}, nil
		})}
		reload(t, m, asking)
		pass(3 * time.Minute)
		m.Reload("test", Plan{Sources: []Source{asking}, ReloadOnly: true})
		if pass(time.Hour); runs.Load() != 5 {
			t.Errorf("%d runs, want two reloads and three rechecks", runs.Load())
		}
	})
}

func TestWhatAFailedRunCouldTellOutlastsStaleAfter(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		reload(t, m, fixed("gpu", facts{"gpu.count": "8", "gpu.detected": "8"}))
		reload(t, m, source("gpu", func(context.Context) (facts, error) {
			return facts{"gpu.detected": "7"}, fmt.Errorf("no driver: %w", fingerprint.ErrPartial)
		}))
		wantFacts(t, m, facts{"gpu.count": "8", "gpu.detected": "7"})
		pass(time.Hour)
		wantFacts(t, m, facts{"gpu.detected": "7"})
		wantState(t, m, "gpu", StateStale, "no driver")
		reload(t, m, failing("gpu"))
		wantFacts(t, m, facts{})
	})
}
