package collect

import (
	"context"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
)

// Parts joins the results of things that a source reads one by one, such as links. It keeps the
// joined facts between runs, and replaces only those of parts that are new or gone. The zero
// value is ready to use.
type Parts struct {
	last    []*fingerprint.Result
	own     map[string]string
	facts   map[string]string
	version changed.Version
}

// AddTo adds the parts to a run's result, whose facts are then final. A part is known by its address,
// so it must never be changed. No key may be in two parts, or in a part and the result.
func (p *Parts) AddTo(ctx context.Context, result *fingerprint.Result, parts []*fingerprint.Result) {
	if p.facts == nil {
		p.facts = map[string]string{}
	}
	var keys []string
	gone, added, _ := Differing(p.last, parts)
	for _, part := range slices.Concat(gone, []*fingerprint.Result{{Facts: p.own}}) {
		for key := range part.Facts {
			delete(p.facts, key)
			keys = append(keys, key)
		}
	}
	for _, part := range slices.Concat(added, []*fingerprint.Result{result}) {
		maps.Copy(p.facts, part.Facts)
		keys = slices.AppendSeq(keys, maps.Keys(part.Facts))
	}
	for _, part := range parts {
		result.Warnings, result.Unknown = append(result.Warnings, part.Warnings...), append(result.Unknown, part.Unknown...)
	}
	base := p.version
	p.last, p.own, p.version = parts, result.Facts, new(byte)

	if asked := changed.FactsOf(ctx); asked != nil {
		*asked, result.Facts = changed.Facts{Version: p.version, Base: base, Keys: keys}, p.facts
	} else {
		result.Facts = maps.Clone(p.facts)
	}
}

// Differing returns what is left of two lists without the start and the end that they share, and
// the length of that start.
func Differing[T comparable](a, b []T) (restOfA, restOfB []T, start int) {
	for start < len(a) && start < len(b) && a[start] == b[start] {
		start++
	}
	a, b = a[start:], b[start:]
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b, start
}
