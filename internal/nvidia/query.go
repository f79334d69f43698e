package nvidia

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
)

// shareWindow is how much older than a request its answer may be. It need only
// cover goroutines that were started together.
const shareWindow = 50 * time.Millisecond

// Query reads a machine on behalf of several fingerprinters.
type Query struct {
	root    string
	read    func(context.Context) (Report, error)
	details bool

	mu      sync.Mutex
	current *call
}

// call is one read of the machine, which several callers may wait for.
type call struct {
	began   time.Time
	waiters int // guarded by Query.mu; at 0 the call is being cancelled
	cancel  context.CancelFunc
	done    chan struct{}
	report  Report
	err     error
}

// NewQuery returns a Query of the machine under root. nvmlHelper is the argv of
// a program that calls [RunHelper]; without one, only nvidia-smi is asked.
func NewQuery(root string, nvmlHelper []string) *Query {
	m := machine{root: root, helperTimeout: helperTimeout}
	if HasNVML {
		m.helper = nvmlHelper
	}
	q := &Query{root: root}
	q.read = func(ctx context.Context) (Report, error) {
		m.details = q.details
		return m.read(ctx)
	}
	return q
}

// WantDetails adds [Details] to every report. Call it before the first run.
func (q *Query) WantDetails() { q.details = true }

// Shared returns a function that gives the sources of one config the same Query.
func Shared(nvmlHelper []string) func(root string) *Query {
	var q *Query
	return func(root string) *Query {
		if q == nil {
			q = NewQuery(root, nvmlHelper)
		}
		return q
	}
}

// Hints say when to ask again. The driver sends no uevents of its own, but makes
// these files as it changes.
func (q *Query) Hints() fingerprint.Hints {
	hints := fingerprint.Hints{Subsystems: []string{"pci"}}
	for _, name := range []string{"nvidiactl", "nvidia-caps", "nvidia-caps-imex-channels"} {
		hints.Paths = append(hints.Paths, filepath.Join(q.root, "dev", name))
	}
	return hints
}

// Run returns a fresh report. Calls made at the same moment share one. If it could not
// tell, it returns an error and [Query.Cards].
func (q *Query) Run(ctx context.Context) (Report, error) {
	report, err := q.await(ctx)
	if err == nil {
		return report, nil
	}
	return q.Cards(), err
}

// Cards reports only the cards' addresses, NUMA nodes and number, and the kernel module's
// version. It starts no child, and returns also while the driver hangs.
func (q *Query) Cards() Report {
	if k, err := readKernel(q.root); err == nil && (len(k.cards) > 0 || k.driverLoaded) {
		return k.report()
	}
	return Report{}
}

// await returns a little before ctx's deadline, after which the agent would discard
// the result, even if the driver holds a child that cannot be killed.
func (q *Query) await(ctx context.Context) (Report, error) {
	asked := time.Now()
	var giveUp <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		left := deadline.Sub(asked)
		margin := min(left/5, time.Second)
		giveUp = time.After(left - margin/2)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, left-margin, fmt.Errorf("timed out after %s", left.Round(100*time.Millisecond)))
		defer cancel()
	}
	for ctx.Err() == nil {
		c, joined := q.join(asked)
		select {
		case <-c.done:
			if joined {
				return c.report, c.err
			}
		case <-ctx.Done():
			if joined {
				q.leave(c, giveUp)
			}
		}
	}
	return Report{}, fmt.Errorf("no answer from the NVIDIA driver: %w", context.Cause(ctx))
}

// join returns the call in progress, or a new one. One that the caller cannot
// join must end first, or a stuck driver would collect children without limit.
func (q *Query) join(asked time.Time) (c *call, joined bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c = q.current; c == nil {
		ctx, cancel := context.WithCancel(context.Background())
		c = &call{began: time.Now(), cancel: cancel, done: make(chan struct{})}
		q.current = c
		go q.execute(ctx, c)
	} else if c.waiters == 0 || asked.Sub(c.began) > shareWindow {
		return c, false
	}
	c.waiters++
	return c, true
}

// leave cancels the call when its last waiter leaves, so that no child outlives it.
func (q *Query) leave(c *call, giveUp <-chan time.Time) {
	q.mu.Lock()
	c.waiters--
	last := c.waiters == 0
	q.mu.Unlock()
	if last {
		c.cancel()
		select {
		case <-c.done:
		case <-giveUp:
		}
	}
}

func (q *Query) execute(ctx context.Context, c *call) {
	defer func() {
		// The agent recovers a fingerprinter's own goroutine, not this one.
		if cause := recover(); cause != nil {
			c.err = fmt.Errorf("panic: %v", cause)
		}
		c.cancel()
		q.mu.Lock()
		q.current = nil
		q.mu.Unlock()
		close(c.done)
	}()
	c.report, c.err = q.read(ctx)
}
