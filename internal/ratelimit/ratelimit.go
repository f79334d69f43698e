// Package ratelimit lets a short burst of work through at once, and slows a lasting one.
package ratelimit

import "time"

// Limiter is a leaky bucket. The zero value is empty.
type Limiter struct {
	emptyAt time.Time
}

// Delay records one run, and returns how long to wait before the next. The first
// burst runs in a row are not delayed, and later ones by cost each.
func (p *Limiter) Delay(cost time.Duration, burst int) time.Duration {
	now := time.Now()
	if p.emptyAt.Before(now) {
		p.emptyAt = now
	}
	p.emptyAt = p.emptyAt.Add(cost)
	// The delay is capped at this run's cost, so a fast run is not delayed by an earlier slow one.
	full := now.Add(time.Duration(burst) * cost)
	delay := min(p.emptyAt.Sub(full), cost)
	if delay <= 0 {
		return 0
	}
	p.emptyAt = full.Add(delay)
	return delay
}
