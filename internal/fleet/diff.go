package fleet

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// Difference is some facts that all split the nodes the same way.
type Difference struct {
	// Groups are two or more, the smallest first.
	Groups []Group `json:"groups"`
}

// Group is the nodes that agree on a difference's facts.
type Group struct {
	Nodes []string `json:"nodes"`
	// Facts has nil for one that these nodes lack.
	Facts map[string]*string `json:"facts"`
}

// Diff compares nodes that are added one at a time. It keeps each value of a fact once,
// and about a byte for each node and fact.
type Diff struct {
	selected func(key string) bool
	names    []string
	columns  map[string]*column
}

// column is what the nodes have for one fact.
type column struct {
	// groups numbers the values in the order in which they came.
	groups map[factValue]uint64
	// shape is each node's group, as varints. Two facts that split the nodes the same way have the same shape.
	shape []byte
}

type factValue struct {
	text  string
	found bool
}

// NewDiff compares the selected facts.
func NewDiff(selected func(key string) bool) *Diff {
	return &Diff{selected: selected, columns: map[string]*column{}}
}

// Add takes the next node.
func (d *Diff) Add(name string, facts map[string]string) {
	for key := range facts {
		if d.columns[key] == nil && d.selected(key) {
			d.columns[key] = &column{groups: map[factValue]uint64{}}
			for range d.names {
				d.columns[key].add(factValue{})
			}
		}
	}
	for key, c := range d.columns {
		text, found := facts[key]
		c.add(factValue{text, found})
	}
	d.names = append(d.names, name)
}

// Compared counts the nodes that were added, and the selected facts that any of them has.
func (d *Diff) Compared() (nodes, facts int) { return len(d.names), len(d.columns) }

// Differences puts those with the largest majority first, so that one node with an old
// driver is listed before a fact such as the rack.
func (d *Diff) Differences() []Difference {
	differences := []Difference{}
	byShape := map[string][]Group{}
	for _, key := range slices.Sorted(maps.Keys(d.columns)) {
		c := d.columns[key]
		if len(c.groups) < 2 {
			continue
		}
		groups, seen := byShape[string(c.shape)]
		if !seen {
			groups = c.split(d.names)
			byShape[string(c.shape)] = groups
			differences = append(differences, Difference{groups})
		}
		for value, group := range c.groups {
			if groups[group].Facts[key] = nil; value.found {
				groups[group].Facts[key] = new(value.text)
			}
		}
	}
	for _, difference := range differences {
		slices.SortStableFunc(difference.Groups, func(a, b Group) int { return cmp.Compare(len(a.Nodes), len(b.Nodes)) })
	}
	largest := func(d Difference) int { return len(d.Groups[len(d.Groups)-1].Nodes) }
	slices.SortStableFunc(differences, func(a, b Difference) int { return cmp.Compare(largest(b), largest(a)) })
	return differences
}

func (c *column) add(value factValue) {
	group, seen := c.groups[value]
	if !seen {
		group = uint64(len(c.groups))
		c.groups[value] = group
	}
	c.shape = binary.AppendUvarint(c.shape, group)
}

// split returns the column's groups by number, with their nodes but no facts yet.
func (c *column) split(names []string) []Group {
	groups := make([]Group, len(c.groups))
	for i := range groups {
		groups[i].Facts = map[string]*string{}
	}
	shape := c.shape
	for _, name := range names {
		group, size := binary.Uvarint(shape)
		groups[group].Nodes, shape = append(groups[group].Nodes, name), shape[size:]
	}
	return groups
}
