// Package daemon runs systemd units and child processes, and tells them when facts change.
//
// These always hold:
//
//   - "Running" means that the ready check passed for this very process. A restart
//     is never satisfied by the process before it.
//   - Nothing is started without autostart or a request. Units outlive the agent.
//     Children do not, and what a killed agent left of one is ended before any starts.
//   - A reload touches only the daemons whose blocks changed.
//   - on_change acts once for a burst, and only on a ready process that is older
//     than the change. A restart of whorl triggers no action, and loses none.
//   - While nothing happens, nothing is polled.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// The states of a daemon.
const (
	Running  = "running"
	Starting = "starting"
	Stopped  = "stopped"
	Failed   = "failed"
	Missing  = "missing"
)

// ErrClosed ends a request because the agent is stopping.
var ErrClosed = errors.New("the agent is stopping")

var errReplaced = errors.New("its block was changed")

// Status is how a daemon is doing.
type Status struct {
	State, Reason string
	// Invocation differs for every start, and is empty while there is no process.
	// A unit's is the same across the agent's restarts.
	Invocation string
	// Started is at or before the process's exec.
	Started time.Time
	// Unread means that State is a guess, until the unit has been read and checked.
	Unread bool
}

// Supervisor runs the configured daemons.
type Supervisor struct {
	store  *client.Store
	log    hclog.Logger
	notify func()
	saved  *savedState

	mu        sync.Mutex // also guards the fields of each daemon that say so
	daemons   map[string]*daemon
	changed   reconcile.Notifier
	gated     string
	admitted  map[string]bool
	cleanedUp chan struct{} // closes when every child of an earlier config or agent is gone
	closed    bool
}

// New does no I/O. It calls changed, with no lock held, when a state changes.
func New(store *client.Store, log hclog.Logger, changed func()) *Supervisor {
	s := &Supervisor{
		store: store, log: log.Named("daemon"), notify: changed,
		admitted: map[string]bool{}, cleanedUp: make(chan struct{}),
	}
	close(s.cleanedUp)
	return s
}

// Open reads the state, and must come before Configure.
func (s *Supervisor) Open(stateDir string) error {
	saved, err := loadSavedState(stateDir, s.log)
	if err != nil {
		return err
	}
	leftovers := saved.groups()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saved = saved
	s.queueCleanup(func() {
		for name, group := range leftovers {
			if group.Alive() {
				s.log.Warn("killing what an earlier agent left running", "name", name, "process_group", group.ID)
				group.End(context.Background(), time.Now())
			}
			saved.setGroup(name, nil)
		}
	})
	return nil
}

// Configure applies a config without waiting for anything. A child whose block
// changed or went away is stopped, and a unit is left as it is.
func (s *Supervisor) Configure(cfg *setting.All) {
	s.update(func() bool {
		if s.closed {
			return false
		}
		s.gated = ""
		if cfg.IMEX != nil {
			s.gated = cfg.IMEX.Daemon
		}
		old := s.daemons
		s.daemons = map[string]*daemon{}
		for _, settings := range cfg.Daemons {
			if d := old[settings.Name]; d != nil && reflect.DeepEqual(d.settings, settings) {
				s.daemons[settings.Name] = d
				delete(old, settings.Name)
			}
		}
		s.stopDaemons(old, errReplaced)
		s.queueCleanup(func() { s.saved.prune(cfg.Daemons) })
		for _, settings := range cfg.Daemons {
			if s.daemons[settings.Name] == nil {
				s.daemons[settings.Name] = s.launch(settings)
			}
		}
		return true
	})
}

// SaveAgain is for when the state's file has been removed.
func (s *Supervisor) SaveAgain() error { return s.saved.saveAgain() }

// Close returns when the children are gone. Nothing acts afterwards.
func (s *Supervisor) Close() {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		s.stopDaemons(s.daemons, ErrClosed)
	}
	cleanedUp := s.cleanedUp
	s.mu.Unlock()
	<-cleanedUp
}

// stopDaemons ends daemons, each once those that come after it are gone.
func (s *Supervisor) stopDaemons(daemons map[string]*daemon, cause error) {
	var all sync.WaitGroup
	for name, d := range daemons {
		d.end(cause)
		all.Go(func() {
			defer close(d.gone)
			for _, other := range daemons {
				if slices.Contains(other.settings.After, name) {
					<-other.gone
				}
			}
			d.backend.release()
			d.tasks.Wait()
		})
	}
	s.queueCleanup(all.Wait)
}

