package gpu

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/ratelimit"
)

const (
	// queryTimeout is the deadline of a run, so that a run that waits gets the query's error.
	queryTimeout = 30 * time.Second
	// closeWait lets a cancelled query kill its child.
	closeWait = 400 * time.Millisecond

	// Under lasting churn, queries are spaced as the agent spaces a slow source's runs.
	pauseFactor  = 5
	burstQueries = 8
	minPause     = 25 * time.Millisecond
	maxPause     = 10 * time.Second
)

// answer is how a query ended. With an error, only what the kernel shows is current.
type answer struct {
	report nvidia.Report
	err    error
}

func (a answer) equal(b answer) bool {
	return reflect.DeepEqual(a.report, b.report) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
}

// driver asks NVIDIA's driver in the background, one query at a time.
type driver struct {
	changed chan<- struct{} // signalled for a new answer that no run is waiting for
	limiter ratelimit.Limiter

	mu      sync.Mutex
	query   *nvidia.Query
	last    answer
	wanted  bool               // a query must start
	cancel  context.CancelFunc // ends the query or the pause under way
	stopped chan struct{}      // closed when serve returns; nil while it does not run
	waiter  chan struct{}      // closed at the next answer
	closed  bool
}

func (d *driver) use(query *nvidia.Query) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.query = query
}

func (d *driver) latest() answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last
}

// presume sets the answer that holds until the first query ends.
func (d *driver) presume(cards nvidia.Report) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = answer{cards, errors.New("the NVIDIA driver has not answered yet")}
}

// request has a query start after this call. Calls collapse.
func (d *driver) request() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.start()
}

func (d *driver) start() {
	if d.wanted = true; d.stopped == nil {
		d.stopped = make(chan struct{})
		go d.serve()
	}
}

// await replaces any query under way with a new one, and returns its answer. If urgent is
// signalled first, it returns the last answer, and the query goes on.
func (d *driver) await(ctx context.Context, urgent <-chan struct{}) answer {
	answered := make(chan struct{})
	d.mu.Lock()
	d.waiter = answered
	d.interrupt()
	d.start()
	d.mu.Unlock()

	select {
	case <-answered:
	case <-urgent:
	case <-ctx.Done():
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waiter != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		d.last.err = errors.New("no answer from the NVIDIA driver: it still holds an earlier query")
	}
	d.waiter = nil
	return d.last
}

func (d *driver) interrupt() {
	if d.cancel != nil {
		d.cancel()
	}
}

func (d *driver) serve() {
	for ctx, query := d.next(); query != nil; ctx, query = d.next() {
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, queryTimeout)
		report, err := query.Run(limited)
		cancel()
		d.store(ctx, answer{report, err})

		cost := max(pauseFactor*time.Since(began), minPause)
		select {
		case <-ctx.Done():
		case <-time.After(min(d.limiter.Delay(cost, burstQueries), maxPause)):
		}
	}
}

// next returns no query if none is wanted, and serve must then return.
func (d *driver) next() (ctx context.Context, query *nvidia.Query) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.interrupt()
	if !d.wanted || d.closed {
		close(d.stopped)
		d.stopped = nil
		return nil, nil
	}
	d.wanted = false
	ctx, d.cancel = context.WithCancel(context.Background())
	return ctx, d.query
}

func (d *driver) store(ctx context.Context, a answer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	// The last good facts stay after an error, so the cards must keep their numbers, also
	// when one has left the kernel's lists.
	if a.err != nil && hasAll(d.last.report.GPUs, a.report.GPUs) {
		a.report.GPUs = d.last.report.GPUs
	}
	if d.waiter != nil {
		close(d.waiter)
		d.waiter = nil
	} else if !a.equal(d.last) {
		signal(d.changed)
	}
	d.last = a
}

func hasAll(gpus, wanted []nvidia.GPU) bool {
	return !slices.ContainsFunc(wanted, func(w nvidia.GPU) bool {
		return !slices.ContainsFunc(gpus, func(gpu nvidia.GPU) bool { return gpu.PCI == w.PCI })
	})
}

func (d *driver) close() {
	d.mu.Lock()
	d.closed = true
	d.interrupt()
	stopped := d.stopped
	d.mu.Unlock()
	if stopped != nil {
		select {
		case <-stopped:
		case <-time.After(closeWait):
		}
	}
}
