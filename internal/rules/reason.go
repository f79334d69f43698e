package rules

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	// maxReason keeps a reason within what a scheduler and a screen take.
	maxReason = 500
	// maxListed is how many of a glob's facts a reason names.
	maxListed = 4
)

// unmet describes the parts of a requirement that are not true, and returns the keys of
// the facts in them.
func (e *evaluation) unmet(node hclsyntax.Expression) (parts, keys []string) {
	switch n := node.(type) {
	case *hclsyntax.ParenthesesExpr:
		return e.unmet(n.Expression)
	case *hclsyntax.TemplateWrapExpr:
		return e.unmet(n.Wrapped)
	case *hclsyntax.BinaryOpExpr:
		if n.Op == hclsyntax.OpLogicalAnd {
			parts, keys = e.unmet(n.LHS)
			moreParts, moreKeys := e.unmet(n.RHS)
			return append(parts, moreParts...), append(keys, moreKeys...)
		}
	}
	if v := e.truth(node); v.is(true) || v.doubt.exists() {
		return nil, nil
	}
	keys = e.keysIn(node)
	var values []string
	for _, key := range keys {
		values = append(values, key+" is "+e.view.read(key).String())
	}
	_, alone := node.(*hclsyntax.ScopeTraversalExpr)
	switch {
	case alone:
		return values, keys
	case len(values) == 0:
		return []string{e.lineOf(node) + " is false"}, nil
	}
	return []string{fmt.Sprintf("%s does not hold (%s)", e.lineOf(node), strings.Join(values, ", "))}, keys
}

// keysIn returns the keys that a node names. Of a glob's it gives a few, the odd ones first.
func (e *evaluation) keysIn(node hclsyntax.Expression) (keys []string) {
	_ = hclsyntax.VisitAll(node, func(node hclsyntax.Node) hcl.Diagnostics {
		var found []string
		if reference, ok := node.(*hclsyntax.ScopeTraversalExpr); ok && e.references[reference] != "" {
			found = []string{e.references[reference]}
		} else if call, ok := node.(*hclsyntax.FunctionCallExpr); ok && call.Name == "facts" {
			pattern, _ := constantText(call.Args[0])
			found = oddOnes(e.view.match(pattern).facts)
		}
		for _, key := range found {
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
		return nil
	})
	return keys
}

// oddOnes returns the keys whose value is false, or else those with the rarest values.
func oddOnes(facts map[string]string) []string {
	counts := map[string]int{}
	for _, value := range facts {
		counts[value]++
	}
	keys := slices.Sorted(maps.Keys(facts))
	if counts["false"] > 0 && counts["false"]+counts["true"] == len(facts) {
		keys = slices.DeleteFunc(keys, func(key string) bool { return facts[key] == "true" })
	}
	slices.SortStableFunc(keys, func(a, b string) int { return counts[facts[a]] - counts[facts[b]] })
	return keys[:min(len(keys), maxListed)]
}

func (r reading) String() string {
	switch {
	case !r.present && r.doubt.exists():
		return "not known"
	case !r.present:
		return "missing"
	case r.value == "" || r.value == "missing" || len(r.value) > 60 || strings.ContainsAny(r.value, " ,\t\n"):
		return strconv.Quote(shorten(r.value, 60))
	}
	return r.value
}

func oneLine(text string) string { return shorten(strings.Join(strings.Fields(text), " "), maxReason) }

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
}
