package cordon

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
)

// Withdraw removes whorl's cordons, place and conditions from a scheduler. It leaves the
// startup taint, which was never whorl's.
func Withdraw(ctx context.Context, provider Provider, log hclog.Logger) (err error) {
	scheduler, settings := provider.Scheduler()
	defer scheduler.Close()
	for range conflictTries {
		r := &round{actor: &actor{scheduler: scheduler, settings: settings, log: log}}
		if r.node, err = scheduler.Read(ctx); err != nil {
			// A refusal is no proof that nothing is left: the right may be gone only for now.
			if errors.Is(err, ErrNoNode) {
				return nil
			}
			return err
		}
		if err = r.write(ctx, Marks{Record: Record{Group: r.node.Group}, Starting: r.node.Starting}); err == nil {
			err = r.leave(ctx)
		}
		if !errors.Is(err, ErrConflict) {
			break
		}
	}
	if reporter, ok := scheduler.(Reporter); ok {
		err = both(err, reporter.Report(ctx, nil))
	}
	return err
}
