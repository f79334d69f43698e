package web

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/whorl-agent/whorl/internal/overview"
)

const (
	// The least pause between reads. A scheduler's API is shared with all its work, so it is asked less.
	agentPause     = time.Second
	schedulerPause = 5 * time.Second
	// pauseFactor keeps a large fleet's source busy for at most a fifth of the time.
	pauseFactor = 4
	// nodeTimeout is how long a source may take over its next node.
	nodeTimeout = 30 * time.Second
	// grace is how late the next read may be before the last one is no longer shown.
	grace = 10 * time.Second
	// maxWait is how long a request waits for the next read.
	maxWait = 5 * time.Second
)

// reader reads the fleet again and again, but only while requests come.
type reader struct {
	source  overview.Source
	wanted  chan struct{}
	current atomic.Pointer[readResult]
}

type readResult struct {
	fleet    *snapshot
	expires  time.Time
	replaced chan struct{}
}

func newReader(source overview.Source) *reader {
	r := &reader{source: source, wanted: make(chan struct{}, 1)}
	r.current.Store(&readResult{replaced: make(chan struct{})})
	return r
}

func (r *reader) run(ctx context.Context) {
	least := schedulerPause
	if r.source.Describe().Kind == "whorl" {
		least = agentPause
	}
	for {
		began := time.Now()
		fleet := r.read(ctx)
		fleet.read = time.Now()
		took, pause := fleet.read.Sub(began), least
		if fleet.err == nil {
			pause = max(least, pauseFactor*took)
		}
		// Round drops the monotonic clock, which stands still while a laptop sleeps.
		expires := fleet.read.Add(pause + 2*took + grace).Round(0)
		close(r.current.Swap(&readResult{fleet, expires, make(chan struct{})}).replaced)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wanted:
		}
	}
}

func (r *reader) read(ctx context.Context) *snapshot {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(nodeTimeout, func() { cancel(errors.New("no answer within " + nodeTimeout.String())) })
	defer timer.Stop()

	fleet := newSnapshot()
	for node, err := range r.source.Nodes(ctx) {
		if err != nil {
			return &snapshot{err: cmp.Or(context.Cause(ctx), err)}
		}
		fleet.add(node)
		timer.Reset(nodeTimeout)
	}
	fleet.finish()
	return fleet
}

// latest waits a while for a read that is later than a time. It returns nil if there is no recent one.
func (r *reader) latest(ctx context.Context, after time.Time) *snapshot {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for {
		select {
		case r.wanted <- struct{}{}:
		default:
		}
		result := r.current.Load()
		recent := time.Now().Before(result.expires)
		switch {
		case recent && (!result.fleet.read.Equal(after) || ctx.Err() != nil):
			return result.fleet
		case ctx.Err() != nil:
			return nil
		}
		select {
		case <-ctx.Done():
		case <-result.replaced:
		}
	}
}
