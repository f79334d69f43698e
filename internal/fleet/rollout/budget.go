package rollout

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const (
	// admitBatch keeps one admission within etcd's 128 operations.
	admitBatch = 24
	// firstBatch is small, since most nodes that finish together lose the race, and send theirs in vain.
	firstBatch = 2
)

// budget is how many places are taken, those that are being given up included. Format 1
// stores their holders' names, and format 2 only the count.
type budget struct {
	entry  kv.Entry
	format format
	names  []string
	count  int
	unread bool // the names have been left out
}

func readBudget(ctx context.Context, store kv.Store, pkg string, f format) (b budget, err error) {
	if b.format = f; f == guardedFormat {
		b.count, b.entry, err = kv.Read[int](ctx, store, f.budgetKey(pkg))
		return b, err
	}
	b.names, b.entry, err = kv.Read[[]string](ctx, store, f.budgetKey(pkg))
	b.count = len(b.names)
	return b, err
}

// countBudget is readBudget, but may leave the names out. Beside its list, format 1 has a count,
// which holds unless the first release has written the list since.
func countBudget(ctx context.Context, store kv.Store, pkg string, f format) (budget, error) {
	if f == plainFormat {
		count, counted, err := kv.Read[int](ctx, store, takenKey(pkg))
		if err != nil {
			return budget{}, err
		}
		if list, err := store.Stat(ctx, f.budgetKey(pkg)); err != nil || list.Revision == counted.Revision {
			return budget{entry: list, format: f, count: count, unread: true}, err
		}
	}
	return readBudget(ctx, store, pkg, f)
}

// readNames keeps the entry that was counted, so a write fails if the list has changed since.
func (b *budget) readNames(ctx context.Context, store kv.Store) (err error) {
	if b.unread {
		b.names, _, err = kv.Read[[]string](ctx, store, b.entry.Key)
		b.unread = false
	}
	return err
}

func (b *budget) add(node string) {
	if b.count++; b.format == plainFormat {
		b.names = append(slices.DeleteFunc(b.names, func(name string) bool { return name == node }), node)
		b.count = len(b.names)
	}
}

func (b *budget) remove(node string) {
	if b.count = max(b.count-1, 0); b.format == plainFormat {
		b.names = slices.DeleteFunc(b.names, func(name string) bool { return name == node })
		b.count = len(b.names)
	}
}

func (b budget) put() []kv.Op {
	if b.format == guardedFormat {
		return []kv.Op{kv.Put(b.entry.Key, b.count, 0)}
	}
	return []kv.Op{kv.Put(b.entry.Key, b.names, 0), kv.Put(takenKey(lastPart(b.entry)), len(b.names), 0)}
}

// holders returns the nodes that have a place in name order, and perhaps those that are giving one up.
func holders(ctx context.Context, store kv.Store, pkg string, leaving bool) (names []string, err error) {
	_, err = store.Scan(ctx, placesPrefix, "", func(entry kv.Entry) bool {
		if escaped, found := strings.CutSuffix(strings.TrimPrefix(entry.Key, placesPrefix), "/"+pkg); found {
			name, _ := url.PathUnescape(escaped)
			names = append(names, name)
		}
		return true
	})
	if err == nil && leaving {
		_, err = store.Scan(ctx, releasedKey(pkg, ""), "", func(entry kv.Entry) bool {
			names = append(names, lastPart(entry))
			return true
		})
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), err
}

// giveUpPlace does not touch the budget key, so nodes that finish together do not contend.
func giveUpPlace(pkg, node string) []kv.Op {
	return []kv.Op{kv.Delete(placeKey(node, pkg)), kv.Delete(admittedKey(pkg, node)), kv.Put(releasedKey(pkg, node), mark{}, 0)}
}

// admission is what admit saw and did.
type admission struct {
	idle     bool     // nobody holds a place or wants one
	admitted []string // the nodes that it gave a place, or may have
	wrote    bool
}

