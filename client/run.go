package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/ratelimit"
)

// hangGrace lets a run that honours its deadline give its own, better, error.
const hangGrace = time.Second

// sourceState is what the manager knows of one source. The manager's lock guards it.
type sourceState struct {
	Source

	facts        *factSet // the last good ones; nil if there never were any
	warnings     []string
	unknown      []string
	partial      runResult // what the last run could tell, though it failed
	answered     bool      // a run has ended since the source was added
	failure      string
	failingSince time.Time
	expiry       *time.Timer

	run         *run
	again       string     // the trigger of a run to start when this one returns
	pending     bool       // a reload is waiting for an answer
	logWarnings bool       // log the warnings of that answer even if they are old
	staged      *runResult // an answer held back until the batch is committed

	waiting      bool          // it is in the queue
	took         time.Duration // the last run
	limiter      ratelimit.Limiter
	delayed      bool
	delayEnd     *time.Timer
	recheckAfter time.Duration
	recheck      *time.Timer
}

type run struct {
	trigger   string
	began     time.Time
	cancel    context.CancelFunc
	endTurn   func()
	discarded bool
	hung      error // set once it is past its deadline
}

// abandon discards the run and the timers of the previous plan.
func (s *sourceState) abandon() {
	s.Fingerprinter, s.pending, s.again, s.delayed = nil, false, "", false
	stop(s.delayEnd, s.recheck)
	if s.run != nil {
		s.run.discarded = true
		// A quick source is not cancelled. Otherwise reloads in a row could keep it
		// from ever caching what it finds, such as that a CNI plugin hangs.
		if s.Slow {
			s.run.cancel()
		}
	}
}

// forget drops all that a removed or disabled source found.
func (s *sourceState) forget() {
	s.stopTimers()
	*s = sourceState{Source: s.Source, run: s.run}
}

func (s *sourceState) stopTimers() { stop(s.expiry, s.delayEnd, s.recheck) }

// request starts a run, or has one follow the run or the delay under way.
func (m *FingerprintManager) request(s *sourceState, trigger string) {
	switch {
	case s.Fingerprinter == nil || m.ctx.Err() != nil:
	case s.run == nil && !s.delayed && !m.mustWait(s):
		m.start(s, trigger)
	default:
		s.again = cmp.Or(s.again, trigger)
		if s.run != nil && s.run.hung != nil && s.pending {
			m.deliver(s, trigger, runResult{err: s.run.hung})
		}
	}
}

func (m *FingerprintManager) start(s *sourceState, trigger string) {
	source, last, timeout := s.Source, s.facts, cmp.Or(s.Timeout, defaultTimeout)
	late := fmt.Errorf("no answer within %s", timeout)
	ctx, cancel := context.WithTimeoutCause(m.ctx, timeout, late)
	r := &run{trigger: trigger, began: time.Now(), cancel: cancel, endTurn: m.takeTurn(s)}
	s.run = r

	watchdog := m.after(timeout+hangGrace, func() {
		if s.run == r {
			r.hung, r.discarded = fmt.Errorf("%w; it is not run again until it returns", late), true
			m.deliver(s, trigger, runResult{err: r.hung})
		}
	})
	m.running.Go(func() {
		o := runResult{err: errors.New("its goroutine exited without an answer")}
		defer func() {
			if cause := recover(); cause != nil {
				o = runResult{err: fmt.Errorf("panic: %v", cause)}
				m.log.Error("fingerprinter panicked", "name", source.Name, "stack", string(debug.Stack()))
			}
			watchdog.Stop()
			cancel()
			m.finish(s, r, o)
		}()
		growStack()
		ctx, told := ctx, &changed.Facts{}
		if _, ok := source.Fingerprinter.(changed.User); ok {
			ctx, told = changed.WithFacts(ctx)
		}
		result, err := source.Fingerprinter.Fingerprint(ctx)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			err = late
		}
		o = newRunResult(result, err, last, *told)
	})
}

// growStack gives a new goroutine the stack that a run needs while there are few frames to move.
// Growing step by step, deep in a run, takes a twentieth of a reload.
//
//go:noinline
func growStack() {
	var frame [10 << 10]byte
	runtime.KeepAlive(&frame)
}

func (m *FingerprintManager) finish(s *sourceState, r *run, o runResult) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.run = nil
	r.endTurn()
	if !r.discarded && m.ctx.Err() == nil {
		m.deliver(s, r.trigger, o)
		m.recheck(s, o)
		s.took = time.Since(r.began)
		m.rateLimit(s)
	}
	m.resume(s)
}

func (m *FingerprintManager) deliver(s *sourceState, trigger string, o runResult) {
	if s.Fingerprinter == nil || m.ctx.Err() != nil {
		return
	}
	s.pending = false
	switch {
	case m.batch != nil && (!s.Slow || !slices.Contains(m.visible, s)):
		s.staged = &o
	case m.apply(s, o) || s.logWarnings && m.reportsReload(s):
		m.logChanges(trigger, m.commit(trigger))
	default:
		s.logWarnings = false
	}
	m.checkProgress()
}

// reportsReload says whether a source's unchanged result of a reload needs a commit: to log its
// problems again, or for a judge, which may be waiting for it. A judge with work to do has a status.
func (m *FingerprintManager) reportsReload(s *sourceState) bool {
	statuses := m.store.Node().Fingerprinters
	return len(statuses) != len(m.visible) || len(statuses[s.Name].Warnings) > 0 || s.failure != ""
}
