package fleet

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestDiffPutsTheStrayNodeFirst(t *testing.T) {
	nodes := []Record{
		{Name: "a", Facts: facts{"arch": "arm64", "bay": "1", "cuda": "13", "driver": "580", "id": "a", "note": ""}},
		{Name: "b", Facts: facts{"arch": "arm64", "bay": "1", "cuda": "13", "driver": "580", "id": "b", "note": ""}},
		{Name: "c", Facts: facts{"arch": "arm64", "bay": "2", "cuda": "12", "driver": "570", "id": "c"}},
		{Name: "d", Facts: facts{"arch": "arm64", "bay": "2", "cuda": "13", "driver": "580", "id": "d", "note": ""}},
	}
	want := []Difference{{[]Group{
		{[]string{"c"}, map[string]*string{"cuda": new("12"), "driver": new("570"), "note": nil}},
		{[]string{"a", "b", "d"}, map[string]*string{"cuda": new("13"), "driver": new("580"), "note": new("")}},
	}}, {[]Group{
		{[]string{"a", "b"}, map[string]*string{"bay": new("1")}},
		{[]string{"c", "d"}, map[string]*string{"bay": new("2")}},
	}}}
	notID := func(key string) bool { return key != "id" }
	if diff := cmp.Diff(want, differences(nodes, notID)); diff != "" {
		t.Error(diff)
	}
	for size := range 3 {
		if got := differences(nodes[:size], notID); len(got) > 0 {
			t.Errorf("%d nodes that agree: %v", size, got)
		}
	}
}

func differences(nodes []Record, selected func(string) bool) []Difference {
	diff := NewDiff(selected)
	for _, node := range nodes {
		diff.Add(node.Name, node.Facts)
	}
	return diff.Differences()
}

func TestDiffOfAFactThatTheFirstNodesLack(t *testing.T) {
	nodes := []Record{{Name: "a", Facts: facts{"old": "1"}}, {Name: "b", Facts: facts{"old": "1"}}, {Name: "c", Facts: facts{"new": ""}}}
	want := []Difference{{[]Group{
		{[]string{"c"}, map[string]*string{"new": new(""), "old": nil}},
		{[]string{"a", "b"}, map[string]*string{"new": nil, "old": new("1")}},
	}}}
	if diff := cmp.Diff(want, differences(nodes, func(string) bool { return true })); diff != "" {
		t.Error(diff)
	}
}
