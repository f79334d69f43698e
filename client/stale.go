package client

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// apply reports whether the result says anything new.
func (m *FingerprintManager) apply(s *sourceState, o runResult) bool {
	first, previous := !s.answered, s.failure
	s.answered = true
	if o.err == nil {
		stop(s.expiry)
		same := !first && previous == "" && len(o.facts.changedSince(s.facts)) == 0 && slices.Equal(s.warnings, o.warnings) && slices.Equal(s.unknown, o.unknown)
		if same && m.merged.versions[s.Name] == s.facts {
			m.merged.versions[s.Name] = o.facts
		}
		s.facts, s.warnings, s.unknown = o.facts, o.warnings, o.unknown
		s.failure, s.failingSince, s.partial = "", time.Time{}, runResult{}
		return !same
	}

	if s.failingSince.IsZero() {
		s.failingSince = time.Now()
	}
	same := maps.Equal(s.partial.facts.all(), o.facts.all()) && slices.Equal(s.partial.warnings, o.warnings)
	s.failure, s.partial = cmp.Or(o.err.Error(), "it failed without a message"), o
	m.scheduleExpiry(s)
	return s.failure != previous || !same
}

func (m *FingerprintManager) scheduleExpiry(s *sourceState) {
	stop(s.expiry)
	if m.plan.StaleAfter == 0 || s.facts != nil && len(s.facts.all()) == 0 {
		return
	}
	s.expiry = m.after(time.Until(s.failingSince.Add(m.plan.StaleAfter)), func() {
		// The timer may have fired just as it was being stopped.
		if m.expire(s) {
			m.logChanges("stale_after", m.commit("stale_after"))
		}
	})
}

// expire withdraws the last good facts of a source that has failed for long enough.
func (m *FingerprintManager) expire(s *sourceState) bool {
	if s.failure == "" || m.plan.StaleAfter == 0 || time.Since(s.failingSince) < m.plan.StaleAfter {
		return false
	}
	if len(s.facts.all()) > 0 {
		m.log.Warn("withdrawing the facts of a failing fingerprinter", "name", s.Name, "stale_after", m.plan.StaleAfter)
	}
	s.facts, s.warnings = newFactSet(map[string]string{}), nil
	return true
}

// current returns the last good facts, under those that a failed run could still tell.
func (s *sourceState) current() *factSet {
	if len(s.partial.facts.all()) == 0 {
		return s.facts
	}
	facts := map[string]string{}
	maps.Copy(facts, s.facts.all())
	maps.Copy(facts, s.partial.facts.all())
	return newFactSet(facts)
}
