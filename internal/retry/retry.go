// Package retry is the one backoff that all of whorl uses.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Backoff doubles from First to Max.
type Backoff struct {
	First, Max time.Duration
	last       time.Duration
}

// Next returns the next wait, up to a quarter short so that a fleet spreads out.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Max)
	return b.last - rand.N(b.last/4+1)
}

// Reset starts again from First.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that makes [Do] give up.
func Permanent(err error) error { return permanent{err} }

// Do calls attempt until it succeeds, fails for good or ctx ends, and returns its
// last error. An attempt that the end of ctx cut short does not hide the one before.
func Do(ctx context.Context, b Backoff, attempt func() error) error {
	var last error
	for {
		err := attempt()
		if final, isFinal := errors.AsType[permanent](err); isFinal {
			return final.error
		}
		if err == nil || last == nil || ctx.Err() == nil {
			last = err
		}
		if err == nil || !Sleep(ctx, b.Next()) {
			return last
		}
	}
}
