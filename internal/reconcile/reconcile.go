// Package reconcile is the one loop behind everything that acts on facts.
//
// These always hold:
//
//   - A loop holds the newest wanted state, never a queue, so a dead target builds
//     no backlog and delays nothing else.
//   - The first change goes out at once, a flapping one is damped, and the last
//     value always arrives.
//   - A failure is retried with backoff, and a success is checked again now and
//     then, in case the target was wiped.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/ratelimit"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
	// dampBurst covers a start, and a change that comes in a few steps.
	dampBurst      = 5
	maxRetryAfter  = 5 * time.Minute
	defaultTimeout = 15 * time.Second
	// hangGrace lets an Apply that honours its deadline give its own error.
	hangGrace = time.Second
)

// Loop drives a target toward a wanted state T.
type Loop[T any] struct {
	// Want returns the newest wanted state, and a channel that closes when there
	// may be a newer one.
	Want func() (T, <-chan struct{})
	// Same reports whether applying b after a would be pointless.
	Same func(a, b T) bool
	// Apply compares want with what the target holds, and writes the difference.
	Apply func(ctx context.Context, want T) error

	// Damp is the time between writes while the wanted state flaps.
	Damp time.Duration
	// Resync is the time between checks while nothing changes; 0 is never.
	Resync time.Duration
	// MaxPause, if set, caps Resync and the backoff, for a target that must be renewed in time.
	MaxPause time.Duration
	// Timeout bounds one Apply. The default is 15 s.
	Timeout time.Duration
	// Log names the target.
	Log hclog.Logger
	// Changed, if set, is called after each Apply, once Status reflects it.
	Changed func()

	mu        sync.Mutex
	status    Status
	triggered Notifier
}

// Status is how a loop is doing.
type Status struct {
	Err         error // of the last Apply
	LastSuccess time.Time
	// BehindSince is when the target was first known to need a write or a check
	// that has not succeeded yet. It is zero while the target is current.
	BehindSince time.Time
}

// RetryAfter is an error of a target that said when to come back.
type RetryAfter struct {
	Err  error
	Wait time.Duration
}

func (r RetryAfter) Error() string { return r.Err.Error() }
func (r RetryAfter) Unwrap() error { return r.Err }

// Status is safe to call while the loop runs.
func (l *Loop[T]) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// Trigger has the loop check its target now, even in the middle of a backoff.
func (l *Loop[T]) Trigger() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.triggered.Broadcast()
}

// Run reconciles until ctx ends. It undoes nothing then.
func (l *Loop[T]) Run(ctx context.Context) {
	backoff := retry.Backoff{First: firstRetry, Max: lastRetry}
	var limiter ratelimit.Limiter
	var notBefore time.Time
	for ctx.Err() == nil {
		l.mu.Lock()
		triggered := l.triggered.Wait()
		l.mu.Unlock()
		want, _ := l.Want()
		l.fallBehind()
		err := l.apply(ctx, want)
		if ctx.Err() != nil {
			return
		}
		l.record(err)

		pause := l.Resync - rand.N(l.Resync/4+1)
		if err == nil {
			backoff.Reset()
		} else {
			// A change still gets its try, since the fault may concern one key only,
			// but no sooner than a flapping one would, or than the target asked.
			asked, _ := errors.AsType[RetryAfter](err)
			asked.Wait = min(asked.Wait, maxRetryAfter)
			// Changes and reloads add tries, which must not turn a short outage into a long wait.
			pause = max(min(backoff.Next(), firstRetry+time.Since(l.Status().BehindSince)), asked.Wait)
			notBefore = time.Now().Add(max(min(pause, l.Damp), asked.Wait))
		}
		if l.MaxPause > 0 {
			pause = min(pause, l.MaxPause)
		}
		if l.awaitChange(ctx, want, pause, triggered) {
			l.fallBehind()
			select {
			case <-time.After(time.Until(notBefore)):
			case <-triggered:
			case <-ctx.Done():
			}
			notBefore = time.Now().Add(limiter.Delay(l.Damp, dampBurst))
		}
	}
}

func (l *Loop[T]) apply(ctx context.Context, want T) error {
	timeout := cmp.Or(l.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// No context ends a call on a dead mount. The loop waits for it, and says so.
	reported := make(chan struct{})
	watchdog := time.AfterFunc(timeout+hangGrace, func() {
		defer close(reported)
		l.record(fmt.Errorf("no answer within %s; if it reads or writes a file, check the mount that it is on", timeout))
	})
	err := l.Apply(ctx, want)
	if !watchdog.Stop() {
		<-reported
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %s: %w", timeout, err)
	}
	return err
}

// awaitChange returns false if it is time for a check instead.
func (l *Loop[T]) awaitChange(ctx context.Context, applied T, pause time.Duration, triggered <-chan struct{}) bool {
	var resync <-chan time.Time
	if pause > 0 {
		resync = time.After(pause)
	}
	for {
		want, changed := l.Want()
		if !l.Same(applied, want) {
			return true
		}
		select {
		case <-changed:
			continue
		case <-triggered:
		case <-resync:
		case <-ctx.Done():
		}
		return false
	}
}

func (l *Loop[T]) fallBehind() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.BehindSince.IsZero() {
		l.status.BehindSince = time.Now()
	}
}

func (l *Loop[T]) record(err error) {
	l.mu.Lock()
	last := l.status.Err
	if l.status.Err = err; err == nil {
		l.status = Status{LastSuccess: time.Now().UTC()}
	}
	l.mu.Unlock()
	if l.Changed != nil {
		l.Changed()
	}

	switch {
	case err != nil && (last == nil || last.Error() != err.Error()):
		l.Log.Warn("failing; will keep trying", "error", err.Error())
	case err == nil && last != nil:
		l.Log.Info("recovered")
	}
}
