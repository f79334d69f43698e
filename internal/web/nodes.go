package web

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	pageSize   = 100
	maxColumns = 12
)

type nodesView struct {
	Total   int      `json:"total"`
	Matched int      `json:"matched"`
	Page    int      `json:"page"` // from 1
	Pages   int      `json:"pages"`
	Columns []string `json:"columns"`
	Rows    []row    `json:"rows"`
	Keys    []string `json:"keys"`
	// WhereError is of an expression that does not parse. Then no node matches.
	WhereError string `json:"where_error,omitempty"`
	// WhereWarning is of one that could not be evaluated on some nodes, or names a fact that none has.
	WhereWarning string `json:"where_warning,omitempty"`
}

type row struct {
	Name     string          `json:"name"`
	Health   overview.Health `json:"health"`
	Symptoms []symptom       `json:"symptoms"`
	Values   []*string       `json:"values"`
}

func nodesOf(ctx context.Context, s *snapshot, query url.Values) nodesView {
	view := nodesView{Total: len(s.nodes), Columns: s.columns(query), Rows: []row{}, Keys: s.suggestedKeys}
	health, title := overview.Health(query.Get("health")), query.Get("cause")
	nodes := slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool {
		return health != "" && n.Health != health || title != "" && !slices.ContainsFunc(n.symptoms(), func(s symptom) bool { return s.Title == title })
	})
	nodes = s.search(nodes, query.Get("q"))
	if text := query.Get("where"); strings.TrimSpace(text) != "" {
		if where, err := rules.ParseText(text); err != nil {
			nodes, view.WhereError = nil, err.Error()
		} else {
			nodes, view.WhereWarning = s.filter(ctx, nodes, where)
		}
	}
	s.sort(nodes, query.Get("sort"))

	asked, _ := strconv.Atoi(query.Get("page")) // what is no number is the first page
	view.Matched, view.Pages = len(nodes), max(1, (len(nodes)+pageSize-1)/pageSize)
	view.Page = min(max(asked, 1), view.Pages)
	for _, n := range first(nodes[(view.Page-1)*pageSize:], pageSize) {
		r := row{n.Name, n.Health, n.symptoms(), []*string{}}
		for _, key := range view.Columns {
			r.Values = append(r.Values, s.value(n, key))
		}
		view.Rows = append(view.Rows, r)
	}
	return view
}

// columns are the chosen ones, or else a few usual facts that this fleet has.
func (s *snapshot) columns(query url.Values) []string {
	if query.Has("column") {
		return first(slices.DeleteFunc(query["column"], func(key string) bool { return key == "" }), maxColumns)
	}
	usual := []string{"meta.rack", "gpu.count", "gpu.driver_version", "kernel.version", "unique.network.ip-address"}
	return first(slices.DeleteFunc(usual, func(key string) bool { _, has := s.keys.numbers[key]; return !has }), 4)
}

// search keeps the nodes that have the text in their name or in a fact's value, in any case.
func (s *snapshot) search(nodes []*node, text string) []*node {
	if text = strings.ToLower(strings.TrimSpace(text)); text == "" {
		return nodes
	}
	hits := make([]bool, len(s.values.texts))
	for i, value := range s.values.texts {
		hits[i] = strings.Contains(strings.ToLower(value), text)
	}
	return slices.DeleteFunc(nodes, func(n *node) bool {
		return !strings.Contains(strings.ToLower(n.Name), text) && !slices.ContainsFunc(n.facts, func(f fact) bool { return hits[f.value] })
	})
}

// filter evaluates the expression once for each distinct set of its inputs.
func (s *snapshot) filter(ctx context.Context, nodes []*node, where *rules.Expression) (matched []*node, warning string) {
	inputs, isInput := where.Inputs(), make([]bool, len(s.keys.texts))
	for i, key := range s.keys.texts {
		isInput[i] = slices.Contains(inputs, key) || glob.Any(inputs, key)
	}
	for _, input := range inputs {
		if _, has := s.keys.numbers[input]; !has && !strings.Contains(input, "*") {
			warning = "No node has the fact " + input + "."
		}
	}
	type result struct {
		holds bool
		err   error
	}
	var (
		results    = map[string]result{}
		facts      []fact
		signature  []byte
		failures   int
		firstError string
	)
	for _, n := range nodes {
		if n.Error != "" { // its facts are unknown, which is no evidence that it lacks one
			continue
		}
		facts, signature = facts[:0], signature[:0]
		for _, f := range n.facts {
			if isInput[f.key] {
				facts, signature = append(facts, f), binary.LittleEndian.AppendUint64(signature, uint64(f.key)<<32|uint64(f.value))
			}
		}
		r, seen := results[string(signature)]
		if !seen {
			if ctx.Err() != nil {
				return nil, "The expression takes too long over this fleet; narrow it with a search."
			}
			partial := n.Node
			partial.Facts = s.expand(facts)
			r.holds, r.err = partial.Matches(where)
			results[string(signature)] = r
		}
		if r.err != nil {
			if failures++; failures == 1 {
				firstError = fmt.Sprintf("On %s: %v", n.Name, r.err)
			}
		} else if r.holds {
			matched = append(matched, n)
		}
	}
	if failures > 0 {
		warning = fmt.Sprintf("It cannot be evaluated on %d of %d nodes, which are left out. %s", failures, len(nodes), firstError)
	}
	return matched, warning
}

// sort takes "name", "health" or "fact:KEY", with "-" before it for the reverse. Nodes that lack the fact are last.
func (s *snapshot) sort(nodes []*node, by string) {
	by, reverse := strings.CutPrefix(by, "-")
	sign := 1
	if reverse {
		sign = -1
	}
	key, isFact := strings.CutPrefix(by, "fact:")
	switch {
	case isFact:
		byValue := map[string][]*node{}
		var lacking []*node
		for _, n := range nodes {
			if value := s.value(n, key); value != nil {
				byValue[*value] = append(byValue[*value], n)
			} else {
				lacking = append(lacking, n)
			}
		}
		for _, value := range slices.SortedFunc(maps.Keys(byValue), func(a, b string) int { return sign * compareNatural(a, b) }) {
			nodes = nodes[copy(nodes, byValue[value]):]
		}
		copy(nodes, lacking)
	case by != "name":
		slices.SortStableFunc(nodes, func(a, b *node) int { return sign * cmp.Compare(rank(a.Health), rank(b.Health)) })
	case reverse:
		slices.Reverse(nodes)
	}
}
