package web

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/whorl-agent/whorl/internal/overview"
)

// maxGroups keeps the map readable when it is grouped by a fact such as the hostname.
const maxGroups = 200

type overviewView struct {
	Total  int                     `json:"total"`
	Counts map[overview.Health]int `json:"counts"`
	// GroupBy is empty for one group of all nodes.
	GroupBy    string     `json:"group_by"`
	Groups     []mapGroup `json:"groups"`
	Causes     []cause    `json:"causes"`
	CauseCount int        `json:"cause_count"`
	Keys       []string   `json:"keys"`
}

type mapGroup struct {
	// Value is nil for the nodes that lack the fact, and for those of the other values.
	Value       *string           `json:"value"`
	OtherValues int               `json:"other_values,omitempty"`
	Names       []string          `json:"names"`
	Healths     []overview.Health `json:"healths"`
}

func overviewOf(_ context.Context, s *snapshot, query url.Values) overviewView {
	view := overviewView{Total: len(s.nodes), Counts: map[overview.Health]int{}, GroupBy: query.Get("group"), Keys: s.suggestedKeys}
	if !query.Has("group") {
		view.GroupBy = s.usualGroup()
	}
	for _, n := range s.nodes {
		view.Counts[n.Health]++
	}
	causes := groupCauses(s.nodes)
	view.Groups, view.Causes, view.CauseCount = s.group(view.GroupBy), first(causes, maxCauses), len(causes)
	return view
}

// usualGroup returns the first fact of place or kind that splits this fleet.
func (s *snapshot) usualGroup() string {
	for _, key := range []string{"meta.rack", "imex.clique", "node.pool", "node.datacenter", "node.class", "gpu.model"} {
		if count := len(s.byValue(key)); count > 1 && count <= maxGroups {
			return key
		}
	}
	return ""
}

// byValue leaves out the nodes that lack the fact.
func (s *snapshot) byValue(key string) map[string][]*node {
	groups := map[string][]*node{}
	for _, n := range s.nodes {
		if value := s.value(n, key); value != nil {
			groups[*value] = append(groups[*value], n)
		}
	}
	return groups
}

func (s *snapshot) group(key string) []mapGroup {
	groups := []mapGroup{}
	add := func(group mapGroup, nodes []*node) {
		for _, n := range nodes {
			group.Names, group.Healths = append(group.Names, n.Name), append(group.Healths, n.Health)
		}
		if len(nodes) > 0 {
			groups = append(groups, group)
		}
	}
	byValue := s.byValue(key)
	var others []*node
	for i, value := range slices.SortedFunc(maps.Keys(byValue), compareNatural) {
		if i < maxGroups {
			add(mapGroup{Value: &value}, byValue[value])
		} else {
			others = append(others, byValue[value]...)
		}
	}
	add(mapGroup{OtherValues: len(byValue) - maxGroups}, others)
	add(mapGroup{}, slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return s.value(n, key) != nil }))
	return groups
}
