package publish

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/client"
)

const (
	// watchedResync is for what a watch cannot show, such as a token that has expired.
	watchedResync = 5 * time.Minute
	// conflictTries is how often a target that changes under a write is read again at once.
	conflictTries = 5
)

// ErrConflict marks a write that failed because the target changed after Held.
var ErrConflict = errors.New("the Node changed while whorl was writing")

// A NodeTarget is a Kubernetes Node. Others write to it too, and it takes some facts under
// names that do not follow from their keys. Its Write follows every Held, since who owns
// a name can be wrong while every value is right.
type NodeTarget interface {
	Target
	// Select returns those facts, whatever include says. Any goroutine may call it.
	Select(node *client.Node, excludes func(key string) bool) Named
	// Keeps reports whether a name that Held returned must stay as it is, for want of an answer.
	Keeps(named Named, name string) bool
	// Listed reports whether Node Feature Discovery counts a name as its own, as of the last read or write.
	Listed(name string) bool
	// WriteNamed is Write for a want that includes named. It takes the inherited names from
	// Node Feature Discovery, which had them from whorl.
	WriteNamed(ctx context.Context, want map[string]string, named Named, inherited map[string]bool) error

	// Watch calls changed when the target may need a write, until ctx ends.
	Watch(ctx context.Context, changed func())
	// Watching reports whether Watch would tell of a change now.
	Watching() bool
}

// Named are the facts that a [NodeTarget] has chosen.
type Named struct {
	Values map[string]string // by name
	Facts  map[string]string // the fact behind each name
	// UnreadNames and StaleSources are what cannot be told now, in order.
	UnreadNames, StaleSources []string
	Warnings                  []string
}

func (n Named) equal(other Named) bool {
	return maps.Equal(n.Values, other.Values) && maps.Equal(n.Facts, other.Facts) && slices.Equal(n.UnreadNames, other.UnreadNames) &&
		slices.Equal(n.StaleSources, other.StaleSources) && slices.Equal(n.Warnings, other.Warnings)
}

// add returns named without the names that another fact has already.
func (m *Mapped) add(named Named) Named {
	named.Values = maps.Clone(named.Values)
	m.Warnings = append(m.Warnings, named.Warnings...)
	for _, name := range slices.Sorted(maps.Keys(named.Values)) {
		value, taken := m.Values[name]
		if !taken {
			m.Values[name], m.facts[name] = named.Values[name], named.Facts[name]
			continue
		}
		if value != named.Values[name] {
			m.Warnings = append(m.Warnings, fmt.Sprintf("fact %q is left out, because fact %q also becomes %s", named.Facts[name], m.facts[name], name))
		}
		delete(named.Values, name)
	}
	return named
}
