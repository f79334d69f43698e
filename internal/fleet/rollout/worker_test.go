package rollout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// testNode is a real worker. Its only step is an interrupt, so it starts no process.
type testNode struct {
	*Worker
	kv       kv.Store
	identity fleet.Identity
	cfg      setting.All
	logged   bytes.Buffer // to be read once the worker is closed
	restart  func(ctx context.Context, daemon string) error
}

func startNode(t *testing.T, store kv.Store, name string, restart func(context.Context, string) error) *testNode {
	lease, err := store.Grant(t.Context(), time.Minute)
	testenv.Must(t, err)
	n := &testNode{kv: store, identity: fleet.Identity{Name: name, Lease: lease}, restart: restart}
	n.cfg = setting.All{Root: t.TempDir(), StateDir: t.TempDir()}
	manager := client.NewFingerprintManager(nil)
	t.Cleanup(manager.Close)
	n.Worker, err = OpenWorker(n.cfg.StateDir, manager.Store(), n, n, hclog.New(&hclog.LoggerOptions{Output: &n.logged, Level: hclog.Warn}), func() {})
	testenv.Must(t, err)
	t.Cleanup(n.Close)
	n.allow(t, true)
	return n
}

func (n *testNode) allow(t *testing.T, allowed bool) {
	record := fleet.Record{Name: n.identity.Name, AllowRollouts: allowed, RolloutFormat: fleet.RolloutFormat}
	_, err := n.kv.Commit(t.Context(), nil, kv.Put(fleet.Absent(record.Name).Key, record, n.identity.Lease))
	testenv.Must(t, err)
	cfg := n.cfg
	cfg.Fleet.AllowRollouts = allowed
	n.Configure(&cfg)
}

func (n *testNode) KV() kv.Store                                { return n.kv }
func (n *testNode) Identity() (fleet.Identity, <-chan struct{}) { return n.identity, nil }

func (*testNode) Status() client.PublisherStatus                { return client.PublisherStatus{} }
func (*testNode) Reread(context.Context) error                  { return nil }
func (*testNode) Conditions() ([]rules.Status, <-chan struct{}) { return nil, nil }

func (n *testNode) Restart(ctx context.Context, daemon string, _ func(string)) error {
	return n.restart(ctx, daemon)
}

func applyInterrupt(t *testing.T, store kv.Store, config, budget string) {
	spec := specWith("1.0.0", config)
	spec.Budget, spec.Steps[Interrupt] = budget, Action{Daemons: []string{"d"}, Timeout: time.Hour}
	_, err := ApplySpec(t.Context(), store, spec, false, false)
	testenv.Must(t, err)
}

func statusNow(t *testing.T, store kv.Store) api.RolloutStatus {
	synctest.Wait()
	statuses, err := Statuses(t.Context(), store, "p")
	testenv.Must(t, err)
	return statuses[0]
}

// slowStore takes longer over one request than a first backoff lasts.
type slowStore struct{ kv.Store }

func (s slowStore) Head(ctx context.Context, prefix string, limit int) ([]kv.Entry, error) {
	time.Sleep(2 * time.Second)
	return s.Store.Head(ctx, prefix, limit)
}

func TestARetryThatFallsDueDuringASlowRequestIsNotLost(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		var runs atomic.Int32
		startNode(t, slowStore{store}, "n", func(context.Context, string) error {
			if runs.Add(1) == 1 {
				return errors.New("failed")
			}
			return nil
		})
		applyInterrupt(t, store, "a", "1")
		time.Sleep(resync / 2)
		if status := statusNow(t, store); !status.Done {
			t.Errorf("after %d runs it waits for %q", runs.Load(), status.WaitingFor)
		}
	})
}

// restoredStore ends its watches at a restore. The watch of the rollouts is the last to come back.
type restoredStore struct {
	kv.Store
	restored chan struct{}
}

func (s *restoredStore) Follow(ctx context.Context, prefix string, update func([]kv.Entry)) error {
	select {
	case <-s.restored:
		if prefix == rolloutsPrefix {
			time.Sleep(time.Second)
		}
		return s.Store.Follow(ctx, prefix, update)
	default:
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		<-s.restored
		stop()
	}()
	return s.Store.Follow(ctx, prefix, update)
}

