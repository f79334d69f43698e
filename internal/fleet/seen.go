package fleet

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const (
	seenPrefix = "seen/"
	// maxSeenFacts is in bytes.
	maxSeenFacts = 2 << 10
	// maxGone is how many nodes that have left are remembered.
	maxGone = 1000
	// pruneBatch fits in one commit. It also limits what a new node removes when an outage has made the whole fleet look gone.
	pruneBatch = 50
)

// seenFacts say which machine it was and how it was doing, the most telling first.
var seenFacts = []string{"unique.hostname", "unique.network.ip-address", "conditions.failing", "meta.", "condition."}

// seen is written with a node's record, but has no lease, and so outlasts it.
type seen struct {
	Time  time.Time         `json:"time"`
	Facts map[string]string `json:"facts"`
}

func seenKey(name string) string { return seenPrefix + url.PathEscape(name) }

func newSeen(facts map[string]string, now time.Time) seen {
	s, size := seen{now, map[string]string{}}, 0
	keys := slices.Sorted(maps.Keys(facts))
	for _, prefix := range seenFacts {
		for _, key := range keys {
			if cost := len(key) + len(facts[key]); strings.HasPrefix(key, prefix) && size+cost <= maxSeenFacts {
				s.Facts[key], size = facts[key], size+cost
			}
		}
	}
	return s
}

// goneNames returns the nodes that were seen and are not live, in name order, and the keys of the live ones.
func goneNames(ctx context.Context, store kv.Store) (names, live []string, err error) {
	// In this order, a node that joins meanwhile is not taken for gone.
	known, err := store.Keys(ctx, seenPrefix)
	if err != nil {
		return nil, nil, err
	}
	live, err = store.Keys(ctx, nodesPrefix)
	for _, key := range known {
		if _, found := slices.BinarySearch(live, nodesPrefix+strings.TrimPrefix(key, seenPrefix)); !found {
			names = append(names, nameOf(seenPrefix, key))
		}
	}
	slices.Sort(names)
	return names, live, err
}

// ListWithGone is [List], with the nodes that have left among the others.
func ListWithGone(ctx context.Context, store kv.Store, after string, visit func(Listed) bool) error {
	gone, keys, err := goneNames(ctx, store)
	if err != nil {
		return err
	}
	gone = slices.DeleteFunc(gone, func(name string) bool { return name <= after })
	more := true
	visitNextGone := func() {
		name := gone[0]
		gone = gone[1:]
		var entry kv.Entry
		if entry, err = store.Get(ctx, seenKey(name)); err != nil || entry.Revision == 0 {
			more = err == nil
			return
		}
		last, bad := kv.Decode[seen](entry)
		if bad != nil {
			last = seen{Facts: map[string]string{}}
		}
		more = visit(Listed{Name: name, Facts: encodeFacts(last.Facts), Err: bad, Gone: true, LastSeen: last.Time})
	}
	listErr := listKeys(ctx, store, keys, after, func(live Listed) bool {
		for more && len(gone) > 0 && gone[0] < live.Name {
			visitNextGone()
		}
		if len(gone) > 0 && gone[0] == live.Name { // it has just come back
			gone = gone[1:]
		}
		more = more && visit(live)
		return more
	})
	for listErr == nil && more && len(gone) > 0 {
		visitNextGone()
	}
	return cmp.Or(listErr, err)
}

// Forget removes what is remembered of a node that has left, and returns a phrase for it.
func Forget(ctx context.Context, store kv.Store, name string) ([]string, error) {
	entry, err := store.Stat(ctx, seenKey(name))
	if err != nil || entry.Revision == 0 {
		return nil, err
	}
	done, err := store.Commit(ctx, []kv.Guard{Absent(name)}, kv.Delete(seenKey(name)), kv.Delete(historyKey(name)))
	if !done {
		return nil, err
	}
	return []string{"its last record and its history"}, nil
}

// prune is for a node with a new name, the only thing that adds to what is remembered. It costs
// two counts, until there are too many. Then it forgets those that were seen longest ago.
func prune(ctx context.Context, store kv.Store) error {
	known, err := store.Count(ctx, seenPrefix)
	if err != nil || known <= maxGone {
		return err
	}
	live, err := store.Count(ctx, nodesPrefix)
	if err != nil || known-live <= maxGone {
		return err
	}
	gone, _, err := goneNames(ctx, store)
	if err != nil {
		return err
	}
	times := map[string]time.Time{}
	if _, err := store.Scan(ctx, seenPrefix, "", func(entry kv.Entry) bool {
		if last, err := kv.Decode[seen](entry); err == nil {
			times[nameOf(seenPrefix, entry.Key)] = last.Time
		}
		return true
	}); err != nil {
		return err
	}
	gone = slices.DeleteFunc(gone, func(name string) bool { return times[name].IsZero() })
	slices.SortStableFunc(gone, func(a, b string) int { return times[a].Compare(times[b]) })
	var guards []kv.Guard
	var ops []kv.Op
	for _, name := range gone[:min(len(gone), pruneBatch)] {
		guards, ops = append(guards, Absent(name)), append(ops, kv.Delete(seenKey(name)), kv.Delete(historyKey(name)))
	}
	_, err = store.Commit(ctx, guards, ops...)
	return err
}
