package rollout

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// admitBatch keeps one admission within etcd's 128 operations.
const admitBatch = 40

const rolloutsPrefix = "rollouts/"

func rolloutKey(pkg string) string { return rolloutsPrefix + pkg }
func budgetKey(pkg string) string  { return "budget/" + pkg }

// With an empty last part, these give a prefix.
func progressKey(pkg, node string) string { return "progress/" + pkg + "/" + url.PathEscape(node) }
func queueKey(pkg, node string) string    { return "queue/" + pkg + "/" + url.PathEscape(node) }
func releasedKey(pkg, node string) string { return "released/" + pkg + "/" + url.PathEscape(node) }
func placeKey(node, pkg string) string    { return "places/" + url.PathEscape(node) + "/" + pkg }

func lastPart(entry kv.Entry) string {
	name, _ := url.PathUnescape(entry.Key[strings.LastIndex(entry.Key, "/")+1:])
	return name
}

// mark is the value of a key that only has to exist.
type mark struct{}

// giveUpPlace does not touch the budget key, so nodes that finish together do not contend.
func giveUpPlace(pkg, node string) []kv.Op {
	return []kv.Op{kv.Delete(placeKey(node, pkg)), kv.Put(releasedKey(pkg, node), mark{}, 0)}
}

// coordinate does the work that all nodes share: it hands out free places, opens
// the gate, and ends a deletion. Whoever changes what those depend on calls it.
//
// Checking the gate reads every node's record, so it is tried only when no node is at work,
// or when the caller has a reason of its own.
func coordinate(ctx context.Context, store kv.Store, pkg string, tryGate bool) error {
	idle, err := admit(ctx, store, pkg)
	for again := idle || tryGate; again && err == nil; {
		again, err = finalize(ctx, store, pkg, idle)
	}
	return err
}

// admit reports whether it saw nobody holding a place or wanting one.
//
// It gives up on losing a race, which keeps the work linear in the number of nodes.
// That is safe because the winner always reads the keys again, and so finds the same work.
func admit(ctx context.Context, store kv.Store, pkg string) (idle bool, err error) {
	for {
		r, rollout, err := kv.Read[Rollout](ctx, store, rolloutKey(pkg))
		if err != nil || rollout.Revision == 0 {
			return false, err
		}
		holders, budget, err := kv.Read[[]string](ctx, store, budgetKey(pkg))
		if err != nil {
			return false, err
		}
		leaving, err := store.Head(ctx, releasedKey(pkg, ""), admitBatch)
		if err != nil {
			return false, err
		}
		var ops []kv.Op
		for _, entry := range leaving {
			holders = slices.DeleteFunc(holders, func(node string) bool { return node == lastPart(entry) })
			ops = append(ops, kv.Delete(entry.Key))
		}
		if free := min(r.Places-len(holders), admitBatch); free > 0 {
			queue, err := store.Head(ctx, queueKey(pkg, ""), free)
			if err != nil {
				return false, err
			}
			for _, entry := range queue {
				// A node that is still listed as a holder is releasing its place, and is admitted after that.
				if node := lastPart(entry); !slices.Contains(holders, node) {
					holders = append(holders, node)
					ops = append(ops, kv.Delete(entry.Key), kv.Put(placeKey(node, pkg), mark{}, 0))
				}
			}
		}
		if ops == nil {
			return len(holders) == 0, nil
		}
		won, err := store.Commit(ctx, []kv.Guard{rollout.Unchanged(), budget.Unchanged()}, append(ops, kv.Put(budget.Key, holders, 0))...)
		if err != nil || !won {
			return false, err
		}
	}
}

// finalize opens the gate or ends a deletion, and reports whether it lost a race.
func finalize(ctx context.Context, store kv.Store, pkg string, idle bool) (again bool, err error) {
	r, rollout, err := kv.Read[Rollout](ctx, store, rolloutKey(pkg))
	if err != nil || r.Pending == nil && (!r.Deleting || !idle) {
		return false, err
	}
	nodes, revision, err := readProgress(ctx, store, pkg)
	if err != nil {
		return false, err
	}
	var records []Progress
	for _, p := range nodes {
		records = append(records, p)
	}

	guards := []kv.Guard{rollout.Unchanged(), {Key: progressKey(pkg, ""), Prefix: true, Revision: revision}}
	var ops []kv.Op
	switch {
	case r.Deleting && len(nodes) == 0:
		ops = []kv.Op{kv.Delete(rollout.Key), kv.Delete(budgetKey(pkg))}
	case r.Pending != nil && gateOpens(r, records):
		ops = []kv.Op{kv.Put(rollout.Key, r.released(), 0)}
	default:
		return false, nil
	}
	won, err := store.Commit(ctx, guards, ops...)
	if won { // an admit that lost to this write relies on this node to read the keys again
		_, err = admit(ctx, store, pkg)
	}
	return !won, err
}

func readProgress(ctx context.Context, store kv.Store, pkg string) (map[string]Progress, int64, error) {
	entries, revision, err := store.List(ctx, progressKey(pkg, ""))
	nodes := make(map[string]Progress, len(entries))
	for _, entry := range entries {
		if err == nil {
			nodes[lastPart(entry)], err = kv.Decode[Progress](entry)
		}
	}
	return nodes, revision, err
}
