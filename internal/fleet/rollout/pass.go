package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// inputs are what can give this node something new to do.
type inputs struct {
	identity fleet.Identity
	allowed  bool
	known    bool
	losses   int
	packages map[string]packageInputs
}

type packageInputs struct {
	rollout, place   int64
	selected, canary bool
	unjudged, unfit  bool
}

func (a inputs) equal(b inputs) bool {
	return a.identity == b.identity && a.allowed == b.allowed && a.known == b.known && a.losses == b.losses && maps.Equal(a.packages, b.packages)
}

func (w *Worker) inputs() (inputs, <-chan struct{}) {
	w.mu.Lock()
	rollouts, places, records, moved := w.rollouts, w.places, maps.Clone(w.records), w.notifier.Wait()
	identity, _ := w.fleet.Identity()
	in := inputs{identity, w.config.Fleet.AllowRollouts, rollouts != nil && w.lost.either() == nil && identity.Lease != 0, w.losses, map[string]packageInputs{}}
	w.mu.Unlock()
	for name, p := range w.own.of(identity.Name) {
		if !p.isRemoved() {
			in.packages[name] = packageInputs{}
		}
	}
	if len(rollouts) == 0 {
		return in, moved
	}
	node := w.store.Node()
	conditions, _ := w.agent.Conditions()
	facts := fleet.Selectable(node)
	_, unjudged, unfit := judgeConditions(conditions, node.Attributes)
	for name, r := range rollouts {
		busy := records[name].State != api.RolloutComplete
		in.packages[name] = packageInputs{r.entry.Revision, places[name], matches(r.Spec.Selector, facts),
			r.inCanary() && canaries{}.include(r.Rollout, "", facts), busy && unjudged, busy && unfit}
	}
	return in, moved
}

func (w *Worker) applyAll(ctx context.Context, in inputs) error {
	if !in.known {
		return nil
	}
	records, err := w.loadRecords(ctx, in)
	if err != nil {
		return err
	}
	// A package that has begun, and may have drained the node, finishes first.
	rank := map[bool]int{true: 0, false: 1}
	names := slices.SortedFunc(maps.Keys(in.packages), func(a, b string) int {
		return cmp.Or(rank[records[a].Working]-rank[records[b].Working], cmp.Compare(a, b))
	})

	// A pass that nothing but time has asked for looks for work that another node left undone.
	periodic := in.losses != w.applied.losses || in.equal(w.applied) && time.Since(w.reviewed) > resync/2
	first := !w.applied.known
	if periodic || !in.equal(w.applied) { // or the polls of a rollout's nodes would all count as such
		w.reviewed = time.Now()
	}
	w.applied = in
	maps.DeleteFunc(w.participants, func(name string, _ *participant) bool { return !slices.Contains(names, name) })
	var failures []error
	var retries []time.Time
	for _, name := range names {
		if w.participants[name] == nil {
			w.participants[name] = newParticipant(w.fleet.KV(), w, name)
			w.participants[name].rollouts.mirrored = w.mirrored
			if !first { // whoever applied it reviews it, or every node would scan the fleet at once
				n := w.participants[name]
				n.why, n.checksAny, n.adopts = queued, false, false
			}
		}
		n := w.participants[name]
		if periodic {
			n.owe(routine)
			n.checksAny = true
		}
		if err := n.advance(ctx); err != nil {
			failures = append(failures, fmt.Errorf("package %s: %w", name, err))
		}
		if !n.wakeAt.IsZero() {
			retries = append(retries, n.wakeAt)
		}
	}
	if w.retry != nil {
		w.retry.Stop()
	}
	if len(retries) > 0 {
		w.retry = time.AfterFunc(time.Until(slices.MinFunc(retries, time.Time.Compare)), w.loop.Trigger)
	}
	return errors.Join(failures...)
}

// loadRecords makes the facts of every package known before the first long step.
func (w *Worker) loadRecords(ctx context.Context, in inputs) (map[string]Progress, error) {
	w.mu.Lock()
	records := maps.Clone(w.records)
	w.mu.Unlock()
	if records == nil || in.identity.Name != w.applied.identity.Name {
		records = map[string]Progress{}
		for name := range in.packages {
			entry, err := w.fleet.KV().Get(ctx, progressKey(name, in.identity.Name))
			if err != nil {
				return nil, err
			}
			stored, _ := kv.Decode[Progress](entry) // its participant reports a bad one
			own, machine, vouched, err := w.recall(in.identity.Name, name)
			if err != nil {
				return nil, err
			}
			records[name], _ = truer(stored, own, machine, vouched)
		}
	}
	maps.DeleteFunc(records, func(name string, _ Progress) bool { _, known := in.packages[name]; return !known })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = maps.Clone(records)
	w.notifier.Broadcast()
	return records, nil
}
