// Package pace lets a short burst of work through at once, and slows a lasting one.
package pace

import "time"

// Pacer is a leaky bucket. The zero value is empty.
type Pacer struct {
	emptyAt time.Time
}

// Charge books one piece of work, and returns how long to rest before the next.
// The first burst pieces in a row rest not at all, and later ones for cost each.
func (p *Pacer) Charge(cost time.Duration, burst int) time.Duration {
	now := time.Now()
	if p.emptyAt.Before(now) {
		p.emptyAt = now
	}
	p.emptyAt = p.emptyAt.Add(cost)
	// Cheap work must not pay for dear work before it, so the rest is never over cost.
	full := now.Add(time.Duration(burst) * cost)
	rest := min(p.emptyAt.Sub(full), cost)
	if rest <= 0 {
		return 0
	}
	p.emptyAt = full.Add(rest)
	return rest
}
