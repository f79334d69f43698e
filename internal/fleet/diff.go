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

// Diff compares nodes on the selected facts. Differences with the largest majority
// come first, so that one node with an old driver is listed before a fact such as the rack.
func Diff(nodes []Record, selected func(key string) bool) []Difference {
	keys := map[string]bool{}
	for _, node := range nodes {
		for key := range node.Facts {
			keys[key] = true
		}
	}
	differences := []Difference{}
	byShape := map[string]Difference{}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !selected(key) {
			continue
		}
		groups, shape := split(nodes, key)
		if same, seen := byShape[shape]; seen {
			for i, group := range groups {
				maps.Copy(same.Groups[i].Facts, group.Facts)
			}
		} else if len(groups) > 1 {
			byShape[shape] = Difference{groups}
			differences = append(differences, Difference{groups})
		}
	}
	largest := func(d Difference) int { return len(d.Groups[len(d.Groups)-1].Nodes) }
	slices.SortStableFunc(differences, func(a, b Difference) int { return cmp.Compare(largest(b), largest(a)) })
	return differences
}

// split groups nodes by one fact. Two facts that give the same groups have the same shape.
func split(nodes []Record, key string) (groups []Group, shape string) {
	type answer struct {
		value string
		found bool
	}
	places := map[answer]int{}
	var order []byte
	for _, node := range nodes {
		value, found := node.Facts[key]
		place, seen := places[answer{value, found}]
		if !seen {
			place = len(groups)
			places[answer{value, found}] = place
			groups = append(groups, Group{Facts: map[string]*string{key: nil}})
			if found {
				groups[place].Facts[key] = new(value)
			}
		}
		groups[place].Nodes = append(groups[place].Nodes, node.Name)
		order = binary.AppendUvarint(order, uint64(place))
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(len(a.Nodes), len(b.Nodes)) })
	return groups, string(order)
}
