package rollout

import (
	"context"
	"slices"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// canaries are the nodes of a canary by count: the first to ask. One by selector needs no list.
type canaries struct {
	Revision int      `json:"revision"`
	Nodes    []string `json:"nodes"`

	entry kv.Entry
}

func (r Rollout) canaryCount() int {
	if c := r.Spec.guards().Canary; c != nil {
		return c.Count
	}
	return 0
}

func readCanaries(ctx context.Context, store kv.Store, r stored) (canaries, error) {
	if r.canaryCount() == 0 {
		return canaries{}, nil
	}
	c, entry, err := kv.Read[canaries](ctx, store, canariesKey(r.pkg))
	if c.Revision != r.Revision {
		c = canaries{Revision: r.Revision}
	}
	c.entry = entry
	return c, err
}

// include reports whether a node that takes part is in the canary, or would be if it asked.
func (c canaries) include(r Rollout, node string, facts map[string]string) bool {
	if count := r.canaryCount(); count > 0 {
		return slices.Contains(c.Nodes, node) || len(c.Nodes) < count && !r.CanaryPassed
	}
	canary := r.Spec.guards().Canary
	return canary != nil && matches(canary.Selector, facts)
}

// join lists a node if there is room, and reports whether it lost a race.
func (c canaries) join(ctx context.Context, store kv.Store, r stored, node string) (lost bool, err error) {
	if r.canaryCount() == 0 || slices.Contains(c.Nodes, node) {
		return false, nil
	}
	c.Nodes = append(c.Nodes, node)
	won, err := store.Commit(ctx, append(r.unchanged(), c.entry.Unchanged()), kv.Put(c.entry.Key, c, 0))
	return !won, err
}

// dropAbsent makes room in place of a node that left before it began, or was forgotten. It
// writes the rollout too, which wakes the nodes that wait.
func (c canaries) dropAbsent(ctx context.Context, store kv.Store, r stored) (tried bool, err error) {
	for i, node := range c.Nodes {
		p, progress, err := kv.Read[Progress](ctx, store, progressKey(r.pkg, node))
		if err != nil {
			return false, err
		}
		if p.Working || p.isCompleteOn(r.Rollout) {
			continue
		}
		member, err := fleet.Find(ctx, store, node)
		if err != nil {
			return false, err
		}
		if member.Name != "" && (progress.Revision != 0 || newMember(member, r.Spec).eligible(r.Rollout)) {
			continue
		}
		c.Nodes = slices.Delete(c.Nodes, i, i+1)
		dropping := newChange(store, r)
		dropping.guards = append(dropping.guards, c.entry.Unchanged(), progress.Unchanged())
		dropping.add(kv.Put(c.entry.Key, c, 0))
		_, err = dropping.write(ctx, r.Rollout)
		return true, err
	}
	return false, nil
}

// seedCanaries starts a canary by count with the nodes that hold places. They may be
// failing on the revision before, and would then keep any other from beginning.
func (c *change) seedCanaries(ctx context.Context, after Rollout) error {
	if after.canaryCount() == 0 || !after.inCanary() {
		return nil
	}
	names, err := holders(ctx, c.store, c.before.pkg, false)
	c.add(kv.Put(canariesKey(c.before.pkg), canaries{Revision: after.Revision, Nodes: names[:min(len(names), after.canaryCount())]}, 0))
	return err
}
