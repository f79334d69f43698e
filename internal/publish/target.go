package publish

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/api"
)

// A Target is a place that holds facts. Making one does no I/O and cannot fail:
// files and tokens are read when they are needed, so that a fault there shows in
// the status and heals by itself. One goroutine uses it. If it has a method Close(),
// that is called last.
type Target interface {
	// Name and Value return a fact's key and value as the target accepts them. An
	// empty name means that the key cannot be published.
	Name(key string) string
	Value(value string) string

	// Held returns what whorl owns at the target, by name. It never returns other
	// people's keys.
	Held(ctx context.Context) (map[string]string, error)
	// Write makes whorl's keys be exactly want. It follows Held at once, and only
	// if the two differ. An empty want leaves no trace of whorl.
	Write(ctx context.Context, held, want map[string]string) error
}

// PartialWrite is the error of a write that put all but some names right.
type PartialWrite struct {
	// Err is nil if the publisher is not to fail for it.
	Err      error
	Refused  []string
	Warnings []string
}

func (p PartialWrite) Error() string {
	if p.Err == nil {
		return strings.Join(p.Warnings, "; ")
	}
	return p.Err.Error()
}

func (p PartialWrite) Unwrap() error { return p.Err }

// A pruner has rules about the set of names as a whole.
type pruner interface {
	// Prune returns the names to leave out, each with a reason that can follow
	// "is left out, because". Its choice is fixed for a given set.
	Prune(want map[string]string) map[string]string
}

// A counter holds names that are not keys.
type counter interface {
	CountKeys(held map[string]string) int
}

// MaxSize keeps a Node, which holds each label's name twice, well within the
// 1.5 MiB that etcd stores. It also keeps Nomad's reply readable, which holds
// everything twice, at up to six bytes of JSON for one.
const MaxSize = 256 << 10

// PruneToFit leaves out the longest name=value lines, which keeps the most.
func PruneToFit(want map[string]string, room int, reason string) map[string]string {
	length := func(name string) int { return len(name) + len(want[name]) + len("=\n") }
	shortestFirst := slices.SortedFunc(maps.Keys(want), func(a, b string) int {
		return cmp.Or(cmp.Compare(length(a), length(b)), cmp.Compare(a, b))
	})
	pruned := map[string]string{}
	for _, name := range shortestFirst {
		if room -= length(name); room < 0 {
			pruned[name] = reason
		}
	}
	return pruned
}

// A referrer is named otherwise in a scheduler's constraint than at the target.
type referrer interface {
	Reference(name string) string
}

// Mapped is a set of facts in a target's terms.
type Mapped struct {
	Values   map[string]string // by name
	facts    map[string]string // the fact behind each name
	Warnings []string
}

// MapFacts never lets one odd key cost another.
func MapFacts(t Target, facts map[string]string) Mapped {
	m := Mapped{Values: map[string]string{}, facts: map[string]string{}}
	leaveOut := func(key, reason string) {
		m.Warnings = append(m.Warnings, fmt.Sprintf("fact %q is left out, because %s", key, reason))
	}
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		switch name := t.Name(key); {
		case name == "":
			leaveOut(key, "it has no name that the target accepts")
		case m.facts[name] != "":
			leaveOut(key, fmt.Sprintf("fact %q also becomes %s", m.facts[name], name))
		default:
			m.Values[name], m.facts[name] = t.Value(facts[key]), key
		}
	}
	if p, ok := t.(pruner); ok {
		pruned := p.Prune(m.Values)
		for _, name := range slices.Sorted(maps.Keys(pruned)) {
			leaveOut(m.facts[name], pruned[name])
			delete(m.Values, name)
		}
	}
	return m
}

func (m Mapped) published(t Target) []api.Published {
	list := make([]api.Published, 0, len(m.Values))
	for _, name := range slices.Sorted(maps.Keys(m.Values)) {
		entry := api.Published{Fact: m.facts[name], Name: name, Value: m.Values[name]}
		if r, ok := t.(referrer); ok {
			entry.Name = r.Reference(name)
		}
		list = append(list, entry)
	}
	return list
}
