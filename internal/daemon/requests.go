package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/systemd"
)

// killWait is allowed on top of stop_timeout, for a SIGKILL to take effect.
const killWait = 5 * time.Second

var errStopped = errors.New("it was told to stop meanwhile")

// untilStop returns a context that a stop request ends.
func (d *daemon) untilStop(ctx context.Context) (context.Context, context.CancelFunc) {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	return either(ctx, d.starts)
}

func within(ctx context.Context, limit time.Duration, goal string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("not %s within %s", goal, limit))
}

func (d *daemon) autostart(ctx context.Context) {
	showWait := func(why string) { d.update(func() { d.waiting = why }) }
	defer showWait("")
	if d.awaitUnblocked(ctx, showWait, true) != nil {
		return
	}
	showWait("")
	err := retry.Do(ctx, retry.Backoff{First: time.Second, Max: time.Minute}, func() error {
		err := d.backend.start(ctx)
		if err != nil && !errors.Is(err, systemd.ErrUnreachable) {
			return retry.Permanent(err)
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		d.log.Error("autostart failed", "error", err.Error())
	}
}

func (d *daemon) ensure(ctx context.Context, progress func(string)) error {
	ctx, cancel := d.untilStop(ctx)
	defer cancel()
	if err := d.awaitKnown(ctx); err != nil {
		return err
	}
	if d.observation().State != Running {
		if err := d.awaitUnblocked(ctx, progress, false); err != nil {
			return err
		}
		progress("starting")
	}
	ctx, cancel = within(ctx, d.settings.StartTimeout, "ready")
	defer cancel()
	before := d.current()
	if err := d.backend.start(ctx); err != nil {
		return err
	}
	// An earlier check of the same process may be out of date.
	if before.State == Failed || before.State == Running && d.probe(ctx) != nil && ctx.Err() == nil {
		d.update(func() {
			if d.observed.State == Running && d.observed.Invocation == before.Invocation {
				d.beginCheck()
			}
		})
	}
	return d.awaitReady(ctx, progress, "")
}

func (d *daemon) restart(ctx context.Context, progress func(string)) error {
	ctx, cancel := d.untilStop(ctx)
	defer cancel()
	if err := d.awaitUnblocked(ctx, progress, false); err != nil {
		return err
	}
	old, limit := d.observation().Invocation, d.settings.StartTimeout
	if old != "" {
		limit += d.settings.StopTimeout
	}
	ctx, cancel = within(ctx, limit, "ready")
	defer cancel()
	progress("restarting")
	if err := d.backend.restart(ctx); err != nil {
		return err
	}
	return d.awaitReady(ctx, progress, old)
}

func (d *daemon) stop(ctx context.Context, progress func(string)) error {
	d.update(func() {
		d.endStarts(errStopped)
		d.starts, d.endStarts = context.WithCancelCause(d.lifetime)
	})
	progress("stopping")
	if err := await(ctx, d.cleanedUp); err != nil {
		return err
	}
	ctx, cancel := within(ctx, d.settings.StopTimeout+killWait, "stopped")
	defer cancel()
	return d.backend.stop(ctx)
}

func (d *daemon) awaitKnown(ctx context.Context) error {
	for {
		d.s.mu.Lock()
		known, changed := d.known, d.s.changed.Wait()
		d.s.mu.Unlock()
		if known {
			return nil
		}
		if err := await(ctx, changed); err != nil {
			return err
		}
	}
}

// awaitReady waits for a process other than the old invocation.
func (d *daemon) awaitReady(ctx context.Context, progress func(string), old string) error {
	for {
		d.s.mu.Lock()
		status, observed, changed := d.status, d.observed, d.s.changed.Wait()
		d.s.mu.Unlock()
		switch {
		case observed.completed:
			return retry.Do(ctx, retry.Backoff{First: 25 * time.Millisecond, Max: time.Second}, func() error { return d.probe(ctx) })
		case observed.stopping, old != "" && status.Invocation == old:
		case status.State == Running:
			return nil
		case status.State != Starting:
			return errors.New(cmp.Or(status.Reason, "it stopped before it was ready"))
		}
		progress(status.Reason)
		if err := await(ctx, changed); err != nil && status.Reason != "" {
			return fmt.Errorf("%w (%s)", err, status.Reason)
		} else if err != nil {
			return err
		}
	}
}

// awaitUnblocked returns when nothing blocks a start. Without
// waitOnFailure, it returns an error if a daemon in "after" has failed.
func (d *daemon) awaitUnblocked(ctx context.Context, progress func(string), waitOnFailure bool) error {
	if err := errors.Join(d.awaitKnown(ctx), await(ctx, d.cleanedUp)); err != nil {
		return context.Cause(ctx)
	}
	for {
		node, newNode := d.s.store.Watch()
		d.s.mu.Lock()
		why, failed := d.blocker()
		changed := d.s.changed.Wait()
		d.s.mu.Unlock()
		// Their first answer would otherwise look like a change to the new process.
		if source := firstUnanswered(node, d.settings.OnChange.Facts); why == "" && source != "" {
			why = fmt.Sprintf("waiting for fingerprinter %q to answer", source)
		}
		switch {
		case why == "":
			return context.Cause(ctx)
		case failed && !waitOnFailure:
			return errors.New(why)
		}
		progress(why)
		select {
		case <-changed:
		case <-newNode:
		case <-ctx.Done():
			return fmt.Errorf("%w (%s)", context.Cause(ctx), why)
		}
	}
}

// blocker needs the lock.
func (d *daemon) blocker() (why string, failed bool) {
	if name := d.settings.Name; name == d.s.gated && !d.s.admitted[name] {
		return "waiting for this node's IMEX slot and files", false
	}
	if d.observed.State == Running {
		return "", false
	}
	for _, name := range d.settings.After {
		earlier := d.s.daemons[name]
		if earlier == nil || earlier.status.State == Running || earlier.observed.completed {
			continue
		}
		switch status := earlier.status; {
		case status.State == Failed || status.State == Missing:
			return fmt.Sprintf("it comes after %q, which is %s: %s", name, status.State, status.Reason), true
		case status.State == Stopped && !earlier.settings.Autostart:
			return fmt.Sprintf("waiting for %q, which is stopped; \"whorl daemon ensure %s\" starts it", name, name), false
		default:
			return fmt.Sprintf("waiting for %q to be running", name), false
		}
	}
	return "", false
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
