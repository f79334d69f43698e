package rollout

import (
	"context"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// restoreGrace is how long a node keeps a place that a restored etcd gives it, and does not
// begin. The nodes that are really at work reconnect and reclaim theirs meanwhile.
const restoreGrace = 15 * time.Second

// turn is what one decision was made of.
type turn struct {
	decisionInput
	node    nodeInfo
	machine string
	r       stored
	serial  int      // the newest of either record
	stored  Progress // the fleet's record, which may not be the true one

	progressAt, place, queue kv.Entry
}

// read fills in a turn. It reports whether it has written instead, so that all must be read again.
func (n *participant) read(ctx context.Context, t *turn) (again bool, err error) {
	store, pkg, name := n.rollouts.store, n.rollouts.pkg, t.node.Name
	if t.r, err = n.rollouts.read(ctx); err != nil {
		return false, err
	}
	if t.stored, t.progressAt, err = kv.Read[Progress](ctx, store, progressKey(pkg, name)); err != nil {
		return false, err
	}
	own, machine, vouched, err := n.host.recall(name, pkg)
	if err != nil {
		return false, err
	}
	t.serial = max(own.Serial, t.stored.Serial)
	var disagreed bool
	if t.progress, disagreed = truer(t.stored, own, machine, vouched); disagreed {
		n.host.disagree(pkg, t.stored, own)
	}
	// Also a node that was only waiting can tell that etcd has lost its writes.
	if t.progress == own && own != t.stored && own.Stage != "" {
		n.keepUntil = time.Now().Add(restoreGrace)
	}
	if t.place, err = store.Stat(ctx, placeKey(name, pkg)); err != nil {
		return false, err
	}
	switch t.machine, t.hasPlace = machine, t.place.Revision != 0; {
	case t.progress.Working && !t.hasPlace:
		t.progress.Machine = machine
		n.owe(queued)
		return true, reclaimPlace(ctx, &n.rollouts, name, t.progress)
	case t.hasPlace && !t.progress.Working:
		// The budget may have been lowered since the place was given.
		b, err := countBudget(ctx, store, pkg, t.r.format())
		if err != nil {
			return false, err
		}
		t.hasPlace = b.count <= t.r.Places && !time.Now().Before(n.keepUntil)
	}
	if t.queue, err = store.Get(ctx, t.r.format().queueKey(pkg, name)); err != nil {
		return false, err
	}
	if t.progress.Running == "" { // so that it is not taken for the result of a later run with the same number
		n.unrecorded = stepResult{}
	}
	t.rollout, t.result, t.bootID = t.r.Rollout, n.unrecorded, t.node.bootID
	t.allowed, t.selected = t.node.allowed, matches(t.r.Spec.Selector, t.node.facts)
	t.passing, t.unjudged, t.unfit = t.node.passing, t.node.unjudged, t.node.unfit
	t.retryDue = !time.Now().Before(n.retryAt) || n.retryFor != t.r.entry.Revision && t.progress.Running == ""
	if !t.r.inCanary() || !t.allowed || !t.selected && !t.progress.Started || t.progress.isAhead(t.rollout) {
		return false, nil
	}
	listed, err := readCanaries(ctx, store, t.r)
	if t.canary = listed.include(t.rollout, name, t.node.facts); err != nil || !t.canary {
		return false, err
	}
	return listed.join(ctx, store, t.r, name)
}

// store writes a decision. The fleet's record comes first and the machine's second, but
// the other way round for a deletion. So whichever is missing or older can be told.
func (n *participant) store(ctx context.Context, t turn, next Progress, needsPlace bool) (_ Progress, stored bool, err error) {
	pkg, name, none := n.rollouts.pkg, t.node.Name, Progress{}
	var ops []kv.Op
	if next != none {
		next.Machine, next.Serial = t.machine, t.progress.Serial
	}
	switch next {
	case t.stored:
	case none:
		ops = append(ops, kv.Delete(t.progressAt.Key))
		n.host.remember(pkg, Progress{Serial: t.serial + 1})
	default:
		next.Serial = t.serial + 1
		ops = append(ops, kv.Put(t.progressAt.Key, next, 0))
		if f := next.Failure; f.Step != "" && (f.Step != t.progress.Failure.Step || f.Error != t.progress.Failure.Error) {
			ops = append(ops, kv.Put(failedKey(pkg, next.Revision, name), Failure{Step: f.Step, Count: f.Count, Error: f.Error}, 0))
		}
	}
	holds := t.place.Revision != 0
	switch inGrace := time.Now().Before(n.keepUntil); {
	case holds && !next.Working && inGrace:
		n.wakeBy(n.keepUntil)
	case holds && (!t.hasPlace || !needsPlace):
		ops, holds = append(ops, giveUpPlace(pkg, name)...), false
	case holds && next.Working && !t.progress.Working:
		ops = append(ops, kv.Delete(admittedKey(pkg, name)))
	}
	switch queues := needsPlace && !holds; {
	case queues && t.queue.Lease != t.node.Lease:
		ops = append(ops, kv.Put(t.queue.Key, mark{}, t.node.Lease))
	case !queues && t.queue.Revision != 0:
		ops = append(ops, kv.Delete(t.queue.Key))
	}
	if ops != nil {
		switch {
		case t.hasPlace && next.Running != "" && next.Failure == t.progress.Failure: // a step that simply follows another
		case t.place.Revision != 0, next.State != api.RolloutWaiting:
			n.owe(news)
		default:
			n.owe(queued)
		}
		guards := append(t.r.unchanged(), t.progressAt.Unchanged(), t.place.Unchanged())
		if stored, err := n.rollouts.store.Commit(ctx, guards, ops...); err != nil || !stored {
			return next, false, err
		}
	}
	if next != none {
		n.host.remember(pkg, next)
	} else if t.progress != none && t.stored == none {
		n.host.remember(pkg, Progress{Serial: t.serial + 1})
	}
	return next, true, nil
}
