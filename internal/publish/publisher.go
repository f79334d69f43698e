package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/reconcile"
)

const (
	// damp holds a thousand flapping nodes to 200 writes a second. Nomad takes
	// that long to pass a write on to its servers anyway.
	damp = 5 * time.Second
	// resync is a read, of the local client in Nomad's case.
	resync = 20 * time.Second
)

// wanted is the part of a snapshot that one publisher cares about.
type wanted struct {
	facts map[string]string
	// The key prefixes of the sources that have yet to answer, and of the others.
	unread, answered []string
	// unreadKeys derive from such a source.
	unreadKeys []string
	// unmatched are the user's globs that match no fact.
	unmatched []string
	named     Named
	// successor is the publisher that selected these, if that is another.
	successor *publisher
}

// publisher keeps one target in step.
type publisher struct {
	settings Settings
	target   Target
	node     NodeTarget // the target, if it is one
	loop     *reconcile.Loop[wanted]
	cordons  *cordon.Engine // nil unless the target is a scheduler
	// withdrawing is set for one whose block is gone.
	withdrawing bool
	stop        context.CancelFunc
	stopped     chan struct{}

	mu        sync.Mutex
	warnings  []string
	published []api.Published
	// refusals are the warnings of the last write.
	refusals []string
	// awaited is the successor that a withdrawal waits for.
	awaited string
	// inherited are the names that a withdrawing publisher hands over, and unlisted those
	// that this one holds and NFD does not list. Both are replaced whole.
	inherited, unlisted map[string]bool
}

func newPublisher(settings Settings, log hclog.Logger) *publisher {
	p := &publisher{settings: settings, target: settings.Block.Target(), stopped: make(chan struct{})}
	p.node, _ = p.target.(NodeTarget)
	p.loop = &reconcile.Loop[wanted]{
		Same: func(a, b wanted) bool {
			return maps.Equal(a.facts, b.facts) && slices.Equal(a.unread, b.unread) && slices.Equal(a.unreadKeys, b.unreadKeys) &&
				slices.Equal(a.unmatched, b.unmatched) && a.named.equal(b.named) && a.successor == b.successor
		},
		Apply: p.apply, Damp: damp, Resync: resync, Log: log.Named("publish." + settings.Name),
	}
	if expiring, ok := p.target.(interface{ MaxPause() time.Duration }); ok {
		p.loop.MaxPause = expiring.MaxPause()
	}
	return p
}

func (p *publisher) selectFrom(node *client.Node) wanted {
	want := wanted{facts: map[string]string{}}
	for key, value := range node.Attributes {
		if p.settings.selects(key) {
			want.facts[key] = value
		}
	}
	for _, source := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		status := node.Fingerprinters[source]
		for _, key := range status.UnreadKeys {
			if p.settings.selects(key) {
				want.unreadKeys = append(want.unreadKeys, key)
			}
		}
		if status.Unread {
			want.unread = append(want.unread, catalog.KeyPrefixes(status)...)
		} else {
			want.answered = append(want.answered, catalog.KeyPrefixes(status)...)
		}
	}
	if p.node != nil {
		want.named = p.node.Select(node, p.settings.excludes)
	}
	want.unmatched = slices.DeleteFunc(slices.Clone(p.settings.Written), func(pattern string) bool { return mayMatch(node, pattern) })
	return want
}

// mayMatch reports whether a glob matches a fact, or may once every source has answered.
func mayMatch(node *client.Node, pattern string) bool {
	for key := range node.Attributes {
		if glob.Any([]string{pattern}, key) {
			return true
		}
	}
	for _, status := range node.Fingerprinters {
		if status.Unread && catalog.MayMatch(status, pattern) {
			return true
		}
	}
	return false
}

func (p *publisher) apply(ctx context.Context, want wanted) error {
	mapped := MapFacts(p.target, want.facts)
	named := mapped.add(want.named)
	for _, pattern := range want.unmatched {
		mapped.Warnings = append(mapped.Warnings, fmt.Sprintf(`the include glob %q matches no fact; "whorl status" lists them`, pattern))
	}
	p.warn(mapped.Warnings)
	err := p.write(ctx, func(held map[string]string) (Mapped, Named) {
		m := mapped
		m.Values = maps.Clone(mapped.Values)
		m.keepUnread(p.target, want, held)
		for name, value := range held {
			// A name that follows from a fact's key has only that fact's source to wait for.
			if _, isNamed := named.Values[name]; p.node != nil && (isNamed || m.facts[name] == "") && p.node.Keeps(named, name) {
				m.Values[name] = value
			}
		}
		return m, named
	})
	p.warn(mapped.Warnings)
	// No watch tells of a right that has been granted.
	if p.loop.Resync = resync; p.node != nil && p.node.Watching() && len(p.refusals) == 0 {
		p.loop.Resync = watchedResync
	}
	return err
}

