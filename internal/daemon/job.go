package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/godbus/dbus/v5"

	"github.com/whorl-agent/whorl/internal/systemd"
)

type queueJob func(ctx context.Context, unit, mode string, result chan<- string) (int, error)

// jobEffect is what a job that ended as "done" did. systemd does not keep this for an inactive unit.
type jobEffect int

const (
	noEffect jobEffect = iota
	ran
	skipped // for a condition that is not met
)

// job queues a job and waits for its result.
func (u *unit) job(ctx context.Context, b *systemd.Bus, kind string, queue queueJob) error {
	result, effect, err := runJob(ctx, b, u.name, queue)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if result != "done" || kind == "stop" {
		effect = noEffect
	}
	u.reading.Lock()
	u.effect = effect
	u.reading.Unlock()
	observed, readErr := u.refresh(ctx, b)
	switch {
	case result == "done":
		return readErr
	case observed.State == Missing, observed.State == Failed && (result == "failed" || err != nil):
		return errors.New(observed.Reason)
	case err != nil:
		return fmt.Errorf("cannot %s %s: %w", kind, u.name, err)
	case result == "dependency":
		return fmt.Errorf("a unit that %s needs failed; see \"systemctl list-dependencies %[1]s\"", u.name)
	default:
		return fmt.Errorf("the %s job of %s ended as %q; see \"journalctl -u %[2]s\"", kind, u.name, result)
	}
}

// runJob learns of a skip from the unit's signals, which come before the job's result.
func runJob(ctx context.Context, b *systemd.Bus, unit string, queue queueJob) (result string, effect jobEffect, err error) {
	signals := make(chan *dbus.Signal, 64)
	b.Signals.Signal(signals)
	defer b.Signals.RemoveSignal(signals)
	results := make(chan string, 1) // the library sends while it holds a lock
	if _, err := queue(ctx, unit, "replace", results); err != nil {
		return "", noEffect, err
	}
	for effect = ran; result == "" || len(signals) > 0; {
		select {
		case result = <-results:
		case signal, open := <-signals:
			if !open {
				b.Disconnect()
				return "", noEffect, dbus.ErrClosed
			}
			if values := changesIn(b, signal); isSkipped(values) {
				effect = skipped
			} else if property[bool](values, "ConditionResult") {
				effect = ran
			}
		case <-ctx.Done():
			return "", noEffect, context.Cause(ctx)
		}
	}
	return result, effect, nil
}

// changesIn is empty unless the signal is the unit's PropertiesChanged.
func changesIn(b *systemd.Bus, signal *dbus.Signal) properties {
	values := properties{}
	if signal.Path == b.Path() && len(signal.Body) > 1 {
		changed, _ := signal.Body[1].(map[string]dbus.Variant)
		for name, variant := range changed {
			values[name] = variant.Value()
		}
	}
	return values
}
