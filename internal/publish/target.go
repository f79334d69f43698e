package publish

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/config"
)

// A target is a place that holds facts. Making one does no I/O and cannot fail:
// files and tokens are read when they are needed, so that a fault there shows in
// the status and heals by itself. One goroutine uses it.
type target interface {
	// name and value return a fact's key and value as the target accepts them. An
	// empty name means that the key cannot be published.
	name(key string) string
	value(value string) string

	// held returns what whorl owns at the target, by name. It never returns other
	// people's keys.
	held(ctx context.Context) (map[string]string, error)
	// write makes whorl's keys be exactly want. It follows held at once, and only
	// if the two differ. An empty want leaves no trace of whorl.
	write(ctx context.Context, held, want map[string]string) error
}

// partialWrite is the error of a write that put all but some names right.
type partialWrite struct {
	error
	refused []string
}

// A pruner has rules about the set of names as a whole.
type pruner interface {
	// prune returns the names to leave out, each with a reason that can follow
	// "is left out, because". Its choice is fixed for a given set.
	prune(want map[string]string) map[string]string
}

// maxPublished keeps a Node, which holds each label's name twice, well within the
// 1.5 MiB that etcd stores. It also keeps Nomad's reply readable, which holds
// everything twice, at up to six bytes of JSON for one.
const maxPublished = 256 << 10

// pruneToFit leaves out the longest name=value lines, which keeps the most.
func pruneToFit(want map[string]string, room int, reason string) map[string]string {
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
	reference(name string) string
}

// newTarget lists the publishers.
func newTarget(settings config.Publisher) target {
	switch settings.Name {
	case "nomad":
		return newNomad(settings)
	case "kubernetes":
		return newKubernetes(settings)
	case "nfd":
		return newNFD(settings)
	default:
		return newFile(settings)
	}
}

// mapped is a set of facts in a target's terms.
type mapped struct {
	values   map[string]string // by name
	facts    map[string]string // the fact behind each name
	warnings []string
}

// mapFacts never lets one odd key cost another.
func mapFacts(t target, facts map[string]string) mapped {
	m := mapped{values: map[string]string{}, facts: map[string]string{}}
	leaveOut := func(key, reason string) {
		m.warnings = append(m.warnings, fmt.Sprintf("fact %q is left out, because %s", key, reason))
	}
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		switch name := t.name(key); {
		case name == "":
			leaveOut(key, "it has no name that the target accepts")
		case m.facts[name] != "":
			leaveOut(key, fmt.Sprintf("fact %q also becomes %s", m.facts[name], name))
		default:
			m.values[name], m.facts[name] = t.value(facts[key]), key
		}
	}
	if p, ok := t.(pruner); ok {
		pruned := p.prune(m.values)
		for _, name := range slices.Sorted(maps.Keys(pruned)) {
			leaveOut(m.facts[name], pruned[name])
			delete(m.values, name)
		}
	}
	return m
}

func (m mapped) published(t target) []api.Published {
	list := make([]api.Published, 0, len(m.values))
	for _, name := range slices.Sorted(maps.Keys(m.values)) {
		entry := api.Published{Fact: m.facts[name], Name: name, Value: m.values[name]}
		if r, ok := t.(referrer); ok {
			entry.Name = r.reference(name)
		}
		list = append(list, entry)
	}
	return list
}
