package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const (
	// maxHistory is how many revisions are kept, beside the one that an undo returns to.
	maxHistory = 10
	// maxNamed bounds the files that a change names, and the failures that a revision lists.
	maxNamed = 50
	// maxTrimmed keeps the removal of old revisions and files within one transaction.
	maxTrimmed = 20
)

// Where an undo leads, if not to a revision.
const (
	backToNothing = 0
	backUnknown   = -1
)

// How a revision ended.
const (
	endedComplete = "complete"
	endedUndone   = "undone"
	endedFailed   = "failed"
	endedReplaced = "replaced"
)

// revision is one entry of a package's history.
type revision struct {
	Revision int    `json:"revision"`
	Spec     Spec   `json:"spec"` // without its files
	Applied  int64  `json:"applied,omitempty"`
	Change   string `json:"change,omitempty"`
	// Back is the revision that an undo returns to: the last before this one that was sound.
	Back  int    `json:"back"`
	Ended string `json:"ended,omitempty"`
}

// tally counts how the nodes have fared on a rollout's present revision.
type tally struct {
	r                           Rollout
	complete, erroring, waiting int
}

func newTally(r Rollout) *tally { return &tally{r: r} }

func (t *tally) add(p Progress) {
	switch {
	case p.isCompleteOn(t.r):
		t.complete++
	case p.isOn(t.r) && p.State == api.RolloutErroring:
		t.erroring++
	default:
		t.waiting++
	}
}

func (t *tally) ending() string {
	switch {
	case t.erroring > 0:
		return endedFailed
	case t.waiting > 0 || t.complete == 0:
		return endedReplaced
	}
	return endedComplete
}

// sound reports whether an undo may return here. One failing node among many does not rule
// that out, or an undo would skip what most of the fleet runs.
// A canary of all the nodes needs no promotion.
func (t *tally) sound() bool {
	return t.r.Undoes != 0 || t.complete > 0 && !t.r.inCanary() || t.ending() == endedComplete
}

type history []revision // oldest first

func readHistory(ctx context.Context, store kv.Store, pkg string) (h history, err error) {
	entries, _, err := store.List(ctx, historyPrefix(pkg))
	for _, entry := range entries {
		var one revision
		if err == nil {
			one, err = kv.Decode[revision](entry)
			h = append(h, one)
		}
	}
	return h, err
}

func (h history) find(number int) (revision, bool) {
	at := slices.IndexFunc(h, func(one revision) bool { return one.Revision == number })
	if at < 0 {
		return revision{}, false
	}
	return h[at], true
}

// present returns the entry of a rollout's revision. The first release writes none.
func (h history) present(r Rollout) revision {
	one, found := h.find(r.Revision)
	if !found || one.Spec.digest() != r.Spec.digest() {
		one = revision{Revision: r.Revision, Applied: r.Applied, Back: backUnknown}
		if _, follows := h.find(r.Revision - 1); follows || r.Revision == 1 {
			one.Back = r.Revision - 1
		}
	}
	one.Spec = r.Spec
	return one
}

// revise writes a rollout together with its history. The tally is of the revision before.
func (c *change) revise(ctx context.Context, after Rollout, t *tally) (won bool, err error) {
	before, pkg := c.before.Rollout, c.before.pkg
	h, err := readHistory(ctx, c.store, pkg)
	if err != nil {
		return false, err
	}
	last := h.present(before)
	next := revision{Revision: after.Revision, Applied: after.Applied, Change: "first install"}
	switch {
	case after.Revision == before.Revision:
		next = last
	case before.Revision != 0:
		if next.Change, err = c.describe(ctx, after); err != nil {
			return false, err
		}
		if next.Back, last.Ended = last.Back, t.ending(); after.Undoes != 0 {
			next.Back, last.Ended = backUnknown, endedUndone
		} else if t.sound() {
			next.Back = last.Revision
		}
		if h, err = c.keep(ctx, h, last); err != nil {
			return false, err
		}
	}
	if next.Spec = after.Spec; after.Revision != before.Revision {
		if base, found := h.find(next.Back); found && after.inCanary() {
			after.Base = &Base{base.Spec, base.Revision}
		}
		if err := c.seedCanaries(ctx, after); err != nil {
			return false, err
		}
	}
	if h, err = c.keep(ctx, h, next); err != nil {
		return false, err
	}
	c.trim(h, after)
	return c.write(ctx, after)
}

// keep stores an entry, and returns the history with it as the newest.
func (c *change) keep(ctx context.Context, h history, one revision) (_ history, err error) {
	one.Spec, err = c.keepFiles(ctx, one.Spec)
	c.add(kv.Put(historyKey(c.before.pkg, one.Revision), one, 0))
	return append(slices.DeleteFunc(h, func(other revision) bool { return other.Revision == one.Revision }), one), err
}

