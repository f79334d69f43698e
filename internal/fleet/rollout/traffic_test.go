package rollout

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// recordingStore keeps every entry that etcd would have sent to a node.
type recordingStore struct {
	kv.Store
	mu       sync.Mutex
	received []kv.Entry
}

func (s *recordingStore) record(entries ...kv.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, entries...)
}

// take counts the entries that match, and forgets all.
func (s *recordingStore) take(match func(kv.Entry) bool) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.received {
		if match(entry) {
			count++
		}
	}
	s.received = nil
	return count
}

func (s *recordingStore) Get(ctx context.Context, key string) (kv.Entry, error) {
	entry, err := s.Store.Get(ctx, key)
	s.record(entry)
	return entry, err
}

func (s *recordingStore) List(ctx context.Context, prefix string) ([]kv.Entry, int64, error) {
	entries, revision, err := s.Store.List(ctx, prefix)
	s.record(entries...)
	return entries, revision, err
}

func (s *recordingStore) Scan(ctx context.Context, prefix, after string, visit func(kv.Entry) bool) (int64, error) {
	return s.Store.Scan(ctx, prefix, after, func(entry kv.Entry) bool {
		s.record(entry)
		return visit(entry)
	})
}

func (s *recordingStore) Follow(ctx context.Context, prefix string, update func([]kv.Entry)) error {
	seen := map[string]int64{}
	return s.Store.Follow(ctx, prefix, func(entries []kv.Entry) {
		for _, entry := range entries {
			if seen[entry.Key] != entry.Revision {
				seen[entry.Key] = entry.Revision
				s.record(entry)
			}
		}
		update(entries)
	})
}

// startRecorded starts nodes whose interrupt takes this long.
func startRecorded(t *testing.T, store kv.Store, count int, step time.Duration) (stores []*recordingStore) {
	for i := range count {
		stores = append(stores, &recordingStore{Store: store})
		startNode(t, stores[i], fmt.Sprintf("n%03d", i), func(ctx context.Context, _ string) error {
			select {
			case <-time.After(step):
			case <-ctx.Done():
			}
			return ctx.Err()
		})
	}
	synctest.Wait()
	return stores
}

func applyGuarded(t *testing.T, store kv.Store, version, config, budget string, guards *Guards) {
	spec := specWith(version, config)
	spec.Budget, spec.Guards, spec.Steps[Interrupt] = budget, guards, Action{Daemons: []string{"d"}, Timeout: 24 * time.Hour}
	_, err := ApplySpec(t.Context(), store, spec, false, false)
	testenv.Must(t, err)
}

func TestANodeReadsTheFilesOnceForEachRevisionAndNeverWhileIdle(t *testing.T) {
	for name, guards := range map[string]*Guards{
		"format 1": nil,
		"format 2": {RequireTimeout: time.Minute, Soak: time.Second, Undo: true, Canary: &Canary{Count: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.FakeTime(t, func(t *testing.T) {
				store := kv.NewLocal()
				nodes := startRecorded(t, store, 5, time.Second)
				expect := func(when string, want int) {
					if status := statusNow(t, store); !status.Done {
						t.Fatalf("%s: it waits for %q", when, status.WaitingFor)
					}
					for i, node := range nodes {
						if got := node.take(func(e kv.Entry) bool { return bytes.Contains(e.Value, []byte("content of ")) }); got != want {
							t.Errorf("%s: node %d read the files %d times, want %d", when, i, got, want)
						}
					}
				}
				for _, change := range [][2]string{{"1.0.0", "the install"}, {"1.0.0", "the config update"}, {"2.0.0", "the upgrade"}} {
					applyGuarded(t, lateReview{store}, change[0], "content of "+change[1], "2", guards)
					time.Sleep(time.Minute)
					expect(change[1], 1)
					time.Sleep(3 * resync)
					expect("idle after "+change[1], 0)
				}
				testenv.Must(t, Operate(t.Context(), store, "p", api.RolloutUndo))
				time.Sleep(time.Minute)
				expect("the undo", 1)
			})
		})
	}
}

// lateReview takes time over a scan and the note of what it found, as in a large fleet.
type lateReview struct{ kv.Store }

func (s lateReview) Scan(ctx context.Context, prefix, after string, visit func(kv.Entry) bool) (int64, error) {
	defer time.Sleep(100 * time.Millisecond)
	return s.Store.Scan(ctx, prefix, after, visit)
}

func (s lateReview) Commit(ctx context.Context, guards []kv.Guard, ops ...kv.Op) (bool, error) {
	if len(ops) == 1 && ops[0].Key == awaitedKey("p") {
		time.Sleep(time.Second)
	}
	return s.Store.Commit(ctx, guards, ops...)
}

