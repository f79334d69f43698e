package config

import (
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// drafts hold labelled blocks while files are read, so that a later block merges
// into an earlier one of the same label.
type drafts[T any] map[string]*draft[T]

type draft[T any] struct {
	value T
	at    hclfile.Value // the first block, to blame for what is missing
}

// open returns what block merges into, which starts as initial.
func (d drafts[T]) open(block hclfile.Value, initial T) *T {
	if d[block.Key] == nil {
		d[block.Key] = &draft[T]{initial, block}
	}
	return &d[block.Key].value
}

func (d drafts[T]) labels() []string { return slices.Sorted(maps.Keys(d)) }
