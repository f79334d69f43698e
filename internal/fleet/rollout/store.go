package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// stored is a rollout as it was read. Its Revision is 0 if there is none.
type stored struct {
	Rollout
	pkg   string
	entry kv.Entry // without its value
}

func decodeRollout(entry kv.Entry) (stored, error) {
	r, err := kv.Decode[Rollout](entry)
	if r.Spec = r.Spec.summarized(true); r.Pending != nil {
		r.Pending = new(r.Pending.summarized(true))
	}
	entry.Value = nil
	return stored{r, lastPart(entry), entry}, err
}

func readRollout(ctx context.Context, store kv.Store, pkg string) (stored, error) {
	// Format 2 is read last too, or a package that moves there between two reads would seem gone.
	var entry kv.Entry
	for _, f := range []format{guardedFormat, plainFormat, guardedFormat} {
		var err error
		if entry, err = store.Get(ctx, f.rolloutKey(pkg)); err != nil {
			return stored{}, err
		} else if entry.Revision != 0 {
			break
		}
	}
	return decodeRollout(entry)
}

// unchanged guards that the rollout is as it was read, or still missing.
func (s stored) unchanged() []kv.Guard {
	if s.entry.Revision == 0 {
		return []kv.Guard{{Key: plainFormat.rolloutKey(s.pkg)}, {Key: guardedFormat.rolloutKey(s.pkg)}}
	}
	return []kv.Guard{s.entry.Unchanged()}
}

// reader reads one package's rollout once for each write, since format 1 holds its files.
type reader struct {
	store kv.Store
	pkg   string
	// mirrored may be nil. It returns the rollout if a watch has, or soon has, that write.
	mirrored func(ctx context.Context, entry kv.Entry) (stored, bool)
	last     stored
}

func (r *reader) read(ctx context.Context) (stored, error) {
	for _, f := range []format{r.last.format(), r.last.format().other()} {
		entry, err := r.store.Stat(ctx, f.rolloutKey(r.pkg))
		switch {
		case err != nil:
			return stored{}, err
		case entry.Revision == 0:
			continue
		case r.mirrored != nil:
			if s, ok := r.mirrored(ctx, entry); ok {
				r.last = s
				return s, nil
			}
		case entry.Key == r.last.entry.Key && entry.Revision == r.last.entry.Revision:
			return r.last, nil
		}
		break
	}
	s, err := readRollout(ctx, r.store, r.pkg)
	if err == nil {
		r.last = s
	}
	return s, err
}

// withFiles returns a spec with its files, which format 2 and the history store apart.
func withFiles(ctx context.Context, store kv.Store, spec Spec) (Spec, error) {
	if spec.Files != nil || spec.Summary.Files == "" {
		return spec, nil
	}
	files, entry, err := kv.Read[map[string]string](ctx, store, filesKey(spec.Name, spec.Summary.Files))
	if spec.Files = files; err == nil && entry.Revision == 0 {
		err = fmt.Errorf("the fleet's record %s is missing; apply the package again", entry.Key)
	}
	return spec, err
}

// change is one transaction on a rollout.
type change struct {
	store  kv.Store
	before stored
	guards []kv.Guard
	ops    []kv.Op
}

func newChange(store kv.Store, before stored) *change {
	return &change{store: store, before: before, guards: before.unchanged()}
}

func (c *change) add(ops ...kv.Op) {
	for _, op := range ops {
		// etcd refuses a transaction that writes one key twice.
		c.ops = append(slices.DeleteFunc(c.ops, func(earlier kv.Op) bool { return earlier.Key == op.Key && earlier.Prefix == op.Prefix }), op)
	}
}

// write stores a rollout in the format that its settings need, and reports whether no other write came first.
func (c *change) write(ctx context.Context, after Rollout) (won bool, err error) {
	pkg, f := c.before.pkg, after.format()
	if c.before.Revision == 0 || c.before.format() != f {
		if err := c.moveBudget(ctx, f); err != nil {
			return false, err
		}
	}
	if after.Spec, err = c.inFormat(ctx, f, after.Spec); err != nil {
		return false, err
	}
	if after.Pending != nil {
		pending, err := c.inFormat(ctx, f, *after.Pending)
		if after.Pending = &pending; err != nil {
			return false, err
		}
	}
	c.add(kv.Put(f.rolloutKey(pkg), after, 0))
	return c.store.Commit(ctx, c.guards, c.ops...)
}

func (c *change) inFormat(ctx context.Context, f format, spec Spec) (Spec, error) {
	if f == guardedFormat {
		return c.keepFiles(ctx, spec)
	}
	spec, err := withFiles(ctx, c.store, spec)
	spec.Summary = Summary{}
	return spec, err
}

// keepFiles stores a spec's files apart, unless they are there, and returns the rest.
func (c *change) keepFiles(ctx context.Context, spec Spec) (Spec, error) {
	if spec = spec.summarized(true); len(spec.Files) > 0 {
		entry, err := c.store.Stat(ctx, filesKey(spec.Name, spec.Summary.Files))
		if err != nil {
			return spec, err
		}
		if entry.Revision == 0 {
			c.add(kv.Put(entry.Key, spec.Files, 0))
		}
	}
	return spec.summarized(false), nil
}

// moveBudget carries the places over to a format. The nodes that wait queue again by themselves.
func (c *change) moveBudget(ctx context.Context, to format) error {
	pkg, from := c.before.pkg, c.before.format()
	b, err := readBudget(ctx, c.store, pkg, from)
	if err != nil {
		return err
	}
	if c.guards = append(c.guards, b.entry.Unchanged()); from == to {
		return nil
	}
	moved := budget{entry: kv.Entry{Key: to.budgetKey(pkg)}, format: to, count: b.count}
	// The first release reads this before it applies a package, and so refuses to apply this one.
	refusal := kv.Op{Key: progressKey(pkg, ""), Value: []byte(`{"format":2}`)}
	if to == plainFormat {
		refusal = kv.Delete(refusal.Key)
		if moved.names, err = holders(ctx, c.store, pkg, true); err != nil {
			return err
		}
	}
	c.add(moved.put()...)
	c.add(refusal, kv.Delete(b.entry.Key), kv.Delete(from.rolloutKey(pkg)), deleteAll(from.queueKey(pkg, "")))
	return nil
}

// eachProgress visits the nodes' records until visit returns false. In format 2 it leaves
// out those of the first release, whose agents take no part.
func eachProgress(ctx context.Context, store kv.Store, pkg string, f format, visit func(node string, p Progress) bool) (revision int64, err error) {
	var bad error
	revision, err = store.Scan(ctx, progressKey(pkg, ""), "", func(entry kv.Entry) bool {
		if lastPart(entry) == "" {
			return true
		}
		var p Progress
		p, bad = kv.Decode[Progress](entry)
		return bad == nil && (f == guardedFormat && p.Machine == "" || visit(lastPart(entry), p))
	})
	return revision, cmp.Or(err, bad)
}

// readAll returns every rollout, in name order. Where a package is in both formats, format 2 wins.
func readAll(ctx context.Context, store kv.Store) ([]stored, error) {
	var bad error
	named := map[string]stored{}
	_, err := store.Scan(ctx, rolloutsPrefix, "", func(entry kv.Entry) bool {
		named[lastPart(entry)], bad = decodeRollout(entry)
		return bad == nil
	})
	return slices.SortedFunc(maps.Values(named), func(a, b stored) int { return cmp.Compare(a.pkg, b.pkg) }), cmp.Or(err, bad)
}