func TestOnlyAFewNodesScanTheFleetDuringACanary(t *testing.T) {
	const size = 40
	for name, c := range map[string]struct {
		canary Canary
		budget string
	}{"by count": {Canary{Count: 10}, "1"}, "all, in turn": {Canary{}, "1"}, "all at once": {Canary{}, "100%"}} {
		t.Run(name, func(t *testing.T) {
			testenv.FakeTime(t, func(t *testing.T) {
				store := kv.NewLocal()
				nodes := startRecorded(t, lateReview{store}, size, 5*time.Second)
				applyGuarded(t, lateReview{store}, "1.0.0", "a", c.budget, &Guards{RequireTimeout: time.Minute, Canary: &c.canary})
				time.Sleep(size * 10 * time.Second)
				if status := statusNow(t, store); !status.Done {
					t.Fatalf("it waits for %q", status.WaitingFor)
				}
				scans := 0
				for _, node := range nodes {
					scans += node.take(func(e kv.Entry) bool { return e.Key == progressKey("p", "") && e.Revision != 0 })
				}
				if scans < 1 || scans > size/4 {
					t.Errorf("the nodes scanned the records %d times, want 1 to %d", scans, size/4)
				}
			})
		})
	}
}

func TestAtAShutGateANodeReadsNeitherTheOthersRecordsNorTheListOfHolders(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		nodes := startRecorded(t, store, 8, 10*time.Hour)
		applyGuarded(t, store, "1.0.0", "a", "3", nil)
		synctest.Wait()
		applyGuarded(t, store, "1.0.0", "b", "3", nil)
		if !statusNow(t, store).ConfigPending {
			t.Fatal("the gate is open")
		}
		for _, node := range nodes {
			node.take(func(kv.Entry) bool { return false })
		}
		time.Sleep(3 * resync)
		passes := 0
		for i, node := range nodes {
			passes += node.take(func(e kv.Entry) bool {
				own := e.Key == progressKey("p", fmt.Sprintf("n%03d", i))
				if e.Key == plainFormat.budgetKey("p") || !own && strings.HasPrefix(e.Key, "progress/") {
					t.Errorf("node %d read %s", i, e.Key)
				}
				return own
			})
		}
		if passes == 0 {
			t.Error("no node made a pass")
		}
	})
}

func TestAWaitingNodeQueuesOnce(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		startRecorded(t, store, 2, 10*time.Hour)
		applyGuarded(t, store, "1.0.0", "a", "1", nil)
		queue := func() []kv.Entry {
			time.Sleep(3 * resync)
			entries, _, err := store.List(t.Context(), plainFormat.queueKey("p", ""))
			testenv.Must(t, err)
			if len(entries) != 1 {
				t.Fatalf("the queue is %+v, want one node", entries)
			}
			return entries
		}
		if before, after := queue()[0], queue()[0]; before.Revision != after.Revision {
			t.Errorf("%s was written at revision %d, and again at %d", before.Key, before.Revision, after.Revision)
		}
	})
}

func TestOnlyTheNodeThatGaveAPlaceOutPollsUntilItIsUsed(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		store := kv.NewLocal()
		nodes := startRecorded(t, store, 8, time.Second)
		// This node is live and first in the queue, but never begins.
		lease, err := store.Grant(t.Context(), time.Hour)
		testenv.Must(t, err)
		_, err = store.Commit(t.Context(), nil, kv.Put(fleet.Absent("a").Key, fleet.Record{Name: "a"}, lease), kv.Put(plainFormat.queueKey("p", "a"), mark{}, lease))
		testenv.Must(t, err)
		applyGuarded(t, store, "1.0.0", "a", "1", nil)
		time.Sleep(2 * resync)
		polling := 0
		for _, node := range nodes {
			if node.take(func(e kv.Entry) bool { return e.Key == progressKey("p", "a") }) > 3 {
				polling++
			}
		}
		if polling > 1 {
			t.Errorf("%d nodes poll", polling)
		}
		testenv.Must(t, store.Revoke(t.Context(), lease))
		time.Sleep(resync + time.Minute)
		if status := statusNow(t, store); !status.Done {
			t.Errorf("once that node has left, it waits for %q", status.WaitingFor)
		}
	})
}

func TestTheCountOfPlacesIsNotTrustedOnceTheFirstReleaseHasWrittenTheList(t *testing.T) {
	store := kv.NewLocal()
	b := budget{entry: kv.Entry{Key: plainFormat.budgetKey("p")}, format: plainFormat, names: []string{"a"}}
	for want, ops := range [][]kv.Op{nil, b.put(), {kv.Put(b.entry.Key, []string{"a", "old"}, 0)}} {
		_, err := store.Commit(t.Context(), nil, ops...)
		testenv.Must(t, err)
		if got, err := countBudget(t.Context(), store, "p", plainFormat); err != nil || got.count != want {
			t.Errorf("it counts %d (%v), want %d", got.count, err, want)
		}
	}
}
