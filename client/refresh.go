package client

import (
	"time"

	"github.com/whorl-agent/whorl/internal/files"
)

// exhaustedRetry repeats a run that lacked descriptors or memory, since no event
// says when they are back.
const exhaustedRetry = 2 * time.Second

// Under lasting churn a source is delayed between runs, for long enough that it takes
// at most a fifth of a core. The first few runs of a burst are not delayed, since one
// save of a file is several events.
const (
	delayFactor  = 5
	minDelay     = 25 * time.Millisecond
	maxDelay     = time.Second
	maxSlowDelay = 10 * time.Second
	burstRuns    = 8
)

// Refresh has one source run again soon, and returns at once. Calls collapse, but
// a run always starts after the last one. An unknown name is ignored.
func (m *FingerprintManager) Refresh(name, trigger string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.sources[name]; s != nil {
		m.request(s, trigger)
	}
}

// rateLimit holds back the next run of a source that has had many.
func (m *FingerprintManager) rateLimit(s *sourceState) {
	// A quick source that took long was waiting, not working, and must stay prompt.
	limit := maxDelay
	if s.Slow {
		limit = maxSlowDelay
	}
	pause := min(s.limiter.Delay(max(delayFactor*s.took, minDelay), burstRuns), limit)
	if pause == 0 {
		return
	}
	s.delayed = true
	s.delayEnd = m.after(pause, func() {
		s.delayed = false
		m.resume(s)
	})
}

// resume starts the run that was asked for meanwhile.
func (m *FingerprintManager) resume(s *sourceState) {
	if trigger := s.again; trigger != "" {
		s.again = ""
		m.request(s, trigger)
	}
}

// recheck honours [fingerprint.Result.RecheckAfter].
func (m *FingerprintManager) recheck(s *sourceState, o runResult) {
	stop(s.recheck)
	// A failed run could not say when, so one that had a schedule keeps it.
	if o.err == nil {
		s.recheckAfter = o.recheckAfter
	} else if s.recheckAfter > 0 {
		s.recheckAfter = max(s.recheckAfter, maxDelay)
	}
	wait := s.recheckAfter
	if files.Exhausted(o.err) {
		wait = exhaustedRetry
	}
	if wait > 0 && !m.plan.ReloadOnly {
		s.recheck = m.after(wait, func() { m.request(s, "recheck") })
	}
}

// after calls f under the manager's lock.
func (m *FingerprintManager) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.ctx.Err() == nil {
			f()
		}
	})
}

func stop(timers ...*time.Timer) {
	for _, timer := range timers {
		if timer != nil {
			timer.Stop()
		}
	}
}
