package reconcile

import (
	"context"
	"sync"

	"github.com/whorl-agent/whorl/internal/ratelimit"
	"github.com/whorl-agent/whorl/internal/retry"
)

// watchBurst is how many changes at the target in a row are followed at once.
const watchBurst = 10

// TriggerOn runs watch until ctx ends, and triggers the loop when that calls changed. It limits
// the triggers, so that a fight with another controller costs a bounded number of writes.
func (l *Loop[T]) TriggerOn(ctx context.Context, watch func(ctx context.Context, changed func())) {
	changes := make(chan struct{}, 1)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		watch(ctx, func() {
			select {
			case changes <- struct{}{}:
			default:
			}
		})
	})
	for limiter := new(ratelimit.Limiter); ; retry.Sleep(ctx, limiter.Delay(l.Damp, watchBurst)) {
		select {
		case <-changes:
			l.Trigger()
		case <-ctx.Done():
			return
		}
	}
}
