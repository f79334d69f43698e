package kv

import (
	"context"
	"time"

	"github.com/whorl-agent/whorl/internal/retry"
)

// Mirror follows a prefix until ctx ends, through compactions and reconnects.
// While the store is unreachable, update is not called, and lost is called with the cause.
func Mirror(ctx context.Context, store Store, prefix string, update func([]Entry), lost func(error)) {
	backoff := retry.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		began := time.Now()
		err := store.Follow(ctx, prefix, update)
		if ctx.Err() != nil {
			return
		}
		lost(err)
		if time.Since(began) > time.Minute {
			backoff.Reset()
		}
		retry.Sleep(ctx, backoff.Next())
	}
}
