package web

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet"
)

const (
	maxDifferences = 50
	maxDriftGroups = 8
	maxDriftKeys   = 30
)

type driftView struct {
	Prefix          string       `json:"prefix"`
	Nodes           int          `json:"nodes"`
	Facts           int          `json:"facts"`
	Differences     []difference `json:"differences"`
	DifferenceCount int          `json:"difference_count"`
}

// difference is the part of a [fleet.Difference] that fits a screen.
type difference struct {
	Keys     []string `json:"keys"`
	KeyCount int      `json:"key_count"`
	// Groups are the smallest, and then the largest.
	Groups     []driftGroup `json:"groups"`
	GroupCount int          `json:"group_count"`
}

type driftGroup struct {
	Count  int       `json:"count"`
	Names  []string  `json:"names"`
	Values []*string `json:"values"`
}

func driftOf(_ context.Context, s *snapshot, query url.Values) driftView {
	prefix := query.Get("prefix")
	if last := s.lastDrift.Load(); last != nil && last.Prefix == prefix {
		return *last
	}
	prefixes := strings.Fields(prefix)
	diff := fleet.NewDiff(func(key string) bool {
		if len(prefixes) == 0 {
			return !strings.HasPrefix(key, "unique.")
		}
		return slices.ContainsFunc(prefixes, func(prefix string) bool {
			return strings.HasPrefix(key, strings.TrimSuffix(prefix, "*")) && strings.HasPrefix(key, "unique.") == strings.HasPrefix(prefix, "unique")
		})
	})
	for _, n := range s.nodes {
		if n.Error == "" && !n.Gone {
			diff.Add(n.Name, s.expand(n.facts))
		}
	}
	differences := diff.Differences()
	view := driftView{Prefix: prefix, Differences: []difference{}, DifferenceCount: len(differences)}
	view.Nodes, view.Facts = diff.Compared()
	for _, d := range first(differences, maxDifferences) {
		view.Differences = append(view.Differences, shorten(d))
	}
	s.lastDrift.Store(&view)
	return view
}

func shorten(d fleet.Difference) difference {
	keys, last := slices.SortedFunc(maps.Keys(d.Groups[0].Facts), compareNatural), len(d.Groups)-1
	short := difference{Keys: first(keys, maxDriftKeys), KeyCount: len(keys), GroupCount: len(d.Groups)}
	for _, group := range append(first(d.Groups[:last], maxDriftGroups-1), d.Groups[last]) {
		g := driftGroup{Count: len(group.Nodes), Names: first(group.Nodes, maxNames)}
		for _, key := range short.Keys {
			g.Values = append(g.Values, group.Facts[key])
		}
		short.Groups = append(short.Groups, g)
	}
	return short
}
