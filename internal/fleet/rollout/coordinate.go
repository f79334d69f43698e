package rollout

import (
	"context"
	"slices"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// maxAwaited bounds the names that a scan leaves for those who come after it.
const maxAwaited = 32

// occasion is why the shared work is done, which decides how much of the fleet may be read.
type occasion int

const (
	// queued only hands out places.
	queued occasion = iota
	// routine reads the fleet only if no node that the last scan waited for is still awaited.
	routine
	// news is routine for a node that has just done something, and so may be a first canary.
	news
	// command always reads the fleet.
	command
)

// coordinate does the work that all nodes share: it hands out free places, opens the gate,
// ends the canary, and ends a deletion. Whoever changes what those depend on calls it.
// The node is the caller, or "" for a command.
func coordinate(ctx context.Context, rollouts *reader, node string, why occasion) (admission, error) {
	for admitted := []string(nil); ; {
		a, err := admit(ctx, rollouts)
		if a.wrote && a.idle { // the node that left last may have lost the race to this one
			why = max(why, news)
		}
		admitted = append(admitted, a.admitted...)
		if a.admitted = admitted; err != nil || why == queued {
			return a, err
		}
		r, err := rollouts.read(ctx)
		if err != nil || r.Revision == 0 {
			return a, err
		}
		// An admit that lost to a write here relies on this node to read the keys again.
		if again, err := (&review{store: rollouts.store, r: r, node: node, why: why}).run(ctx, a.idle); err != nil || !again {
			return a, err
		}
	}
}

// awaited is what the last scan of the fleet found. While one of these nodes still holds
// the rollout up, nobody has to scan again.
type awaited struct {
	// Written is the write of the rollout that it is about.
	Written int64    `json:"written"`
	Nodes   []string `json:"nodes"`
}

// review is one look at whether a rollout can move on.
type review struct {
	store    kv.Store
	r        stored
	node     string
	why      occasion
	canaries canaries
}

// run reports whether it wrote, or lost a race, so that there may be more to do.
func (v *review) run(ctx context.Context, idle bool) (again bool, err error) {
	r := v.r
	switch {
	case r.Deleting && idle:
		return v.endDeletion(ctx)
	case r.Deleting:
		return false, nil
	case r.Pending != nil && (idle || r.Paused || v.why == command):
		return v.tryGate(ctx)
	case r.Pending != nil:
		return false, nil
	case r.inCanary() && !r.CanaryPassed:
		if v.canaries, err = readCanaries(ctx, v.store, r); err != nil {
			return false, err
		}
		if dropped, err := v.canaries.dropAbsent(ctx, v.store, r); err != nil || dropped {
			return dropped, err
		}
		r.CanaryPassed = true
	case r.undoesItself() && !r.inCanary() && idle:
		r.Finished = true
	default:
		return false, nil
	}
	return v.onceComplete(ctx, r.Rollout)
}

// stillAwaited goes by the last scan. holdsUp is asked about a few nodes at most.
func (v *review) stillAwaited(ctx context.Context, holdsUp func(node string, p Progress) (bool, error)) (bool, error) {
	last, _, err := kv.Read[awaited](ctx, v.store, awaitedKey(v.r.pkg))
	if err != nil || v.why == command || last.Written != v.r.entry.Revision {
		return false, err
	}
	node, err := v.lastToHoldUp(ctx, last.Nodes, holdsUp)
	return node != "" || len(last.Nodes) == 0 && v.why == routine, err
}

// lastToHoldUp starts at the end, since nodes go in name order. It returns "" for none.
func (v *review) lastToHoldUp(ctx context.Context, nodes []string, holdsUp func(node string, p Progress) (bool, error)) (string, error) {
	for _, node := range slices.Backward(nodes) {
		p, _, err := kv.Read[Progress](ctx, v.store, progressKey(v.r.pkg, node))
		if err != nil {
			return "", err
		}
		if holds, err := holdsUp(node, p); err != nil || holds {
			return node, err
		}
	}
	return "", nil
}

// await leaves the result of a scan. A node that finished meanwhile scans for itself, since
// it finds either an older result, or this one with itself no longer awaited.
func (v *review) await(ctx context.Context, nodes []string) (again bool, err error) {
	// The last names are admitted last, so they put off the next scan longest.
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	nodes = nodes[max(0, len(nodes)-maxAwaited):]
	_, err = v.store.Commit(ctx, v.r.unchanged(), kv.Put(awaitedKey(v.r.pkg), awaited{v.r.entry.Revision, nodes}, 0))
	return false, err
}

func (v *review) tryGate(ctx context.Context) (again bool, err error) {
	r := v.r
	shut, err := v.stillAwaited(ctx, func(_ string, p Progress) (bool, error) {
		_, blocks := atGate(r.Rollout, p)
		return blocks && p != Progress{}, nil
	})
	if err != nil || shut {
		return false, err
	}
	c := newChange(v.store, r)
	blocking, tally, err := c.scanGate(ctx, r.Rollout)
	if err != nil {
		return false, err
	}
	if len(blocking) > 0 {
		return v.await(ctx, blocking)
	}
	_, err = c.revise(ctx, r.released(), tally)
	return true, err
}

// scanGate names the nodes that keep the gate shut. If none does, the change holds only while no record is written.
func (c *change) scanGate(ctx context.Context, r Rollout) (blocking []string, _ *tally, err error) {
	opened, tally := false, newTally(r)
	revision, err := eachProgress(ctx, c.store, c.before.pkg, r.format(), func(node string, p Progress) bool {
		opens, blocks := atGate(r, p)
		if opened = opened || opens; blocks {
			blocking = append(blocking, node)
		}
		tally.add(p)
		return true
	})
	if err != nil || !opened && len(blocking) > 0 {
		return blocking, tally, err
	}
	c.guards = append(c.guards, kv.Guard{Key: progressKey(c.before.pkg, ""), Prefix: true, Revision: revision})
	return nil, tally, nil
}

// takesPart reports whether a live node is one that the review waits for.
func (v *review) takesPart(member fleet.Record, p Progress) bool {
	eligible := member.Name != "" && newMember(member, v.r.Spec).eligible(v.r.Rollout)
	if !v.r.inCanary() {
		return eligible || p.Started
	}
	return p.Working && p.isOn(v.r.Rollout) || eligible && v.canaries.include(v.r.Rollout, member.Name, member.Selectable())
}

func (v *review) holdsUp(member fleet.Record, p Progress) bool {
	return v.takesPart(member, p) && !p.isCompleteOn(v.r.Rollout)
}

// onceComplete writes the rollout if all nodes that take part, and at least one, are complete.
func (v *review) onceComplete(ctx context.Context, after Rollout) (again bool, err error) {
	holdsUp := func(node string, p Progress) (bool, error) {
		member, err := fleet.Find(ctx, v.store, node)
		return (member.Name != "" || p.Working) && v.holdsUp(member, p), err
	}
	// Canaries finish together, so the next scan is left to the one that was awaited.
	waiting, err := v.stillAwaited(ctx, func(node string, p Progress) (bool, error) {
		if v.why == news && v.r.inCanary() && node != v.node && p.isCompleteOn(v.r.Rollout) {
			return true, nil
		}
		return holdsUp(node, p)
	})
	for err == nil && !waiting {
		var likely []string
		if likely, err = v.likelyAwaited(ctx); err != nil {
			return false, err
		}
		last, complete := "", false
		if last, err = v.lastToHoldUp(ctx, likely, holdsUp); err == nil && last == "" {
			last, complete, err = v.scan(ctx)
		}
		switch {
		case err != nil:
			return false, err
		case last == "" && complete:
			_, err = newChange(v.store, v.r).write(ctx, after)
			return true, err
		case last == "":
			return v.await(ctx, nil)
		}
		if _, err = v.await(ctx, []string{last}); err == nil {
			last, err = v.lastToHoldUp(ctx, []string{last}, holdsUp) // it may have finished before it was named
		}
		waiting = last != ""
	}
	return false, err
}

// likelyAwaited names a few nodes that are cheap to find. If one of them holds the review up, that saves a scan.
func (v *review) likelyAwaited(ctx context.Context) ([]string, error) {
	if len(v.canaries.Nodes) > 0 {
		return v.canaries.Nodes, nil
	}
	queue, err := v.store.Keys(ctx, v.r.format().queueKey(v.r.pkg, ""))
	if err != nil {
		return nil, err
	} else if len(queue) > 0 {
		return []string{lastPart(kv.Entry{Key: queue[len(queue)-1]})}, nil
	}
	nodes, err := holders(ctx, v.store, v.r.pkg, false)
	return nodes[max(0, len(nodes)-maxAwaited):], err
}

// scan returns the last node by name that holds the review up, or "", and whether any is complete.
func (v *review) scan(ctx context.Context) (last string, complete bool, err error) {
	// Only what a decision needs of each record is kept.
	r, records := v.r, map[string]Progress{}
	if _, err := eachProgress(ctx, v.store, r.pkg, r.format(), func(node string, p Progress) bool {
		records[node] = Progress{Version: p.Version, Revision: p.Revision, Digest: p.Digest, State: p.State, Started: p.Started, Working: p.Working}
		if complete = complete || p.isCompleteOn(r.Rollout); p.Working && v.holdsUp(fleet.Record{}, p) {
			last = max(last, node)
		}
		return true
	}); err != nil {
		return "", false, err
	}
	err = fleet.Each(ctx, v.store, func(member fleet.Record) bool {
		if v.holdsUp(member, records[member.Name]) {
			last = max(last, member.Name)
		}
		return true
	})
	return last, complete, err
}

func (v *review) endDeletion(ctx context.Context) (again bool, err error) {
	r, pkg, left := v.r, v.r.pkg, false
	revision, err := eachProgress(ctx, v.store, pkg, r.format(), func(string, Progress) bool {
		left = true
		return false
	})
	if err != nil || left {
		return false, err
	}
	ops := []kv.Op{kv.Delete(r.entry.Key), kv.Delete(r.format().budgetKey(pkg)), kv.Delete(takenKey(pkg)), kv.Delete(canariesKey(pkg)), kv.Delete(awaitedKey(pkg)),
		deleteAll(progressKey(pkg, "")), deleteAll(admittedKey(pkg, "")), deleteAll(filesKey(pkg, ""))}
	if r.Undoes == 0 { // after an undo, the history says why the package is gone
		ops = append(ops, deleteAll(historyPrefix(pkg)), deleteAll(failedPrefix(pkg)))
	}
	won, err := v.store.Commit(ctx, append(r.unchanged(), kv.Guard{Key: progressKey(pkg, ""), Prefix: true, Revision: revision}), ops...)
	return !won, err
}
