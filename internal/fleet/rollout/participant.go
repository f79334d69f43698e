package rollout

import (
	"bytes"
	"context"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/retry"
)

// host is the machine that a participant acts on.
type host interface {
	// nodeInfo is asked before every decision.
	nodeInfo() nodeInfo
	// run carries out the record's running step.
	run(ctx context.Context, spec Spec, p Progress) (output string, err error)
	// report is given each record that is read or stored.
	report(pkg string, p Progress)
}

type nodeInfo struct {
	fleet.Identity
	allowed bool
	facts   map[string]string
	bootID  string
}

// participant takes one node through one package. The agent may be killed at any moment, so the
// stored records hold all that is needed to continue.
type participant struct {
	store kv.Store
	host  host
	pkg   string

	encoded []byte
	decoded Rollout

	unrecorded stepResult
	// coordinated is false while this node may have left shared work undone.
	coordinated bool

	backoff retry.Backoff
	retryAt time.Time
	// retryFor is the rollout's last write. Any other, as by "rollout retry", ends the wait.
	retryFor int64
	// backingOff is true if the last decision was to wait for retryAt, which may since have passed.
	backingOff bool
}

func newParticipant(store kv.Store, host host, pkg string) *participant {
	return &participant{store: store, host: host, pkg: pkg, backoff: retry.Backoff{First: time.Second, Max: 5 * time.Minute}}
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
	n.backingOff = false
	node := n.host.nodeInfo()
	if node.Lease == 0 {
		return false, nil
	}
	s, read, err := n.readInput(ctx, node)
	if err != nil {
		return false, err
	}
	next, needsPlace := Progress{}, false
	if read.rollout.Revision != 0 {
		next, needsPlace = decide(s)
	}

	if ops := n.changes(node, s, read, next, needsPlace); ops != nil {
		// Only a step that simply follows another leaves the shared work as it was.
		n.coordinated = n.coordinated && s.hasPlace && next.Running != ""
		guards := []kv.Guard{read.rollout.Unchanged(), read.progress.Unchanged(), read.place.Unchanged()}
		if stored, err := n.store.Commit(ctx, guards, ops...); err != nil || !stored {
			return true, err
		}
	}
	n.host.report(n.pkg, next)

	if !n.coordinated {
		if err := coordinate(ctx, n.store, n.pkg, next.failedOnConfig() || s.rollout.Paused && s.hasPlace); err != nil {
			return false, err
		}
		n.coordinated = true
	}
	if next.Running == "" {
		n.backingOff = next.State == api.RolloutErroring && !s.retryDue
		return false, nil
	}

	output, err := n.host.run(ctx, s.rollout.Spec, next)
	if ctx.Err() != nil { // the agent is stopping, which is no failure of the step
		return false, ctx.Err()
	}
	n.unrecorded = stepResult{run: next.Runs}
	if next.State != api.RolloutErroring {
		n.backoff.Reset()
	}
	if n.retryAt = (time.Time{}); err != nil {
		n.unrecorded.error, n.unrecorded.output = err.Error(), output
		n.retryAt, n.retryFor = time.Now().Add(n.backoff.Next()), read.rollout.Revision
	}
	return true, nil
}

type entries struct{ rollout, progress, place, queue kv.Entry }

func (n *participant) readInput(ctx context.Context, node nodeInfo) (s decisionInput, read entries, err error) {
	if s.rollout, read.rollout, err = n.readRollout(ctx); err != nil {
		return s, read, err
	}
	if s.progress, read.progress, err = kv.Read[Progress](ctx, n.store, progressKey(n.pkg, node.Name)); err != nil {
		return s, read, err
	}
	if read.place, err = n.store.Get(ctx, placeKey(node.Name, n.pkg)); err != nil {
		return s, read, err
	}
	if s.hasPlace = read.place.Revision != 0; s.hasPlace && !s.progress.Working {
		// The budget may have been lowered since the place was given.
		holders, _, err := kv.Read[[]string](ctx, n.store, budgetKey(n.pkg))
		if err != nil {
			return s, read, err
		}
		s.hasPlace = len(holders) <= s.rollout.Places
	}
	if !s.hasPlace {
		read.queue, err = n.store.Get(ctx, queueKey(n.pkg, node.Name))
	}
	if s.progress.Running == "" { // so that it is not taken for the result of a later run with the same number
		n.unrecorded = stepResult{}
	}
	s.result, s.bootID, s.allowed, s.selected = n.unrecorded, node.bootID, node.allowed, s.rollout.Spec.selects(node.facts)
	s.retryDue = !time.Now().Before(n.retryAt) || n.retryFor != read.rollout.Revision && s.progress.Running == ""
	return s, read, err
}

// readRollout decodes a record once, since it may hold a megabyte of files.
func (n *participant) readRollout(ctx context.Context) (Rollout, kv.Entry, error) {
	entry, err := n.store.Get(ctx, rolloutKey(n.pkg))
	if err != nil || bytes.Equal(entry.Value, n.encoded) {
		return n.decoded, entry, err
	}
	r, err := kv.Decode[Rollout](entry)
	if err == nil {
		n.encoded, n.decoded = entry.Value, r
	}
	return r, entry, err
}

func (n *participant) changes(node nodeInfo, s decisionInput, read entries, next Progress, needsPlace bool) []kv.Op {
	var ops []kv.Op
	switch next {
	case s.progress:
	case Progress{}:
		ops = append(ops, kv.Delete(read.progress.Key))
	default:
		ops = append(ops, kv.Put(read.progress.Key, next, 0))
	}
	if read.place.Revision != 0 && (!s.hasPlace || !needsPlace) {
		ops = append(ops, giveUpPlace(n.pkg, node.Name)...)
	}
	switch {
	case s.hasPlace:
	case needsPlace && read.queue.Lease != node.Lease:
		ops = append(ops, kv.Put(read.queue.Key, mark{}, node.Lease))
	case !needsPlace && read.queue.Revision != 0:
		ops = append(ops, kv.Delete(read.queue.Key))
	}
	return ops
}
