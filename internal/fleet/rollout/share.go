package rollout

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
)

// unusedPoll is how often a place that was given out is checked, until its node begins.
const unusedPoll = 3 * time.Second

func (n *participant) owe(why occasion) { n.owed, n.why = true, max(n.why, why) }

// share does this node's part of the shared work, and reports whether that has changed the rollout.
func (n *participant) share(ctx context.Context, t turn, p Progress) (changed bool, err error) {
	store := n.rollouts.store
	failedHere := p.State == api.RolloutErroring && p.isOn(t.rollout)
	if opens, _ := atGate(t.rollout, p); opens && t.r.Pending != nil {
		n.owe(command)
	} else if failedHere && p.hasFailed() && t.r.undoesItself() {
		_, err := newChange(store, t.r).undo(ctx, true)
		if _, refused := errors.AsType[Refusal](err); !refused { // then the failure holds
			n.owe(queued)
			return true, err
		}
	}
	if !n.owed || n.why == routine {
		if err := n.checkPlaces(ctx); err != nil {
			return false, err
		}
	}
	if n.owed {
		a, err := coordinate(ctx, &n.rollouts, t.node.Name, n.why)
		if n.watched = append(n.watched, a.admitted...); err != nil {
			return false, err
		}
		n.owed, n.why = false, queued
	}
	if len(n.watched) > 0 || n.checksAny {
		n.wakeBy(time.Now().Add(unusedPoll))
	}
	return n.rollouts.last.entry.Revision != t.r.entry.Revision && (failedHere || p.isAhead(t.rollout)), nil
}

// checkPlaces frees the places of nodes that left before they began.
func (n *participant) checkPlaces(ctx context.Context) error {
	if len(n.watched) == 0 && !n.checksAny {
		return nil
	}
	store, pkg := n.rollouts.store, n.rollouts.pkg
	n.owe(queued)
	unused, err := freeUnusedPlaces(ctx, store, pkg, slices.Compact(slices.Sorted(slices.Values(n.watched))))
	if err != nil {
		return err
	}
	if n.watched = unused; !n.checksAny {
		return nil
	}
	if unused, err = freeAnyUnusedPlaces(ctx, store, pkg); err != nil {
		return err
	}
	if n.adopts {
		n.watched = append(n.watched, unused...)
	}
	n.checksAny, n.adopts = false, false
	return nil
}
