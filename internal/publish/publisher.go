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
}

// publisher keeps one target in step.
type publisher struct {
	settings Settings
	target   Target
	loop     *reconcile.Loop[wanted]
	cordons  *cordon.Engine // nil unless the target is a scheduler
	// withdrawing is set for one whose block is gone.
	withdrawing bool
	stop        context.CancelFunc
	stopped     chan struct{}

	mu        sync.Mutex
	warnings  []string
	published []api.Published
}

func newPublisher(settings Settings, log hclog.Logger) *publisher {
	p := &publisher{settings: settings, target: settings.Block.Target(), stopped: make(chan struct{})}
	p.loop = &reconcile.Loop[wanted]{
		Same: func(a, b wanted) bool {
			return maps.Equal(a.facts, b.facts) && slices.Equal(a.unread, b.unread) && slices.Equal(a.unreadKeys, b.unreadKeys) && slices.Equal(a.unmatched, b.unmatched)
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
	m := MapFacts(p.target, want.facts)
	for _, pattern := range want.unmatched {
		m.Warnings = append(m.Warnings, fmt.Sprintf(`the include glob %q matches no fact; "whorl status" lists them`, pattern))
	}
	p.warn(m.Warnings)
	held, err := p.target.Held(ctx)
	if err != nil {
		return err
	}
	// What the target has from such a source may be newer than what was saved.
	if len(want.unread) > 0 {
		unread, answered := p.namePrefixes(want.unread), p.namePrefixes(want.answered)
		for name, value := range held {
			if longestPrefix(unread, name) > longestPrefix(answered, name) {
				m.Values[name] = value
			}
		}
	}
	for _, key := range want.unreadKeys {
		if value, has := held[p.target.Name(key)]; has {
			m.Values[p.target.Name(key)] = value
		}
	}
	if !maps.Equal(held, m.Values) {
		if err = p.target.Write(ctx, held, m.Values); err == nil {
			p.loop.Log.Info("published", "changes", len(client.Diff(held, m.Values)), "keys", len(m.Values))
		} else if partial, ok := errors.AsType[PartialWrite](err); ok {
			maps.DeleteFunc(m.Values, func(name, _ string) bool { return slices.Contains(partial.Refused, name) })
		} else {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.published = m.published(p.target)
	return err
}

// namePrefixes maps key prefixes, by way of a key that starts with each.
func (p *publisher) namePrefixes(prefixes []string) []string {
	names := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		name := p.target.Name(prefix + "x")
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
	if !slices.Equal(warnings, p.warnings) {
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
	return status
}
