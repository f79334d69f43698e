package client

import (
	"runtime"
	"sync"
	"time"
)

// maxTurn keeps programs that hang from holding up the queue for all of their timeouts.
const maxTurn = 5 * time.Second

// maxTurns is how many queued sources run at once. Most programs wait more than they
// compute, so it is well over the number of cores.
func maxTurns() int { return max(32, 2*runtime.NumCPU()) }

// mustWait puts a source in the queue if it needs a turn and none is free.
func (m *FingerprintManager) mustWait(s *sourceState) bool {
	if !s.Queued || m.turns < maxTurns() {
		return false
	}
	if !s.waiting {
		s.waiting, m.queue = true, append(m.queue, s)
	}
	return true
}

// takeTurn returns the function that ends the turn. Call that under the manager's lock.
func (m *FingerprintManager) takeTurn(s *sourceState) (end func()) {
	if !s.Queued {
		return func() {}
	}
	m.turns++
	var limit *time.Timer
	end = sync.OnceFunc(func() {
		limit.Stop()
		for m.turns--; m.turns < maxTurns() && len(m.queue) > 0; {
			next := m.queue[0]
			m.queue, next.waiting = m.queue[1:], false
			m.resume(next)
		}
	})
	limit = m.after(maxTurn, end)
	return end
}
