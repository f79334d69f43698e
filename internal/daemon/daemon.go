package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/probe"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/setting"
)

// minUptime is how long a process with no ready check must last, so that one
// that dies of a bad argument is never called running.
const minUptime = 200 * time.Millisecond

// backend is a unit or a child. A method returns when its work is done and its
// result has been reported.
type backend interface {
	start(ctx context.Context) error
	restart(ctx context.Context) error
	stop(ctx context.Context) error
	reload(ctx context.Context, invocation string) error
	signal(ctx context.Context, invocation string, sig syscall.Signal) error
	// release ends the backend: a child is stopped, and a unit is left as it is.
	release()
}

// observation is what a backend reports. Its Running state does not mean that the ready check passed.
type observation struct {
	Status
	completed      bool // a oneshot unit has run, and succeeded
	autoRestarting bool // systemd will start it again after a pause
	stopping       bool // how it ends is not known yet
}

var errOtherProcess = errors.New("its process has just ended or been replaced")

// daemon lives as long as its block is unchanged.
type daemon struct {
	s             *Supervisor
	settings      setting.Daemon
	log           hclog.Logger
	backend       backend
	cleanedUp     <-chan struct{} // its predecessors are gone
	lifetime      context.Context
	end           context.CancelCauseFunc
	tasks         sync.WaitGroup
	gone          chan struct{}
	changeWatcher *changeWatcher // nil without on_change

	// The supervisor's lock guards the rest.
	status    Status
	known     bool // the status has been read at least once
	observed  observation
	readiness Status // State and Reason while observed is Running
	endCheck  context.CancelFunc
	waiting   string          // why autostart has not started it yet
	starts    context.Context // a stop ends it
	endStarts context.CancelCauseFunc
}

// launch needs the supervisor's lock.
func (s *Supervisor) launch(settings setting.Daemon) *daemon {
	d := &daemon{s: s, settings: settings, log: s.log.With("name", settings.Name), cleanedUp: s.cleanedUp, gone: make(chan struct{}), endCheck: func() {}}
	d.lifetime, d.end = context.WithCancelCause(context.Background())
	d.starts, d.endStarts = context.WithCancelCause(d.lifetime)
	if settings.Unit != "" {
		u := newUnit(settings.Unit, d.log, d.report)
		d.backend, d.observed.Status = u, Status{State: Starting, Reason: "not read yet"}
		d.tasks.Go(func() { u.follow(d.lifetime) })
	} else {
		d.backend = &child{settings: settings, log: d.log, saved: s.saved, lifetime: d.lifetime, report: d.report}
		d.observed.State, d.known = Stopped, true
	}
	d.status = d.observed.Status
	if len(settings.OnChange.Facts) > 0 {
		d.changeWatcher = newChangeWatcher(d)
		d.tasks.Go(d.changeWatcher.run)
	}
	if starts := d.starts; settings.Autostart {
		d.tasks.Go(func() { d.autostart(starts) })
	}
	return d
}

func (d *daemon) current() Status {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	return d.status
}

func (d *daemon) observation() observation {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	return d.observed
}

// update runs change under the lock, and works out the status again.
func (d *daemon) update(change func()) {
	d.s.update(func() bool {
		if d.lifetime.Err() != nil {
			return false
		}
		was, wasKnown := d.status, d.known
		change()
		d.status = d.observed.Status
		if d.observed.State == Running {
			d.status.State, d.status.Reason = d.readiness.State, d.readiness.Reason
		} else if d.observed.State == Stopped && d.waiting != "" {
			d.status.Reason = d.waiting
		}
		if d.status == was && d.known == wasKnown {
			return false
		}
		if d.known && (d.status.State != was.State || !wasKnown) {
			d.logState()
		}
		if d.changeWatcher != nil {
			d.changeWatcher.loop.Trigger()
		}
		return true
	})
}

func (d *daemon) logState() {
	level := hclog.Info
	if d.status.State == Failed || d.status.State == Missing {
		level = hclog.Warn
	}
	if d.status.Reason == "" {
		d.log.Log(level, d.status.State)
	} else {
		d.log.Log(level, d.status.State, "reason", d.status.Reason)
	}
}

func (d *daemon) report(observed observation) {
	d.update(func() {
		was := d.observed
		d.observed = observed
		switch {
		case observed.State != Running:
			d.endCheck()
			d.known = true
		case was.State != Running || was.Invocation != observed.Invocation:
			d.beginCheck()
		}
	})
}

// beginCheck needs the lock. It probes the current process until that passes.
func (d *daemon) beginCheck() {
	d.endCheck()
	ctx, cancel := context.WithCancel(d.lifetime)
	d.endCheck, d.readiness = cancel, Status{State: Starting}
	started := d.observed.Started
	d.tasks.Go(func() {
		if ready := d.settings.Ready; ready.Command == nil && ready.Socket+ready.TCP+ready.HTTP == "" {
			retry.Sleep(ctx, minUptime-time.Since(started))
		}
		late := time.Now().Add(d.settings.StartTimeout)
		backoff := retry.Backoff{First: 25 * time.Millisecond, Max: 500 * time.Millisecond}
		for ctx.Err() == nil {
			readiness, err := Status{State: Running}, d.probe(ctx)
			if err != nil && time.Now().Before(late) {
				readiness = Status{State: Starting, Reason: "not ready yet: " + err.Error()}
			} else if err != nil {
				readiness = Status{State: Failed, Reason: fmt.Sprintf("not ready within %s: %s", d.settings.StartTimeout, err)}
				backoff.Max = 10 * time.Second
			}
			d.update(func() {
				if ctx.Err() == nil {
					d.readiness, d.known = readiness, true
				}
			})
			if err == nil {
				return
			}
			retry.Sleep(ctx, backoff.Next())
		}
	})
}

func (d *daemon) probe(ctx context.Context) error { return probe.Probe(d.settings.Ready).Check(ctx) }
