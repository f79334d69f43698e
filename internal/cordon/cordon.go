// Package cordon keeps work off a node whose conditions are failing. It makes every
// decision; Kubernetes and Nomad are each a [Scheduler] that only reads and writes.
//
// These always hold:
//
//   - whorl undoes all that it did, and only that. The scheduler keeps the [Record], so
//     this holds after a restart and without state_dir.
//   - Only a failing condition closes a node, and only a passing, silenced or removed one
//     opens it. An unknown one changes nothing.
//   - A node records its group, takes a place there, and only then is cordoned. It undoes
//     these in the reverse order. So a crash at any point neither passes the cap nor
//     loses a place.
//   - Undoing is never capped. If the cap cannot be checked, nothing is cordoned.
package cordon

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	// damp is the time between writes while a condition flaps, as for labels.
	damp = 5 * time.Second

	// How soon the node is read again: while it waits for a place or for its work to
	// leave, while it has a condition, and otherwise.
	waitingPoll = 5 * time.Second
	activePoll  = 20 * time.Second
	idlePoll    = time.Minute
)

// Agent is the rest of the agent, as an [Engine] sees it.
type Agent interface {
	// Conditions returns the newest, in name order, and a channel that closes when they change.
	Conditions() ([]rules.Status, <-chan struct{})
	// SetOutcomes takes what a scheduler has made of each action, by condition. Nil forgets it.
	SetOutcomes(scheduler string, outcomes map[string]rules.Outcome)
	// SawClear takes the value that clears faults from afar, at each reading of the node.
	SawClear(scheduler, value string)
	// RunsRollout reports whether a rollout's steps are under way.
	RunsRollout() bool
}

// Engine acts on one scheduler.
type Engine struct {
	name           string
	agent          Agent
	actor          actor
	acting, report *reconcile.Loop[[]rules.Status]

	mu   sync.Mutex
	last *round // that read the node
	// used is set once there has been a condition or a record. Until then a fault is not
	// shown, since whoever configures no condition need grant no rights.
	used               bool
	actRight, repRight error // the missing rights of each loop
	poll               *time.Timer
}

// New returns an idle engine for the publisher of a name.
func New(name string, provider Provider, agent Agent, log hclog.Logger) *Engine {
	scheduler, settings := provider.Scheduler()
	e := &Engine{name: name, agent: agent, actor: actor{scheduler: scheduler, settings: settings, log: log, busy: agent.RunsRollout}}
	// Two loops, so that a condition that flaps, or only reports, delays no cordon.
	e.acting = &reconcile.Loop[[]rules.Status]{Want: agent.Conditions, Same: sameActions, Apply: e.act, Damp: damp, Log: log.Named("cordon")}
	e.report = &reconcile.Loop[[]rules.Status]{Want: agent.Conditions, Same: sameReport, Apply: e.reportConditions, Damp: damp, Resync: idlePoll, Log: log.Named("conditions")}
	return e
}

func sameActions(a, b []rules.Status) bool {
	relevant := func(conditions []rules.Status) (acting []rules.Status) {
		for _, c := range conditions {
			// What cannot change a decision must not use up the writes that a burst may make.
			if c.Reason = ""; c.State == rules.Passing {
				c.Unmet = false
			}
			if acts(c) {
				acting = append(acting, c)
			}
		}
		return acting
	}
	return slices.Equal(relevant(a), relevant(b))
}

func sameReport(a, b []rules.Status) bool {
	return slices.EqualFunc(a, b, func(a, b rules.Status) bool {
		return a.Name == b.Name && a.State == b.State && a.Reason == b.Reason && a.Unread == b.Unread && a.Steady == b.Steady
	})
}

// Run acts until ctx ends. It undoes nothing then.
func (e *Engine) Run(ctx context.Context) {
	var loops sync.WaitGroup
	if _, reports := e.actor.scheduler.(Reporter); reports {
		loops.Go(func() { e.report.Run(ctx) })
	}
	if watcher, ok := e.actor.scheduler.(Watcher); ok {
		loops.Go(func() { e.watch(ctx, watcher) })
	}
	e.acting.Run(ctx)
	loops.Wait()
	e.pollIn(0)
	e.actor.scheduler.Close()
}

// Trigger has the engine check the node now.
func (e *Engine) Trigger() {
	e.acting.Trigger()
	e.report.Trigger()
}

// watch begins once there is a condition.
func (e *Engine) watch(ctx context.Context, watcher Watcher) {
	for conditions, changed := e.agent.Conditions(); len(conditions) == 0; conditions, changed = e.agent.Conditions() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
	e.acting.TriggerOn(ctx, watcher.Watch)
}

func (e *Engine) act(ctx context.Context, conditions []rules.Status) error {
	r, err := e.actor.act(ctx, conditions)
	if errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	e.mu.Lock()
	if r.read {
		e.last = r
	} else if e.last != nil {
		r.node = e.last.node // a cordon outlasts an outage
	}
	e.used = e.used || len(conditions) > 0 || r.node.Starting || !r.node.equal(Marks{})
	e.mu.Unlock()

	e.agent.SetOutcomes(e.name, r.outcomes(err))
	if r.read {
		e.agent.SawClear(e.name, r.node.Clear)
	}
	wait := activePoll
	switch {
	case r.capped != "", len(r.eviction.keys) > 0 && !r.evicted:
		wait = waitingPoll
	case len(conditions) == 0:
		wait = idlePoll
	}
	if wait -= rand.N(wait / 4); !r.eviction.next.IsZero() {
		wait = max(min(wait, time.Until(r.eviction.next)), time.Millisecond)
	}
	if err = e.classify(err, &e.actRight); err != nil {
		wait = 0 // the loop backs off by itself
	}
	e.pollIn(wait)
	return err
}

// pollIn replaces the next poll. Zero is none.
func (e *Engine) pollIn(wait time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.poll != nil {
		e.poll.Stop()
	}
	if wait > 0 {
		e.poll = time.AfterFunc(wait, e.acting.Trigger)
	}
}

func (e *Engine) reportConditions(ctx context.Context, conditions []rules.Status) error {
	e.mu.Lock()
	e.used = e.used || len(conditions) > 0
	e.mu.Unlock()
	return e.classify(e.actor.scheduler.(Reporter).Report(ctx, conditions), &e.repRight)
}

// classify returns the errors that make the publisher fail, and keeps a missing right as a warning.
func (e *Engine) classify(err error, right *error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := *right
	*right = nil
	_, missing := errors.AsType[MissingRight](err)
	switch {
	case !e.used:
		return nil
	case !missing:
		return err
	case known == nil || known.Error() != err.Error():
		e.actor.log.Warn("publisher warning", "warning", err.Error())
	}
	*right = err
	return nil
}

// Status is how an engine is doing.
type Status struct {
	Err      error
	Warnings []string
	// Node is nil until it has been read.
	Node *Node
}

// Status is safe to call while the engine runs.
func (e *Engine) Status() Status {
	status := Status{Err: cmp.Or(e.acting.Status().Err, e.report.Status().Err)}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, right := range []error{e.actRight, e.repRight} {
		if right != nil {
			status.Warnings = append(status.Warnings, right.Error())
		}
	}
	if e.last != nil {
		status.Node = &e.last.node
	}
	return status
}
