package cni

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/retry"
)

// schedule says when a job runs next.
type schedule struct {
	due     time.Time // zero is never
	running bool
	backoff retry.Backoff // after a failure
}

// begin reports whether the job is to start now.
func (s *schedule) begin() bool {
	if s.running || s.due.IsZero() || time.Now().Before(s.due) {
		return false
	}
	s.running, s.due = true, time.Time{}
	return true
}

// dueIn never puts a job off.
func (s *schedule) dueIn(wait time.Duration) {
	if at := time.Now().Add(wait); s.due.IsZero() || at.Before(s.due) {
		s.due = at
	}
}

// wait is 0 for a running job, whose end wakes the source.
func (s *schedule) wait() time.Duration {
	if s.running || s.due.IsZero() {
		return 0
	}
	return max(time.Until(s.due), time.Millisecond)
}

// jobs are the goroutines that one stop ends.
type jobs struct {
	sync.WaitGroup
	ctx  context.Context
	stop context.CancelFunc
}

func waitAtMost(ctx context.Context, group *sync.WaitGroup, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	go func() {
		group.Wait()
		cancel()
	}()
	<-ctx.Done()
}

// soonest returns the shortest wait that is not 0, or 0.
func soonest(waits ...time.Duration) time.Duration {
	if waits = slices.DeleteFunc(waits, func(d time.Duration) bool { return d == 0 }); len(waits) == 0 {
		return 0
	}
	return slices.Min(waits)
}
