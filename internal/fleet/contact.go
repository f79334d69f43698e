package fleet

import (
	"context"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// unwrittenPrefix has no keys, so a watch on it costs no events.
const unwrittenPrefix = "unwritten/"

// checkAfterReconnect has the record checked whenever etcd is back. An etcd that was restored
// from a snapshot may have an old record on a lease that still renews, so a renewal shows
// nothing. But a restore always ends a watch, and at once, however long the lease is.
func (m *Member) checkAfterReconnect(ctx context.Context) {
	lost := false
	kv.Mirror(ctx, m.kv, unwrittenPrefix, func([]kv.Entry) {
		if lost {
			m.loop.Trigger()
		}
		lost = false
	}, func(error) { lost = true })
}

// contact tracks etcd's answers to the renewals.
type contact struct {
	// maxSilence is over the time between two renewals, and under the two thirds of a TTL
	// that a node must be cut off for to lose its lease. It is 0 in a fleet of one.
	maxSilence time.Duration
	lastAnswer time.Time
	outageEnd  time.Time
}

func (c contact) lastOutage(now time.Time) time.Time {
	if c.maxSilence > 0 && now.Sub(c.lastAnswer) > c.maxSilence {
		return now
	}
	return c.outageEnd
}

// LastOutage is when this node had last been cut off from etcd for so long that other nodes,
// cut off with it, may have lost their leases. It is now while that lasts, and zero for never.
func (m *Member) LastOutage() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.contact.lastOutage(time.Now())
}

func (m *Member) noteAnswer() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.contact.outageEnd, m.contact.lastAnswer = m.contact.lastOutage(now), now
}
