package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	sddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/systemd"
)

// reconnectGrace outlasts a daemon-reexec or a restart of the bus. For that long
// a unit keeps its state, and requests wait.
const reconnectGrace = 5 * time.Second

// unit is the backend for a systemd unit.
type unit struct {
	name   string
	log    hclog.Logger
	report func(observation)
	redial chan struct{}
	bus    atomic.Pointer[systemd.Bus]

	reading sync.Mutex // keeps reports in order, and guards the rest
	last    observation
	effect  jobEffect // of whorl's last start job, while the unit has stayed stopped
}

func newUnit(name string, log hclog.Logger, report func(observation)) *unit {
	return &unit{name: name, log: log, report: report, redial: make(chan struct{}, 1)}
}

// follow keeps a connection, and reports every change until ctx ends.
func (u *unit) follow(ctx context.Context) {
	backoff := retry.Backoff{First: 50 * time.Millisecond, Max: 30 * time.Second}
	var lost time.Time
	for ctx.Err() == nil {
		b, err := systemd.Connect(ctx, "/", u.name)
		if err == nil {
			u.bus.Store(b)
			for err == nil {
				if _, err = u.refresh(b.Alive, b); err == nil {
					backoff.Reset()
					err = await(b.Alive, b.Changed)
					lost = time.Now()
				}
			}
			b.Disconnect()
			u.log.Debug("connection to systemd ended", "error", err)
		}
		if time.Since(lost) > reconnectGrace {
			u.reading.Lock()
			u.last = observation{Status: Status{State: Missing, Reason: err.Error()}}
			u.report(u.last)
			u.reading.Unlock()
		}
		select {
		case <-time.After(backoff.Next()):
		case <-u.redial:
		case <-ctx.Done():
		}
	}
}

func (u *unit) release() {}

// refresh reads the unit and reports it.
func (u *unit) refresh(ctx context.Context, b *systemd.Bus) (observation, error) {
	ctx, cancel := within(ctx, systemd.CallTimeout, "answered by systemd")
	defer cancel()
	u.reading.Lock()
	defer u.reading.Unlock()
	values, err := b.GetAllPropertiesContext(ctx, u.name)
	if err != nil {
		return observation{}, fmt.Errorf("cannot read %s: %w", u.name, err)
	}
	if id := property[string](values, "Id"); id != b.ID {
		b.Disconnect() // it has become an alias, and must be watched under its new name
	}
	observed := readUnit(u.name, values, u.effect)
	if observed.Invocation == u.last.Invocation {
		observed.Started = u.last.Started // each conversion of the clock differs a little
	}
	if u.last = observed; observed.State != Stopped {
		u.effect = noEffect
	}
	u.report(observed)
	return observed, nil
}

// withBus runs do on a live connection, and again if that is lost meanwhile.
func (u *unit) withBus(ctx context.Context, do func(context.Context, *systemd.Bus) error) error {
	giveUp := time.Now().Add(reconnectGrace)
	err := retry.Do(ctx, retry.Backoff{First: 20 * time.Millisecond, Max: 500 * time.Millisecond}, func() error {
		if b := u.bus.Load(); b != nil && b.Alive.Err() == nil {
			bound, cancel := either(ctx, b.Alive)
			defer cancel()
			if err := do(bound, b); err == nil {
				return nil
			} else if !b.Lost(err) {
				return retry.Permanent(withAdvice(err))
			}
			giveUp = time.Now().Add(reconnectGrace)
		}
		if trySend(u.redial); time.Now().After(giveUp) {
			return retry.Permanent(fmt.Errorf("%w on the system bus; where there is none, use command instead of unit", systemd.ErrUnreachable))
		}
		return systemd.ErrUnreachable
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w (systemd had not finished with %s)", context.Cause(ctx), u.name)
	}
	return err
}

func withAdvice(err error) error {
	if refusal, ok := errors.AsType[dbus.Error](err); ok &&
		(strings.HasSuffix(refusal.Name, ".AccessDenied") || strings.HasSuffix(refusal.Name, ".InteractiveAuthorizationRequired")) {
		return fmt.Errorf("%w; run the agent as root, or grant it org.freedesktop.systemd1.manage-units", err)
	}
	return err
}

func (u *unit) start(ctx context.Context) error {
	return u.withBus(ctx, func(ctx context.Context, b *systemd.Bus) error {
		observed, err := u.refresh(ctx, b)
		if err != nil || observed.State == Running {
			return err
		}
		if observed.autoRestarting { // a start job would wait out RestartSec=
			return u.startJob(ctx, b, "restart", b.RestartUnitContext)
		}
		return u.startJob(ctx, b, "start", b.StartUnitContext)
	})
}

func (u *unit) restart(ctx context.Context) error {
	var old *observation
	return u.withBus(ctx, func(ctx context.Context, b *systemd.Bus) error {
		observed, err := u.refresh(ctx, b)
		switch {
		case err != nil:
			return err
		case old == nil:
			old = &observed
		case observed.Invocation != old.Invocation: // the job outlived a lost connection
			return u.startJob(ctx, b, "start", b.StartUnitContext)
		}
		return u.startJob(ctx, b, "restart", b.RestartUnitContext)
	})
}

// startJob clears the start limit, which counts requested starts too and would
// turn a sixth quick restart into a stop.
func (u *unit) startJob(ctx context.Context, b *systemd.Bus, kind string, queue queueJob) error {
	_ = b.ResetFailedUnitContext(ctx, u.name) // fails for a unit that is not loaded
	return u.job(ctx, b, kind, queue)
}

func (u *unit) stop(ctx context.Context) error {
	return u.withBus(ctx, func(ctx context.Context, b *systemd.Bus) error { return u.job(ctx, b, "stop", b.StopUnitContext) })
}

func (u *unit) reload(ctx context.Context, invocation string) error {
	return u.toProcess(ctx, invocation, func(ctx context.Context, b *systemd.Bus) error { return u.job(ctx, b, "reload", b.ReloadUnitContext) })
}

func (u *unit) signal(ctx context.Context, invocation string, sig syscall.Signal) error {
	ctx, cancel := within(ctx, systemd.CallTimeout, "signalled")
	defer cancel()
	return u.toProcess(ctx, invocation, func(ctx context.Context, b *systemd.Bus) error {
		return b.KillUnitWithTarget(ctx, u.name, sddbus.Main, int32(sig))
	})
}

// toProcess runs do only if the process is still the one that was found ready.
func (u *unit) toProcess(ctx context.Context, invocation string, do func(context.Context, *systemd.Bus) error) error {
	return u.withBus(ctx, func(ctx context.Context, b *systemd.Bus) error {
		observed, err := u.refresh(ctx, b)
		if err != nil {
			return err
		}
		if observed.State != Running || observed.Invocation != invocation {
			return errOtherProcess
		}
		return do(ctx, b)
	})
}

// trySend sends on a channel with a buffer of one, unless it is full.
func trySend(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
