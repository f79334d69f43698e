package rollout

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// restoreGrace is how long a node keeps a place that a restored etcd gives it, and does not
	// begin. The nodes that are really at work reconnect and reclaim theirs meanwhile.
	restoreGrace = 15 * time.Second
	// unusedPoll is how often a place that was given out is checked, until its node begins.
	unusedPoll = 3 * time.Second
)

// errSuperseded ends a run that counts as neither a success nor a failure.
var errSuperseded = errors.New("a change of the rollout superseded it")

// host is the machine that a participant acts on.
type host interface {
	// nodeInfo is asked before every decision.
	nodeInfo() nodeInfo
	// run carries out the record's running step. The spec has its files.
	run(ctx context.Context, node string, r stored, spec Spec, p Progress) (output string, err error)

	// recall returns the machine's own record, and whether it vouches for an older whorl's.
	recall(node, pkg string) (p Progress, machine string, vouched bool, err error)
	// remember is given each record that is read, stored or removed.
	remember(pkg string, p Progress)
	// disagree is told that the fleet's record was not the machine's.
	disagree(pkg string, stored, own Progress)
}

type nodeInfo struct {
	fleet.Identity
	allowed bool
	// facts are the machine's, less those that are only remembered.
	facts  map[string]string
	bootID string

	passing         string
	unjudged, unfit bool
}

// participant takes one node through one package. The agent may be killed at any moment, so the
// stored records hold all that is needed to continue.
type participant struct {
	rollouts reader
	host     host
	files    Spec // the last that were read

	unrecorded stepResult
	// owed is set while this node may have left shared work undone, and why says how much.
	owed bool
	why  occasion
	// watched are the nodes that this one admitted, until they begin. If it watched any
	// others, a whole fleet would poll for as long as a rollout lasts.
	watched []string
	// checksAny asks for one look at the places that others gave out. With adopts, it watches those too,
	// since an earlier agent on this node may have given them.
	checksAny, adopts bool
	// keepUntil is the end of the grace after a restore.
	keepUntil time.Time

	backoff retry.Backoff
	retryAt time.Time
	// retryFor is the rollout's last write. Any other, as by "rollout retry", ends the wait.
	retryFor int64
	// wakeAt is when the last decision wants another, or zero. It may have passed since.
	wakeAt time.Time
}

func newParticipant(store kv.Store, host host, pkg string) *participant {
	return &participant{rollouts: reader{store: store, pkg: pkg}, host: host, owed: true, why: routine, checksAny: true, adopts: true,
		backoff: retry.Backoff{First: time.Second, Max: 5 * time.Minute}}
}

func (n *participant) owe(why occasion) { n.owed, n.why = true, max(n.why, why) }

func (n *participant) wakeBy(at time.Time) {
	if n.wakeAt.IsZero() || at.Before(n.wakeAt) {
		n.wakeAt = at
	}
}

// advance goes on until the node is complete or has to wait.
func (n *participant) advance(ctx context.Context) error {
	for {
		if more, err := n.advanceOnce(ctx); err != nil || !more {
			return err
		}
	}
}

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

// advanceOnce stores one decision, and carries it out.
func (n *participant) advanceOnce(ctx context.Context) (more bool, err error) {
	n.wakeAt = time.Time{}
	t := turn{node: n.host.nodeInfo()}
	if t.node.Lease == 0 {
		return false, nil
	}
	if again, err := n.read(ctx, &t); err != nil || again {
		return again, err
	}
	// Without a rollout the record stays as it is, since the machine still has the package.
	next, needsPlace := t.progress, t.progress.Working
	if t.r.Revision != 0 {
		next, needsPlace = decide(t.decisionInput)
	} else if !next.Started {
		next = Progress{}
	}
	next, stored, err := n.store(ctx, t, next, needsPlace)
	if err != nil || !stored {
		return true, err
	}
	if changed, err := n.share(ctx, t, next); err != nil || changed {
		return true, err
	}
	if next.Running != "" && t.r.Revision != 0 {
		return true, n.run(ctx, t, next)
	}
	if next.State == api.RolloutErroring && !t.retryDue {
		n.wakeBy(n.retryAt)
	}
	return false, nil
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
	if t.queue, err = store.Stat(ctx, t.r.format().queueKey(pkg, name)); err != nil {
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

func (n *participant) run(ctx context.Context, t turn, p Progress) (err error) {
	spec := t.r.specOf(p)
	if !p.waits() && spec.Files == nil && spec.Summary.Files != "" {
		if n.files.Summary.Files != spec.Summary.Files {
			files, err := withFiles(ctx, n.rollouts.store, spec)
			if err != nil {
				return err
			}
			n.files = files
		}
		spec.Files = n.files.Files
	}
	output, err := n.host.run(ctx, t.node.Name, t.r, spec, p)
	if ctx.Err() != nil { // the agent is stopping, which is no failure of the step
		return ctx.Err()
	}
	if p.State != api.RolloutErroring || p.waits() { // looking again harms nothing
		n.backoff.Reset()
	}
	switch n.unrecorded, n.retryAt = (stepResult{run: p.Runs}), (time.Time{}); {
	case errors.Is(err, errSuperseded):
		n.unrecorded = stepResult{}
	case err != nil:
		n.unrecorded.error, n.unrecorded.output = err.Error(), output
		n.retryAt, n.retryFor = time.Now().Add(n.backoff.Next()), t.r.entry.Revision
	}
	return nil
}

// leave takes a node that has not begun out of the queue, and gives up its place.
func (n *participant) leave(ctx context.Context, node string) error {
	store, pkg := n.rollouts.store, n.rollouts.pkg
	if _, err := store.Commit(ctx, nil, kv.Delete(plainFormat.queueKey(pkg, node)), kv.Delete(guardedFormat.queueKey(pkg, node))); err != nil {
		return err
	}
	p, progress, err := kv.Read[Progress](ctx, store, progressKey(pkg, node))
	if err != nil || p.Working {
		return err
	}
	place, err := store.Stat(ctx, placeKey(node, pkg))
	if err != nil || place.Revision == 0 {
		return err
	}
	if _, err = store.Commit(ctx, []kv.Guard{progress.Unchanged(), place.Unchanged()}, giveUpPlace(pkg, node)...); err == nil {
		_, err = admit(ctx, &n.rollouts)
	}
	return err
}
