package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

type rig struct {
	*Loop[int]
	mu      sync.Mutex
	want    int
	changed chan struct{}
	fault   func(context.Context) error
	applied []int
}

func running(t *testing.T, test func(*testing.T, *rig)) {
	testenv.FakeTime(t, func(t *testing.T) {
		r := &rig{changed: make(chan struct{})}
		r.Loop = &Loop[int]{
			Want: func() (int, <-chan struct{}) { r.mu.Lock(); defer r.mu.Unlock(); return r.want, r.changed },
			Same: func(a, b int) bool { return a == b },
			Apply: func(ctx context.Context, want int) error {
				r.mu.Lock()
				r.applied = append(r.applied, want)
				fault := r.fault
				r.mu.Unlock()
				if fault != nil {
					return fault(ctx)
				}
				return nil
			},
			Damp: 5 * time.Second, Resync: time.Hour, Log: hclog.NewNullLogger(),
		}
		go r.Run(t.Context())
		r.pass(0)
		test(t, r)
	})
}

func (r *rig) set(want int, fault func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want, r.fault = want, fault
	close(r.changed)
	r.changed = make(chan struct{})
}

// pass returns what was applied since the last call.
func (r *rig) pass(d time.Duration) []int {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	applied := r.applied
	r.applied = nil
	return applied
}

func TestFlappingIsDampedAndTheLastValueArrives(t *testing.T) {
	running(t, func(t *testing.T, r *rig) {
		if r.set(1, nil); !slices.Equal(r.pass(0), []int{1}) {
			t.Error("the first change did not go out at once")
		}
		var applied []int
		for want := range 1000 {
			r.set(want+2, nil)
			applied = append(applied, r.pass(100*time.Millisecond)...)
		}
		applied = append(applied, r.pass(r.Damp)...)
		if len(applied) > 20+dampBurst+1 || len(applied) < 20 || applied[len(applied)-1] != 1001 {
			t.Errorf("100 s of flapping applied %v", applied)
		}
		r.pass(time.Minute)
		if r.set(1, nil); !slices.Equal(r.pass(0), []int{1}) {
			t.Error("a change after a quiet time did not go out at once")
		}
	})
}

func TestAnUnchangedStateIsOnlyCheckedNowAndThen(t *testing.T) {
	running(t, func(t *testing.T, r *rig) {
		r.set(0, nil)
		if early, later := r.pass(44*time.Minute), r.pass(16*time.Minute); len(early) != 0 || len(later) != 1 {
			t.Errorf("applied %v, then %v", early, later)
		}
	})
}

func TestReloadsDuringAShortOutageDoNotDelayRecovery(t *testing.T) {
	running(t, func(t *testing.T, r *rig) {
		r.set(1, func(context.Context) error { return errors.New("down") })
		for range 20 {
			r.Trigger()
			r.pass(50 * time.Millisecond)
		}
		r.set(1, nil)
		if r.pass(2 * time.Second); r.Status().Err != nil {
			t.Error("still failing 2 s after an outage of 1 s")
		}
	})
}

func TestADeadTargetQueuesNothing(t *testing.T) {
	running(t, func(t *testing.T, r *rig) {
		tries := 0
		for want := range 600 {
			r.set(want+1, func(context.Context) error { return errors.New("down") })
			tries += len(r.pass(time.Second))
		}
		if status := r.Status(); tries > 130 || status.Err == nil || time.Since(status.BehindSince) != 600*time.Second {
			t.Errorf("%d tries; status %+v", tries, status)
		}
		if idle := r.pass(10 * time.Minute); len(idle) > 30 || len(idle) < 20 {
			t.Errorf("%d tries in ten minutes with no change", len(idle))
		}
		r.set(1000, nil)
		if applied := r.pass(lastRetry); !slices.Equal(applied, []int{1000}) || r.Status().Err != nil || !r.Status().BehindSince.IsZero() {
			t.Errorf("applied %v; status %+v", applied, r.Status())
		}
	})
}

func TestRetryAfterTimeoutAndPoke(t *testing.T) {
	running(t, func(t *testing.T, r *rig) {
		r.set(1, func(context.Context) error { return RetryAfter{errors.New("429"), time.Minute} })
		if applied := r.pass(59 * time.Second); len(applied) != 1 {
			t.Errorf("applied %v before the time asked for", applied)
		}
		r.set(1, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		r.Trigger()
		if r.pass(defaultTimeout); !strings.Contains(r.Status().Err.Error(), "no answer within 15s") {
			t.Errorf("status %+v", r.Status())
		}
	})
}