// queueCleanup queues work that must be over before a newly configured daemon acts.
func (s *Supervisor) queueCleanup(work func()) {
	earlier, done := s.cleanedUp, make(chan struct{})
	s.cleanedUp = done
	go func() {
		defer close(done)
		<-earlier
		work()
	}()
}

// update runs change under the lock, and wakes everyone if it reports a difference.
func (s *Supervisor) update(change func() bool) {
	s.mu.Lock()
	differs := change()
	if differs {
		s.changed.Broadcast()
	}
	s.mu.Unlock()
	if differs {
		s.notify()
	}
}

// Admit lets the IMEX daemon start.
func (s *Supervisor) Admit(name string) {
	s.update(func() bool {
		first := !s.admitted[name]
		s.admitted[name] = true
		return first && !s.closed
	})
}

// Fingerprint gives each daemon's state from memory.
func (s *Supervisor) Fingerprint(context.Context) (fingerprint.Result, error) {
	last := s.store.Node().Attributes
	s.mu.Lock()
	defer s.mu.Unlock()
	result := fingerprint.Result{Facts: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(s.daemons)) {
		d, key := s.daemons[name], "daemon."+name+".state"
		switch {
		case d.known:
			result.Facts[key] = d.status.State
		case last[key] != "":
			result.Facts[key] = last[key] // keep the last value until the unit has been read
		}
	}
	return result, nil
}

// Names returns the configured daemons, in order.
func (s *Supervisor) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.daemons))
}

// Status also returns a channel that closes at the next change of any daemon.
// A name with no block is Missing.
func (s *Supervisor) Status(name string) (Status, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.daemons[name]; d != nil {
		status := d.status
		status.Unread = !d.known
		return status, s.changed.Wait()
	}
	return Status{State: Missing, Reason: errNoBlock.Error()}, s.changed.Wait()
}

var errNoBlock = errors.New("the config has no daemon block of that name")

// Ensure returns when the daemon runs and its ready check passes. Progress may be
// nil, and is called on the caller's goroutine.
func (s *Supervisor) Ensure(ctx context.Context, name string, progress func(string)) error {
	return s.request(ctx, name, func(ctx context.Context, d *daemon) error { return d.ensure(ctx, dedupe(progress)) })
}

// Restart returns when a new process is ready. It starts a stopped daemon.
func (s *Supervisor) Restart(ctx context.Context, name string, progress func(string)) error {
	return s.request(ctx, name, func(ctx context.Context, d *daemon) error { return d.restart(ctx, dedupe(progress)) })
}

// Stop returns when the process is gone. It ends any wait for a start.
func (s *Supervisor) Stop(ctx context.Context, name string, progress func(string)) error {
	return s.request(ctx, name, func(ctx context.Context, d *daemon) error { return d.stop(ctx, dedupe(progress)) })
}

// Signal reaches the main process alone, and only once it is ready.
func (s *Supervisor) Signal(ctx context.Context, name string, sig syscall.Signal) error {
	return s.request(ctx, name, func(ctx context.Context, d *daemon) error {
		status := d.current()
		if status.State != Running {
			return fmt.Errorf("it is %s, and takes no signal until it is running", status.State)
		}
		return d.backend.signal(ctx, status.Invocation, sig)
	})
}

// request runs do, and again if a reload replaces the daemon meanwhile.
func (s *Supervisor) request(ctx context.Context, name string, do func(context.Context, *daemon) error) error {
	for {
		s.mu.Lock()
		d, closed := s.daemons[name], s.closed
		s.mu.Unlock()
		switch {
		case closed:
			return ErrClosed
		case d == nil:
			return fmt.Errorf("daemon %q: %w", name, errNoBlock)
		}
		bound, cancel := either(ctx, d.lifetime)
		err := do(bound, d)
		cancel()
		if err == nil {
			return nil
		}
		if d.lifetime.Err() == nil || ctx.Err() != nil {
			return fmt.Errorf("daemon %q: %w", name, err)
		}
	}
}

// either returns a context that ends when either of two ends, with the same cause.
func either(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(a)
	if b.Err() != nil {
		cancel(context.Cause(b))
	}
	unhook := context.AfterFunc(b, func() { cancel(context.Cause(b)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// dedupe drops empty and repeated messages.
func dedupe(progress func(string)) func(string) {
	var last string
	return func(message string) {
		if progress != nil && message != "" && message != last {
			last = message
			progress(message)
		}
	}
}
