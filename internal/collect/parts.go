package collect

import (
	"maps"

	"github.com/whorl-agent/whorl/fingerprint"
)

// Parts joins the results of things that a source reads one by one, such as links. It keeps the
// joined facts between runs, and replaces only those of parts that are new or gone. The zero
// value is ready to use.
type Parts struct {
	last  []*fingerprint.Result
	facts map[string]string
}

// AddTo adds the parts to a result, whose own facts win. A part is known by its address, so it
// must never be changed, and no two may have the same key.
func (p *Parts) AddTo(result *fingerprint.Result, parts []*fingerprint.Result) {
	if p.facts == nil {
		p.facts = map[string]string{}
	}
	gone, added, _ := Differing(p.last, parts)
	for _, part := range gone {
		for key := range part.Facts {
			delete(p.facts, key)
		}
	}
	for _, part := range added {
		maps.Copy(p.facts, part.Facts)
	}
	p.last = parts

	own := result.Facts
	result.Facts = maps.Clone(p.facts)
	maps.Copy(result.Facts, own)
	for _, part := range parts {
		result.Warnings, result.Unknown = append(result.Warnings, part.Warnings...), append(result.Unknown, part.Unknown...)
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
