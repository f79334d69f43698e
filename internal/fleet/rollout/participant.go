package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/retry"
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
