package imexpeers

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/retry"
)

// signalSpacing is the five seconds in which the daemon drops a second SIGUSR1, and
// one more in case it was slow to take the first.
const signalSpacing = 6 * time.Second

// pendingNotice is what the daemon has yet to be told.
type pendingNotice struct {
	daemon          string
	status          daemon.Status
	signal, restart time.Time
}

func (c *Controller) pendingNotice() (pendingNotice, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.settings == nil || !c.current || c.writing {
		return pendingNotice{}, c.notifier.Wait()
	}
	status, _ := c.daemons.Status(c.settings.Daemon)
	return pendingNotice{c.settings.Daemon, status, c.state.SignalPending, c.state.RestartPending}, c.notifier.Wait()
}

func (c *Controller) notify(ctx context.Context, d pendingNotice) error {
	if d.status.Started.IsZero() {
		return nil // there is no process, and its next start reads the files
	}
	switch {
	case d.restart.After(d.status.Started):
		c.log.Info("restarting the daemon, which reads its slot and the nodes file only once", "daemon", d.daemon)
		if err := c.daemons.Restart(ctx, d.daemon, nil); err != nil {
			return fmt.Errorf("cannot restart daemon %q: %w", d.daemon, err)
		}
	case !d.signal.After(d.status.Started):
	case d.status.State != daemon.Running: // the signal would kill it
		return nil
	default:
		return c.signal(ctx)
	}
	c.clearNotice(d)
	return nil
}

func (c *Controller) signal(ctx context.Context) error {
	c.mu.Lock()
	cooldown := min(time.Until(c.state.LastSignal.Add(signalSpacing)), signalSpacing)
	c.mu.Unlock()
	if !retry.Sleep(ctx, cooldown) {
		return ctx.Err()
	}
	// One signal serves every change made meanwhile, unless the process has been replaced.
	d, _ := c.pendingNotice()
	if d.status.State != daemon.Running || !d.signal.After(d.status.Started) || d.restart.After(d.status.Started) {
		return nil
	}
	c.mu.Lock()
	c.state.LastSignal = time.Now()
	c.save()
	c.mu.Unlock()

	err := c.daemons.Signal(ctx, d.daemon, syscall.SIGUSR1)
	c.mu.Lock()
	c.state.LastSignal = time.Now() // the save above may have been slow
	c.mu.Unlock()
	if err != nil {
		return fmt.Errorf("cannot send SIGUSR1 to daemon %q: %w", d.daemon, err)
	}
	c.log.Info("sent SIGUSR1", "daemon", d.daemon)
	c.clearNotice(d)
	return nil
}

// clearNotice clears a pending notice, unless the files have changed again.
func (c *Controller) clearNotice(d pendingNotice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.signal.IsZero() && d.restart.IsZero() {
		return
	}
	if c.state.SignalPending.Equal(d.signal) {
		c.state.SignalPending = time.Time{}
	}
	if c.state.RestartPending.Equal(d.restart) {
		c.state.RestartPending = time.Time{}
	}
	c.save()
}