// admit hands out the free places. It gives up on losing a race, which keeps the work linear
// in the number of nodes. That is safe because the winner always reads the keys again, and so
// finds the same work.
func admit(ctx context.Context, rollouts *reader) (a admission, err error) {
	store, pkg := rollouts.store, rollouts.pkg
	for batch := firstBatch; ; batch = min(4*batch, admitBatch) {
		r, err := rollouts.read(ctx)
		if err != nil || r.Revision == 0 {
			return a, err
		}
		b, err := countBudget(ctx, store, pkg, r.format())
		if err != nil {
			return a, err
		}
		leaving, err := store.Head(ctx, releasedKey(pkg, ""), batch)
		if err != nil {
			return a, err
		}
		if len(leaving) > 0 {
			if err := b.readNames(ctx, store); err != nil {
				return a, err
			}
		}
		guards, ops := append(r.unchanged(), b.entry.Unchanged()), []kv.Op{}
		for _, entry := range leaving {
			b.remove(lastPart(entry))
			ops = append(ops, kv.Delete(entry.Key))
		}
		var queue []kv.Entry
		// Places are given only once every release has been counted.
		if free := min(r.Places-b.count, batch); free > 0 && len(leaving) < batch {
			if queue, err = store.Head(ctx, r.format().queueKey(pkg, ""), free); err != nil {
				return a, err
			}
		}
		if len(queue) > 0 {
			if err := b.readNames(ctx, store); err != nil {
				return a, err
			}
		}
		for _, entry := range queue {
			node := lastPart(entry)
			// A node that gave up its place after that was read calls this function too.
			if !slices.ContainsFunc(leaving, func(e kv.Entry) bool { return lastPart(e) == node }) {
				guards = append(guards, kv.Guard{Key: releasedKey(pkg, node)})
			}
			b.add(node)
			ops = append(ops, kv.Delete(entry.Key), kv.Put(placeKey(node, pkg), mark{}, 0), kv.Put(admittedKey(pkg, node), mark{}, 0))
		}
		if len(ops) == 0 {
			a.idle = b.count == 0
			return a, nil
		}
		won, err := store.Commit(ctx, guards, append(ops, b.put()...)...)
		if err != nil || won {
			a.admitted = append(a.admitted, lastParts(queue)...)
		}
		if err != nil || !won {
			return a, err
		}
		a.wrote = true
	}
}

// freeUnusedPlaces takes back the places of those of some nodes that left before their first
// step. It returns those that still have to begin.
func freeUnusedPlaces(ctx context.Context, store kv.Store, pkg string, nodes []string) (unused []string, err error) {
	for _, node := range nodes {
		if admitted, err := store.Stat(ctx, admittedKey(pkg, node)); err != nil {
			return nil, err
		} else if admitted.Revision == 0 {
			continue
		}
		p, progress, err := kv.Read[Progress](ctx, store, progressKey(pkg, node))
		if err != nil {
			return nil, err
		}
		place, err := store.Stat(ctx, placeKey(node, pkg))
		if err != nil {
			return nil, err
		}
		guards, ops := []kv.Guard{progress.Unchanged(), place.Unchanged()}, []kv.Op{kv.Delete(admittedKey(pkg, node))}
		if !p.Working && place.Revision != 0 { // otherwise the first release has left the mark
			guards, ops = append(guards, fleet.Absent(node)), giveUpPlace(pkg, node)
		}
		if done, err := store.Commit(ctx, guards, ops...); err != nil {
			return nil, err
		} else if !done {
			unused = append(unused, node)
		}
	}
	return unused, nil
}

// freeAnyUnusedPlaces is freeUnusedPlaces for the first nodes that have yet to begin, whoever admitted them.
func freeAnyUnusedPlaces(ctx context.Context, store kv.Store, pkg string) (unused []string, err error) {
	for {
		marks, err := store.Head(ctx, admittedKey(pkg, ""), admitBatch)
		if err != nil {
			return nil, err
		}
		if unused, err = freeUnusedPlaces(ctx, store, pkg, lastParts(marks)); err != nil || len(marks) < admitBatch || len(unused) > 0 {
			return unused, err
		}
	}
}

// reclaimPlace gives a node that is at work the place that etcd has lost, even past the
// budget, so that no other begins in its stead. The record is the node's own.
func reclaimPlace(ctx context.Context, rollouts *reader, node string, own Progress) error {
	store, pkg := rollouts.store, rollouts.pkg
	for {
		p, progress, err := kv.Read[Progress](ctx, store, progressKey(pkg, node))
		if err != nil || p.Machine == own.Machine && p.Serial > own.Serial {
			return err
		}
		place, err := store.Stat(ctx, placeKey(node, pkg))
		if err != nil || place.Revision != 0 {
			return err
		}
		r, err := rollouts.read(ctx)
		if err != nil {
			return err
		}
		b, err := readBudget(ctx, store, pkg, r.format())
		if err != nil {
			return err
		}
		released, err := store.Stat(ctx, releasedKey(pkg, node))
		if err != nil {
			return err
		}
		if released.Revision == 0 { // otherwise it is still counted
			b.add(node)
		}
		guards := append(r.unchanged(), progress.Unchanged(), place.Unchanged(), b.entry.Unchanged(), released.Unchanged())
		won, err := store.Commit(ctx, guards, append(b.put(), kv.Put(place.Key, mark{}, 0), kv.Put(progress.Key, own, 0),
			kv.Delete(released.Key), kv.Delete(r.format().queueKey(pkg, node)))...)
		if err != nil || won {
			return err
		}
	}
}
