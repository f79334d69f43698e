package web

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/whorl-agent/whorl/internal/overview"
)

// maxSuggestedKeys bounds the list that a field for a key offers. Any other key may be typed.
const maxSuggestedKeys = 1000

// snapshot is one read of the fleet. Nodes mostly agree, so it keeps each text once, and eight
// bytes for each fact. It does not change once it is finished.
type snapshot struct {
	read         time.Time
	err          error
	nodes        []*node // in name order
	keys, values textTable
	// suggestedKeys are in order.
	suggestedKeys []string
	lastDrift     atomic.Pointer[driftView]
}

// node has no Facts of its own.
type node struct {
	overview.Node
	facts []fact // in the order of their key's number
}

type fact struct{ key, value uint32 }

// textTable numbers texts.
type textTable struct {
	texts   []string
	numbers map[string]uint32
}

func (t *textTable) intern(text string) uint32 {
	number, known := t.numbers[text]
	if !known {
		number, text = uint32(len(t.texts)), strings.Clone(text)
		t.texts, t.numbers[text] = append(t.texts, text), number
	}
	return number
}

func newSnapshot() *snapshot {
	return &snapshot{keys: textTable{numbers: map[string]uint32{}}, values: textTable{numbers: map[string]uint32{}}}
}

func (s *snapshot) add(from overview.Node) {
	n := &node{Node: from, facts: make([]fact, 0, len(from.Facts))}
	for key, value := range from.Facts {
		n.facts = append(n.facts, fact{s.keys.intern(key), s.values.intern(value)})
	}
	slices.SortFunc(n.facts, func(a, b fact) int { return cmp.Compare(a.key, b.key) })
	n.Facts = nil
	s.nodes = append(s.nodes, n)
}

func (s *snapshot) finish() {
	slices.SortStableFunc(s.nodes, func(a, b *node) int { return compareNatural(a.Name, b.Name) })
	s.suggestedKeys = first(slices.Sorted(maps.Keys(s.keys.numbers)), maxSuggestedKeys)
	s.values.numbers = nil
}

// value returns nil for a missing fact.
func (s *snapshot) value(n *node, key string) *string {
	if number, known := s.keys.numbers[key]; known {
		if at, found := slices.BinarySearchFunc(n.facts, number, func(f fact, key uint32) int { return cmp.Compare(f.key, key) }); found {
			return &s.values.texts[n.facts[at].value]
		}
	}
	return nil
}

func (s *snapshot) expand(facts []fact) map[string]string {
	expanded := make(map[string]string, len(facts))
	for _, f := range facts {
		expanded[s.keys.texts[f.key]] = s.values.texts[f.value]
	}
	return expanded
}

// compareNatural orders runs of digits by their value, so that gpu-9 is before gpu-10.
func compareNatural(a, b string) int {
	digits := func(text string) (count int) {
		for count < len(text) && '0' <= text[count] && text[count] <= '9' {
			count++
		}
		return count
	}
	for x, y := a, b; ; {
		i, j := digits(x), digits(y)
		switch {
		case i > 0 && j > 0:
			m, n := strings.TrimLeft(x[:i], "0"), strings.TrimLeft(y[:j], "0")
			if order := cmp.Or(cmp.Compare(len(m), len(n)), strings.Compare(m, n)); order != 0 {
				return order
			}
			x, y = x[i:], y[j:]
		case x != "" && y != "" && x[0] == y[0]:
			x, y = x[1:], y[1:]
		default:
			return cmp.Or(strings.Compare(x, y), strings.Compare(a, b))
		}
	}
}
