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

// Query looks at a machine on behalf of several fingerprinters.
type Query struct {
	root string
	look func(context.Context) (Report, error)

	mu      sync.Mutex
	current *flight
}

// flight is one look, and the callers that wait for it.
type flight struct {
	began   time.Time
	waiters int // guarded by Query.mu; at 0 the flight is being cancelled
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
	return &Query{root: root, look: m.look}
}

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

// Run returns a fresh report, or an error if it could not tell. Calls made at
// the same moment share one.
func (q *Query) Run(ctx context.Context) (Report, error) {
	asked := time.Now()
	for ctx.Err() == nil {
		f, joined := q.join(asked)
		select {
		case <-f.done:
			if joined {
				return f.report, f.err
			}
		case <-ctx.Done():
			if joined {
				q.leave(f)
			}
		}
	}
	return Report{}, fmt.Errorf("no answer from the NVIDIA driver: %w", context.Cause(ctx))
}

// join returns the flight in progress, or a new one. One that the caller cannot
// join must end first, or a stuck driver would collect children without limit.
func (q *Query) join(asked time.Time) (f *flight, joined bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f = q.current; f == nil {
		ctx, cancel := context.WithCancel(context.Background())
		f = &flight{began: time.Now(), cancel: cancel, done: make(chan struct{})}
		q.current = f
		go q.fly(ctx, f)
	} else if f.waiters == 0 || asked.Sub(f.began) > shareWindow {
		return f, false
	}
	f.waiters++
	return f, true
}

// leave makes the last caller end the flight, so that no child outlives it.
func (q *Query) leave(f *flight) {
	q.mu.Lock()
	f.waiters--
	last := f.waiters == 0
	q.mu.Unlock()
	if last {
		f.cancel()
		<-f.done
	}
}

func (q *Query) fly(ctx context.Context, f *flight) {
	defer func() {
		// The agent recovers a fingerprinter's own goroutine, not this one.
		if cause := recover(); cause != nil {
			f.err = fmt.Errorf("panic: %v", cause)
		}
		f.cancel()
		q.mu.Lock()
		q.current = nil
		q.mu.Unlock()
		close(f.done)
	}()
	f.report, f.err = q.look(ctx)
}
