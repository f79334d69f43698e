package fleet

import (
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/rules"
)

// Selectable returns the facts that a selector may match. It leaves out those that derive from
// actions, and saved ones, which may be another machine's or an earlier role's.
func Selectable(node *client.Node) map[string]string {
	facts := catalog.MachineFacts(node)
	maps.DeleteFunc(facts, rules.InDoubt(node))
	return facts
}

// unselectable returns the keys of a record's facts that are not [Selectable], in order. Saved
// facts count until every source has had its first run, so that no rollout passes over a node
// that is only starting.
func unselectable(node *client.Node, facts map[string]string) (keys []string) {
	selectable := Selectable
	if slices.ContainsFunc(slices.Collect(maps.Values(node.Fingerprinters)), catalog.NotReadYet) {
		selectable = catalog.MachineFacts
	}
	kept := selectable(node)
	for key := range facts {
		if _, found := kept[key]; !found {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Selectable returns the facts by which a rollout expects the node to take part.
func (r Record) Selectable() map[string]string {
	if len(r.Unselectable) == 0 {
		return r.Facts
	}
	facts := maps.Clone(r.Facts)
	for _, key := range r.Unselectable {
		delete(facts, key)
	}
	return facts
}
