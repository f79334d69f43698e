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

// debt is what the daemon has yet to be told.
type debt struct {
	daemon          string
	status          daemon.Status
	signal, restart time.Time
}

func (k *Controller) owedDebt() (debt, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.settings == nil || !k.current {
		return debt{}, k.moved.Wait()
	}
	status, _ := k.daemons.Status(k.settings.Daemon)
	return debt{k.settings.Daemon, status, k.state.SignalOwed, k.state.RestartOwed}, k.moved.Wait()
}

func (k *Controller) nudge(ctx context.Context, d debt) error {
	if d.status.Started.IsZero() {
		return nil // there is no process, and its next start reads the files
	}
	switch {
	case d.restart.After(d.status.Started):
		k.log.Info("restarting the daemon, which reads its slot and the nodes file only once", "daemon", d.daemon)
		if err := k.daemons.Restart(ctx, d.daemon, nil); err != nil {
			return fmt.Errorf("cannot restart daemon %q: %w", d.daemon, err)
		}
	case !d.signal.After(d.status.Started):
	case d.status.State != daemon.Running: // the signal would kill it
		return nil
	default:
		return k.signal(ctx)
	}
	k.settle(d)
	return nil
}

func (k *Controller) signal(ctx context.Context) error {
	k.mu.Lock()
	deafFor := min(time.Until(k.state.LastSignal.Add(signalSpacing)), signalSpacing)
	k.mu.Unlock()
	if !retry.Sleep(ctx, deafFor) {
		return ctx.Err()
	}
	// One signal serves every change made meanwhile, unless the process is another by now.
	d, _ := k.owedDebt()
	if d.status.State != daemon.Running || !d.signal.After(d.status.Started) || d.restart.After(d.status.Started) {
		return nil
	}
	k.mu.Lock()
	k.state.LastSignal = time.Now()
	k.save()
	k.mu.Unlock()

	err := k.daemons.Signal(ctx, d.daemon, syscall.SIGUSR1)
	k.mu.Lock()
	k.state.LastSignal = time.Now() // the save above may have been slow
	k.mu.Unlock()
	if err != nil {
		return fmt.Errorf("cannot send SIGUSR1 to daemon %q: %w", d.daemon, err)
	}
	k.log.Info("sent SIGUSR1", "daemon", d.daemon)
	k.settle(d)
	return nil
}

// settle clears a debt, unless the files have changed again.
func (k *Controller) settle(d debt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if d.signal.IsZero() && d.restart.IsZero() {
		return
	}
	if k.state.SignalOwed.Equal(d.signal) {
		k.state.SignalOwed = time.Time{}
	}
	if k.state.RestartOwed.Equal(d.restart) {
		k.state.RestartOwed = time.Time{}
	}
	k.save()
}
