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

// firstBreath is how long a process with no ready check must last, so that one
// that dies of a bad argument is never called running.
const firstBreath = 200 * time.Millisecond

// backend is a unit or a child. A method returns when its work is done and its
// outcome has been reported.
type backend interface {
	start(ctx context.Context) error
	restart(ctx context.Context) error
	stop(ctx context.Context) error
	reload(ctx context.Context, invocation string) error
	signal(ctx context.Context, invocation string, sig syscall.Signal) error
	// release lets go for good.
	release()
}

// sighting is what a backend reports. Its Running says nothing of the ready check.
type sighting struct {
	Status
	completed bool // a oneshot unit has run, and succeeded
	resting   bool // systemd will start it again after a pause
	ending    bool // how it ends is not known yet
}

var errOtherProcess = errors.New("its process has just ended or been replaced")

// daemon lives as long as its block is unchanged.
type daemon struct {
	s        *Supervisor
	settings setting.Daemon
	log      hclog.Logger
	backend  backend
	cleared  <-chan struct{} // its predecessors are gone
	life     context.Context
	end      context.CancelCauseFunc
	tasks    sync.WaitGroup
	gone     chan struct{}
	reactor  *reactor // nil without on_change

	// The supervisor's lock guards the rest.
	status    Status
	known     bool // status is more than a guess
	seen      sighting
	readiness Status // State and Reason while seen is Running
	endCheck  context.CancelFunc
	waiting   string          // why autostart has not started it yet
	starts    context.Context // a stop ends it
	endStarts context.CancelCauseFunc
}

// launch needs the supervisor's lock.
func (s *Supervisor) launch(settings setting.Daemon) *daemon {
	d := &daemon{s: s, settings: settings, log: s.log.With("name", settings.Name), cleared: s.cleared, gone: make(chan struct{}), endCheck: func() {}}
	d.life, d.end = context.WithCancelCause(context.Background())
	d.starts, d.endStarts = context.WithCancelCause(d.life)
	if settings.Unit != "" {
		u := newUnit(settings.Unit, d.log, d.report)
		d.backend, d.seen.Status = u, Status{State: Starting, Reason: "not read yet"}
		d.tasks.Go(func() { u.follow(d.life) })
	} else {
		d.backend = &child{settings: settings, log: d.log, ledger: s.ledger, life: d.life, report: d.report}
		d.seen.State, d.known = Stopped, true
	}
	d.status = d.seen.Status
	if len(settings.OnChange.Facts) > 0 {
		d.reactor = newReactor(d)
		d.tasks.Go(d.reactor.run)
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

func (d *daemon) sighting() sighting {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	return d.seen
}

// update runs change under the lock, and works out the status again.
func (d *daemon) update(change func()) {
	d.s.update(func() bool {
		if d.life.Err() != nil {
			return false
		}
		was, wasKnown := d.status, d.known
		change()
		d.status = d.seen.Status
		if d.seen.State == Running {
			d.status.State, d.status.Reason = d.readiness.State, d.readiness.Reason
		} else if d.seen.State == Stopped && d.waiting != "" {
			d.status.Reason = d.waiting
		}
		if d.status == was && d.known == wasKnown {
			return false
		}
		if d.known && (d.status.State != was.State || !wasKnown) {
			d.logState()
		}
		if d.reactor != nil {
			d.reactor.loop.Trigger()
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

func (d *daemon) report(seen sighting) {
	d.update(func() {
		was := d.seen
		d.seen = seen
		switch {
		case seen.State != Running:
			d.endCheck()
			d.known = true
		case was.State != Running || was.Invocation != seen.Invocation:
			d.beginCheck()
		}
	})
}

// beginCheck needs the lock. It probes the current process until that passes.
func (d *daemon) beginCheck() {
	d.endCheck()
	ctx, cancel := context.WithCancel(d.life)
	d.endCheck, d.readiness = cancel, Status{State: Starting}
	started := d.seen.Started
	d.tasks.Go(func() {
		if ready := d.settings.Ready; ready.Command == nil && ready.Socket+ready.TCP+ready.HTTP == "" {
			retry.Sleep(ctx, firstBreath-time.Since(started))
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