// trim removes the oldest revisions, and the files that nothing names any more.
func (c *change) trim(h history, after Rollout) {
	pkg, named, trimmed := c.before.pkg, map[string]bool{}, 0
	for i, one := range h {
		// One with a higher number is from a rollout that the first release has deleted.
		old := i < len(h)-maxHistory && one.Revision != h[len(h)-1].Back || one.Revision > after.Revision
		if old && trimmed < maxTrimmed {
			c.add(kv.Delete(historyKey(pkg, one.Revision)), deleteAll(failedKey(pkg, one.Revision, "")))
			trimmed++
		} else {
			named[one.Spec.Summary.Files] = true
		}
	}
	if after.Pending != nil {
		named[after.Pending.summarized(false).Summary.Files] = true
	}
	unnamed := []Spec{c.before.Spec}
	if c.before.Pending != nil {
		unnamed = append(unnamed, *c.before.Pending)
	}
	for _, one := range h {
		unnamed = append(unnamed, one.Spec)
	}
	for _, spec := range unnamed {
		if digest := spec.Summary.Files; digest != "" && !named[digest] {
			c.add(kv.Delete(filesKey(pkg, digest)))
		}
	}
}

// describe says what a new revision changes.
func (c *change) describe(ctx context.Context, after Rollout) (string, error) {
	if after.Undoes != 0 && after.Deleting {
		return fmt.Sprintf("undo of revision %d, by uninstalling", after.Undoes), nil
	}
	old, err := withFiles(ctx, c.store, c.before.Spec)
	if err != nil {
		return "", err
	}
	spec, err := withFiles(ctx, c.store, after.Spec)
	var parts []string
	if after.Undoes != 0 {
		parts = append(parts, fmt.Sprintf("undo of revision %d", after.Undoes))
	}
	if old.Version != spec.Version {
		parts = append(parts, fmt.Sprintf("version %s to %s", old.Version, spec.Version))
	}
	if names := differing(old.Files, spec.Files, func(a, b string) bool { return a == b }); len(names) > 0 {
		parts = append(parts, "files "+nameSome(names, maxNamed))
	}
	if names := differing(old.Steps, spec.Steps, func(a, b Action) bool { return encode(a) == encode(b) }); len(names) > 0 {
		parts = append(parts, "steps "+strings.Join(names, ", "))
	}
	if !maps.Equal(old.Selector, spec.Selector) || old.Budget != spec.Budget || encode(old.Guards) != encode(spec.Guards) {
		parts = append(parts, "settings")
	}
	return cmp.Or(strings.Join(parts, "; "), "applied again"), err
}

func differing[K ~string, V any](a, b map[K]V, equal func(a, b V) bool) (names []string) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))))) {
		was, had := a[name]
		if is, has := b[name]; had != has || !equal(was, is) {
			names = append(names, string(name))
		}
	}
	return names
}

func nameSome(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// History returns a package's revisions, oldest first. It outlasts an undo that uninstalled.
func History(ctx context.Context, store kv.Store, pkg string) ([]api.RolloutRevision, error) {
	r, err := readRollout(ctx, store, pkg)
	if err != nil {
		return nil, err
	}
	h, err := readHistory(ctx, store, pkg)
	if err != nil {
		return nil, err
	}
	if r.Revision == 0 && len(h) == 0 {
		return nil, unknown(pkg)
	}
	if r.Revision != 0 {
		status, err := statusOf(ctx, store, r)
		if err != nil {
			return nil, err
		}
		present := h.present(r.Rollout)
		present.Ended = summarize(status)
		h = append(slices.DeleteFunc(h, func(one revision) bool { return one.Revision >= r.Revision }), present)
	}
	var all []api.RolloutRevision
	for _, one := range h {
		shown := api.RolloutRevision{Revision: one.Revision, Version: one.Spec.Version, Change: one.Change, Outcome: cmp.Or(one.Ended, endedComplete), Failures: []api.RolloutFailure{}}
		if one.Applied != 0 {
			shown.Time = time.Unix(0, one.Applied).UTC()
		}
		failures, err := store.Head(ctx, failedKey(pkg, one.Revision, ""), maxNamed)
		if err != nil {
			return nil, err
		}
		for _, entry := range failures {
			f, _ := kv.Decode[Failure](entry) // the node's name says most of it
			shown.Failures = append(shown.Failures, api.RolloutFailure{Node: lastPart(entry), Step: string(f.Step), Error: f.Error})
		}
		all = append(all, shown)
	}
	return all, nil
}

// summarize says how the present revision is going.
func summarize(s api.RolloutStatus) string {
	switch {
	case s.Done:
		return endedComplete
	case slices.ContainsFunc(s.Nodes, func(n api.RolloutNode) bool { return n.State == api.RolloutErroring }):
		return "failing"
	case s.Canary != "" && s.Canary != api.CanaryPassed:
		return "at its canary"
	}
	return "in progress"
}
