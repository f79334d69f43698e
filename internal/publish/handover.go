package publish

import (
	"cmp"
	"context"
	"maps"
	"time"
)

const (
	// handoverLimit is how long a Node keeps labels for Node Feature Discovery to list. NFD
	// reads its files every minute, and may not be there at all.
	handoverLimit = 5 * time.Minute
	handoverPoll  = 2 * time.Second
)

// A handover withdraws a publisher whose block is gone. If another has taken its place
// as the writer of the Node's labels, the labels that both give stay, and stay current,
// until the other has them.
type handover struct {
	*publisher
	all      *Publishers
	deadline time.Time
	// uncordoned is set once the cordons are withdrawn, which wait for no label.
	uncordoned bool
}

// successor returns the configured publisher that labels the Node in the other way, or nil.
func (ps *Publishers) successor(name string) *publisher {
	labels := func(name string) bool {
		kind, _ := FindKind(ps.file.kinds, name)
		return kind.Labels
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.running {
		if !p.withdrawing && p.settings.Name != name && labels(name) && labels(p.settings.Name) {
			return p
		}
	}
	return nil
}

func (h *handover) want() (wanted, <-chan struct{}) {
	next := h.all.successor(h.settings.Name)
	if next == nil {
		return wanted{}, nil
	}
	node, changed := h.all.store.Watch()
	want := next.selectFrom(node)
	want.named, want.successor = Named{}, next
	return want, changed
}

// withdraw reports whether nothing is left.
func (h *handover) withdraw(ctx context.Context, want wanted) (done bool, err error) {
	var kept map[string]string
	h.loop.Resync = handoverPoll
	err = h.write(ctx, func(held map[string]string) (Mapped, Named) {
		kept = h.kept(want, held)
		return Mapped{Values: maps.Clone(kept)}, Named{}
	})
	h.mu.Lock()
	if h.awaited = ""; len(kept) > 0 {
		h.awaited = want.successor.settings.Name
	}
	h.mu.Unlock()
	if !h.uncordoned {
		failure := h.withdrawCordons(ctx)
		h.uncordoned, err = failure == nil, cmp.Or(err, failure)
	}
	return err == nil && len(kept) == 0, err
}

// kept returns the names that would lapse if they were withdrawn now.
func (h *handover) kept(want wanted, held map[string]string) map[string]string {
	next := want.successor
	if next == nil || h.node != nil && time.Now().After(h.deadline) {
		return map[string]string{}
	}
	m := MapFacts(next.target, want.facts)
	m.keepUnread(next.target, want, held)
	maps.DeleteFunc(m.Values, func(name, _ string) bool {
		_, has := held[name]
		return !has || h.node != nil && h.node.Listed(name)
	})
	// All go at once, since each change to its file has NFD list the rest again.
	if next.node != nil && next.inherit(m.Values) {
		clear(m.Values)
	}
	return m.Values
}

// inherit has a publisher adopt some names, and reports whether it has them all. It goes on
// adopting them, since NFD may list them once more before it sees that its file is gone.
func (p *publisher) inherit(values map[string]string) (adopted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	inherited := map[string]bool{}
	maps.Copy(inherited, p.inherited)
	adopted = true
	for name := range values {
		inherited[name], adopted = true, adopted && p.unlisted[name]
	}
	if len(inherited) > len(p.inherited) {
		p.inherited = inherited
		p.loop.Trigger()
	}
	return adopted
}