func TestAfterARestoreARevisionMayNameAnotherRollout(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		before, after := kv.NewLocal(), kv.NewLocal()
		store := &restoredStore{before, make(chan struct{})}
		n := startNode(t, store, "n", nil)
		lease, err := after.Grant(t.Context(), time.Hour)
		testenv.Must(t, err)
		record, err := fleet.Find(t.Context(), before, "n")
		testenv.Must(t, err)
		_, err = after.Commit(t.Context(), nil, kv.Put(fleet.Absent("n").Key, record, lease))
		testenv.Must(t, err)
		apply := func(store kv.Store, version string) int64 {
			spec := specWith(version, "a")
			clear(spec.Steps)
			_, err := ApplySpec(t.Context(), store, spec, false, false)
			testenv.Must(t, err)
			time.Sleep(time.Second)
			r, err := readRollout(t.Context(), store, "p")
			testenv.Must(t, err)
			return r.entry.Revision
		}
		if apply(before, "1.0.0") != apply(after, "2.0.0") || lease != n.identity.Lease || !statusNow(t, before).Done {
			t.Fatal("the two stores do not have the same revision and lease, or the first rollout did not end")
		}
		store.Store = after
		close(store.restored)
		time.Sleep(time.Minute)
		if status := statusNow(t, after); !status.Done {
			t.Errorf("it waits for %q", status.WaitingFor)
		}
	})
}

func TestAStopWarnsOnlyOfAStepThatHadBegun(t *testing.T) {
	for _, held := range []bool{true, false} {
		testenv.FakeTime(t, func(t *testing.T) {
			store := kv.NewLocal()
			n := startNode(t, store, "n", func(ctx context.Context, _ string) error {
				<-ctx.Done()
				return ctx.Err()
			})
			if held {
				_, err := n.Hold()
				testenv.Must(t, err)
			}
			applyInterrupt(t, store, "a", "1")
			time.Sleep(time.Minute)
			n.Close()
			if log := n.logged.String(); strings.Contains(log, "did not succeed") == held {
				t.Errorf("held for a handover: %t; the log is %q", held, log)
			}
		})
	}
}

func TestALoweredBudgetHoldsForNodesThatHaveNotBegun(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		var working atomic.Int32
		for i := range 4 {
			startNode(t, store, fmt.Sprint("n", i), func(context.Context, string) error {
				working.Add(1)
				defer working.Add(-1)
				time.Sleep(time.Second)
				return nil
			})
		}
		applyInterrupt(t, store, "a", "4")
		time.Sleep(2 * time.Second)
		testenv.Must(t, Operate(t.Context(), store, "p", api.RolloutPause))
		applyInterrupt(t, store, "b", "4")
		synctest.Wait()
		applyInterrupt(t, store, "b", "1")
		testenv.Must(t, Operate(t.Context(), store, "p", api.RolloutResume))
		if synctest.Wait(); working.Load() != 1 {
			t.Errorf("%d nodes are at work on a budget of 1", working.Load())
		}
		time.Sleep(5 * time.Second)
		if status := statusNow(t, store); !status.Done || status.Revision != 2 {
			t.Errorf("it ends as %+v", status)
		}
	})
}

func TestStatusNamesAHolderThatNoLongerAllowsRollouts(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		n := startNode(t, store, "n", func(context.Context, string) error { return errors.New("failed") })
		applyInterrupt(t, store, "a", "1")
		synctest.Wait()
		n.allow(t, false)
		const want = "n to allow rollouts again, having begun"
		if got := statusNow(t, store).WaitingFor; len(got) != 1 || got[0] != want {
			t.Errorf("it waits for %q, want %q", got, want)
		}
	})
}

func TestUndrainCannotBeDroppedWhileANodeIsDrained(t *testing.T) {
	store := kv.NewLocal()
	_, err := store.Commit(t.Context(), nil, kv.Put(plainFormat.rolloutKey("p"), gated(), 0), kv.Put(progressKey("p", "n"), at(Config, api.RolloutErroring), 0))
	testenv.Must(t, err)
	plain := specWith("1.0.0", "corrected", Config)
	if _, err := ApplySpec(t.Context(), store, plain, false, false); err == nil || !strings.Contains(err.Error(), "n would stay drained") {
		t.Errorf("without -force: %v", err)
	}
	_, err = ApplySpec(t.Context(), store, plain, true, false)
	testenv.Must(t, err)
}
