package setting

import (
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// Drafts hold labelled blocks while files are read, so that a later block merges
// into an earlier one of the same label.
type Drafts[T any] map[string]*Draft[T]

// Draft is the blocks of one label so far.
type Draft[T any] struct {
	Value T
	At    hclfile.Value // the first block, for errors about what is missing

	last hclfile.Value
}

// Open returns what block merges into, which starts as initial.
func (d Drafts[T]) Open(block hclfile.Value, initial T) *T {
	draft := d[block.Key]
	if draft == nil {
		draft = &Draft[T]{Value: initial, At: block}
		d[block.Key] = draft
	}
	block.WarnIfRepeated(draft.last)
	draft.last = block
	return &draft.Value
}

// Labels returns the labels in order.
func (d Drafts[T]) Labels() []string { return slices.Sorted(maps.Keys(d)) }
