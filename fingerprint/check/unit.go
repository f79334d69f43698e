package check

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/systemd"
)

// firstRedial is soon, since systemd is back within moments of a daemon-reexec.
const firstRedial = 100 * time.Millisecond

// unitConnection is kept between runs, so that systemd can announce the unit's changes.
type unitConnection struct {
	bus     *systemd.Bus
	cancel  context.CancelFunc
	backoff retry.Backoff
}

func (u *unitConnection) close() {
	if u.cancel != nil {
		u.cancel()
	}
	u.bus, u.cancel = nil, nil
}

func (c *check) checkUnit(ctx context.Context) verdict {
	u := &c.systemd
	v, err := c.askSystemd(ctx)
	if err == nil {
		u.backoff.Reset()
		return v
	}
	u.close()
	u.backoff.First, u.backoff.Max = firstRedial, c.interval
	if ctx.Err() != nil {
		err = fmt.Errorf("systemd: %w", context.Cause(ctx))
	}
	return verdict{reason: err.Error(), recheckAfter: u.backoff.Next()}
}

func (c *check) askSystemd(ctx context.Context) (verdict, error) {
	if bus := c.systemd.bus; bus == nil || bus.Alive.Err() != nil {
		if err := c.connect(ctx); err != nil {
			return verdict{}, err
		}
	}
	bus := c.systemd.bus
	values, err := bus.GetUnitPropertiesContext(ctx, c.unit)
	if err != nil {
		return verdict{}, fmt.Errorf("cannot read %s: %w", c.unit, err)
	}
	text := func(name string) string {
		value, _ := values[name].(string)
		return value
	}
	if text("Id") != bus.ID {
		bus.Disconnect() // it has become an alias, and must be watched under its new name
	}
	switch state := text("ActiveState"); {
	case state == "active", state == "reloading", state == "refreshing":
		return pass(), nil
	case text("LoadState") == "not-found":
		return fail("%s does not exist", c.unit), nil
	case text("LoadState") == "masked":
		return fail("%s is masked", c.unit), nil
	case state == "failed":
		return fail(`%s has failed; see "journalctl -u %[1]s"`, c.unit), nil
	default:
		return fail("%s is %s", c.unit, cmp.Or(state, "not active")), nil
	}
}

// connect makes a connection that outlives the run, and wakes the check at each of its
// signals and at its end.
func (c *check) connect(ctx context.Context) error {
	u, root, unit := &c.systemd, c.root, c.unit
	u.close()
	life, cancel := context.WithCancel(context.Background())
	u.cancel = cancel
	bus, err := files.Guarded(ctx, &c.guard, unit, func() (*systemd.Bus, error) { return systemd.Connect(life, root, unit) })
	if err != nil {
		return err
	}
	u.bus = bus
	go func() {
		for bus.Alive.Err() == nil {
			select {
			case <-bus.Changed:
			case <-bus.Alive.Done():
			}
			if life.Err() == nil {
				signal(c.wake)
			}
		}
	}()
	return nil
}
