package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type simNode struct {
	task
	name     string
	lease    kv.Lease
	logic    *participant
	gone     bool
	saw      [2]int64 // the rollout and the place, when it last woke
	retryDue bool     // a retry is due

	// Its state_dir.
	machine string
	own     Progress

	// What is true of the machine, whatever the records say.
	boots, steps       int
	atWork, drained    bool
	installed          string
	configured, loaded string
	lastRun            int
	succeeded          bool // an install has, and nothing but a crash excuses another
}

func (n *simNode) facts() map[string]string { return map[string]string{"name": n.name} }

func (n *simNode) nodeInfo() nodeInfo {
	return nodeInfo{Identity: fleet.Identity{Name: n.name, Lease: n.lease}, allowed: true, facts: n.facts(), bootID: fmt.Sprint(n.boots)}
}

func (n *simNode) recall(string, string) (Progress, string, bool, error) {
	return n.own, n.machine, false, nil
}
func (n *simNode) disagree(string, Progress, Progress) { n.note("%s disagrees", n.name) }

func (n *simNode) remember(_ string, p Progress) {
	if n.own = p; p.State == api.RolloutComplete && (n.loaded != n.configured || !strings.HasPrefix(n.configured, p.Version) || n.drained) {
		n.fail("%s is complete on %s, but has %q, has loaded %q, drained: %t", n.name, p.Version, n.configured, n.loaded, n.drained)
	}
	if p.State == api.RolloutComplete && !strings.Contains(n.configured, "good") {
		n.fail("%s is complete on %s", n.name, n.configured)
	}
}

func (n *simNode) begin(step Step, spec Spec, config string) {
	n.note("%s begins %s of %s %s", n.name, step, spec.Version, config)
	n.atWork, n.steps = true, n.steps+1
	if working := n.atWorkNow(); len(working) > n.budget {
		n.fail("%v are at work, over the budget of %d", working, n.budget)
	}
	switch {
	case step == Undrain:
		if n.drained = false; !strings.Contains(n.configured, "good") && !strings.Contains(n.configured, "flaky") && n.installed != "" {
			n.fail("work returns to %s on %s", n.name, n.configured)
		}
	case step == Require, step == Soak:
	case step != Drain && step != Uninstall && !n.drained:
		n.fail("%s runs %s undrained", n.name, step)
	case step == Config && n.installed != spec.Version:
		n.fail("%s is configured for %s with %q installed", n.name, spec.Version, n.installed)
	case (step == Apply || step == Upgrade) && n.succeeded && n.installed == spec.Version:
		n.fail("%s repeats its %s", n.name, step)
	}
	if canary := spec.guards().Canary; canary != nil && !strings.HasPrefix(config, "good") && step != Uninstall && step != Undrain {
		if n.exposed[config] == nil {
			n.exposed[config] = map[string]bool{}
		}
		n.exposed[config][n.name] = true
		if canary.Count == 0 && !matches(canary.Selector, n.facts()) || canary.Count > 0 && len(n.exposed[config]) > canary.Count+n.replaced {
			n.fail("%s runs %s outside its canary", n.name, config)
		}
	}
}

func (n *simNode) run(_ context.Context, _ string, _ stored, spec Spec, p Progress) (string, error) {
	step, config := p.Running, n.configs[spec.digest()]
	if !p.waits() && spec.Files["a.conf"] != config {
		n.fail("%s has the files %v for %s", n.name, spec.Files, config)
	}
	// A request failed between the record of a run and its start, so another install may have begun for all the node knows.
	if (step == Apply || step == Upgrade) && p.Runs > n.lastRun+1 {
		n.succeeded = false
	}
	n.lastRun = p.Runs
	n.begin(step, spec, config)
	if n.installed != spec.Version {
		n.succeeded = false
	}
	for range 1 + n.IntN(12) {
		if !n.yield(struct{}{}) {
			return "", context.Canceled
		}
		if r := n.rollout(); r.Revision != 0 && cancels(r.Rollout, spec, p) && n.IntN(2) == 0 {
			if step == Apply || step == Upgrade || step == Uninstall {
				n.fail("%s had its %s interrupted", n.name, step)
			}
			return "", errSuperseded
		}
	}
	// A bad config fails as it is written, a broken one does not work, and a flaky one stops working.
	failsAt := map[Step]string{Config: "bad", Require: "broken", Soak: "flaky"}[step]
	if failsAt != "" && strings.HasPrefix(config, failsAt) || n.faults && n.IntN(12) == 0 {
		n.note("%s fails", n.name)
		return "", errors.New("failed")
	}
	switch action, _ := spec.action(step); step {
	case Drain:
		n.drained = true
	case Apply, Upgrade:
		n.installed, n.succeeded = spec.Version, true
	case Config:
		n.configured = spec.Version + config
	case Uninstall:
		n.installed, n.succeeded = "", false
	case Interrupt:
		if n.loaded = n.configured; action.Reboot {
			n.boots++
			n.cancel()
		}
	}
	return "", nil
}

func (n *simNode) boot() {
	n.kill()
	if n.lease == 0 {
		n.lease, _ = n.store.Grant(context.Background(), time.Minute)
		record := fleet.Record{Name: n.name, AllowRollouts: true, Facts: n.facts(), RolloutFormat: fleet.RolloutFormat}
		_, err := n.store.Commit(context.Background(), nil, kv.Put(fleet.Absent(n.name).Key, record, n.lease))
		testenv.Must(n.t, err)
	}
	n.logic, n.retryDue, n.succeeded = newParticipant(link{n.store, &n.task}, n, "p"), true, false
}

func (n *simNode) expire() {
	n.kill()
	testenv.Must(n.t, n.store.Revoke(context.Background(), n.lease))
	n.lease = 0
}

// reimage leaves only the name, and the drain, which is the scheduler's.
func (n *simNode) reimage() {
	n.note("%s is reimaged", n.name)
	n.machine, n.own, n.installed, n.configured, n.loaded = n.machine+"+", Progress{}, "", "", ""
	n.boot()
}

// wakes is faithful to the worker: only the rollout's key, the node's own place and
// its timers wake it. So a lost wake-up shows as a rollout that never ends.
func (n *simNode) wakes() bool {
	if n.gone || n.resume != nil {
		return !n.gone
	}
	place, _ := n.store.Get(context.Background(), placeKey(n.name, "p"))
	if now := [2]int64{n.rollout().entry.Revision, place.Revision}; n.retryDue || now != n.saw {
		n.saw, n.retryDue, n.logic.retryAt = now, false, time.Time{}
		if !n.logic.wakeAt.IsZero() {
			n.logic.keepUntil = time.Time{}
		}
		n.start(n.world, func(ctx context.Context) {
			boots := n.boots
			err := n.logic.advance(ctx)
			// A place that is given out while the rollout is paused is looked at for ever.
			n.retryDue = err != nil || !n.logic.wakeAt.IsZero() && (!n.rollout().Paused || !n.logic.keepUntil.IsZero())
			if n.boots != boots {
				n.logic = newParticipant(link{n.store, &n.task}, n, "p")
			}
		})
	}
	return n.resume != nil
}