// write reads the target, and makes it what choose returns for that.
func (p *publisher) write(ctx context.Context, choose func(held map[string]string) (Mapped, Named)) (err error) {
	for range conflictTries {
		if err = p.writeOnce(ctx, choose); !errors.Is(err, ErrConflict) {
			break
		}
	}
	return err
}

func (p *publisher) writeOnce(ctx context.Context, choose func(held map[string]string) (Mapped, Named)) error {
	held, err := p.target.Held(ctx)
	if err != nil {
		return err
	}
	m, named := choose(held)
	if p.node != nil {
		p.mu.Lock()
		inherited := p.inherited
		p.mu.Unlock()
		err = p.node.WriteNamed(ctx, m.Values, named, inherited)
	} else if !maps.Equal(held, m.Values) {
		err = p.target.Write(ctx, held, m.Values)
	}
	partial, isPartial := errors.AsType[PartialWrite](err)
	if err != nil && !isPartial {
		return err
	}
	for _, name := range partial.Refused {
		delete(m.Values, name)
		delete(held, name)
	}
	if partial.Err == nil && !maps.Equal(held, m.Values) {
		p.loop.Log.Info("published", "changes", len(client.Diff(held, m.Values)), "keys", len(m.Values))
	}
	unlisted := map[string]bool{}
	for name := range m.Values {
		if p.node != nil && !p.node.Listed(name) {
			unlisted[name] = true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.published, p.refusals, p.unlisted = m.published(p.target), partial.Warnings, unlisted
	if partial.Err == nil && !p.withdrawing {
		return nil
	}
	return err
}

// keepUnread keeps what the target has from a source that has yet to answer, which may be
// newer than what was saved.
func (m Mapped) keepUnread(t Target, want wanted, held map[string]string) {
	if len(want.unread) > 0 {
		unread, answered := namePrefixes(t, want.unread), namePrefixes(t, want.answered)
		for name, value := range held {
			if longestPrefix(unread, name) > longestPrefix(answered, name) {
				m.Values[name] = value
			}
		}
	}
	for _, key := range want.unreadKeys {
		if value, has := held[t.Name(key)]; has {
			m.Values[t.Name(key)] = value
		}
	}
}

// namePrefixes maps key prefixes, by way of a key that starts with each.
func namePrefixes(t Target, prefixes []string) []string {
	names := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		name := t.Name(prefix + "x")
		names[i] = name[:max(0, len(name)-1)]
	}
	return names
}

// longestPrefix tells WHORL_DISK_ from WHORL_DISK_HEALTH_.
func longestPrefix(prefixes []string, name string) int {
	longest := 0
	for _, prefix := range prefixes {
		if strings.HasPrefix(name, prefix) {
			longest = max(longest, len(prefix))
		}
	}
	return longest
}

func (p *publisher) warn(warnings []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if warnings = slices.Concat(warnings, p.refusals); !slices.Equal(warnings, p.warnings) {
		for _, warning := range warnings {
			p.loop.Log.Warn("publisher warning", "warning", warning)
		}
	}
	p.warnings = warnings
}

func (p *publisher) trigger() {
	if p.loop.Trigger(); p.cordons != nil {
		p.cordons.Trigger()
	}
}

func (p *publisher) withdrawCordons(ctx context.Context) error {
	if provider, ok := p.settings.Block.(cordon.Provider); ok {
		return cordon.Withdraw(ctx, provider, p.loop.Log)
	}
	return nil
}

func (p *publisher) closeTarget() {
	if closer, ok := p.target.(interface{ Close() }); ok {
		closer.Close()
	}
}

func (p *publisher) status() client.PublisherStatus {
	loop := p.loop.Status()
	var cordons cordon.Status
	if p.cordons != nil {
		cordons = p.cordons.Status()
		loop.Err = cmp.Or(loop.Err, cordons.Err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	status := client.PublisherStatus{State: client.StateOK, Warnings: slices.Concat(p.warnings, cordons.Warnings), LastSuccess: loop.LastSuccess, BehindSince: loop.BehindSince}
	switch {
	case loop.Err != nil:
		status.State, status.Error = client.StateFailing, loop.Err.Error()
	case loop.LastSuccess.IsZero():
		status.State = client.StateStarting
	}
	if p.withdrawing {
		status.Warnings = []string{"its block is gone, so its keys are being withdrawn; to give up, stop whorl and delete " + recordName + " in state_dir"}
	}
	if p.awaited != "" {
		status.Warnings = []string{fmt.Sprintf("its block is gone, and it keeps its labels until publish %q has taken them over", p.awaited)}
	}
	return status
}
