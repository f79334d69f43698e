package fleet

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func storeOf(t *testing.T, names ...string) *kv.Local {
	store := kv.NewLocal()
	for _, name := range names {
		_, err := store.Commit(t.Context(), nil, kv.Put(nodeKey(name), Record{Name: name}, 0))
		testenv.Must(t, err)
	}
	return store
}

func listNames(t *testing.T, store kv.Store, after string, limit int) (names []string) {
	testenv.Must(t, List(t.Context(), store, after, func(node Listed) bool {
		names = append(names, node.Name)
		return len(names) < limit
	}))
	return names
}

func TestListIsInNameOrderFromAnyName(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune(" $%-/0az~é")
	var names []string
	for range 200 {
		name := make([]rune, 1+random.IntN(3))
		for i := range name {
			name[i] = letters[random.IntN(len(letters))]
		}
		names = append(names, string(name))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	store := storeOf(t, names...)
	if got := listNames(t, store, "", len(names)+1); !slices.Equal(got, names) {
		t.Fatalf("got %q, want %q", got, names)
	}
	for i, name := range names {
		for _, after := range []string{name, name + "\x00"} { // no node has the second
			if got, want := listNames(t, store, after, 5), names[i+1:min(i+6, len(names))]; !slices.Equal(got, want) {
				t.Errorf("after %q: got %q, want %q", after, got, want)
			}
		}
	}
}

// earlierKeys gives the keys of a moment ago.
type earlierKeys struct {
	kv.Store
	earlier kv.Store
}

func (s earlierKeys) Keys(ctx context.Context, prefix string) ([]string, error) {
	return s.earlier.Keys(ctx, prefix)
}

func TestNodesThatComeAndGoDoNotShortenAPage(t *testing.T) {
	store := earlierKeys{storeOf(t, "a", "a/new", "c", "d", "e"), storeOf(t, "a", "b", "c", "d", "e")}
	if got := listNames(t, store, "", 3); !slices.Equal(got, []string{"a", "c", "d"}) {
		t.Errorf("got %q", got)
	}
}

type countedKeys struct {
	kv.Store
	reads map[string]int
}

func (s countedKeys) Keys(ctx context.Context, prefix string) ([]string, error) {
	s.reads[prefix]++
	return s.Store.Keys(ctx, prefix)
}

func TestAListWithGoneNodesReadsTheKeysOnce(t *testing.T) {
	store, visits := countedKeys{storeOf(t, "a", "b"), map[string]int{}}, 0
	testenv.Must(t, ListWithGone(t.Context(), store, "", func(Listed) bool { visits++; return true }))
	if visits != 2 || store.reads[nodesPrefix] != 1 {
		t.Errorf("%d visits, after these reads of keys: %v", visits, store.reads)
	}
}

func TestAListedRecordMeansWhatADecodedOneDoes(t *testing.T) {
	whole := kv.Put("", Record{Name: "a", AllowRollouts: true, Facts: map[string]string{"<k>": "\"}é", "facts": ""}, Stale: []string{"gpu"}}, 0).Value
	values := []string{string(whole), string(whole) + "x", `{"format":2,"data":{"facts":{}}}`, `{"data":{"facts":{}}}`, `{"format":1,"data":[]}`}
	for _, data := range []string{``, `"facts":null`, `"facts":{"a":1}`, `"facts":{"a":null}`, `"facts":{"a":{}}`, `"facts":{"a"}`, `"facts":{"a":"\x"}`, `"facts":[]`,
		"\"facts\":{\"a\":\"\xff\"}", ` "facts" : { "a" : "1" } `, `"new":{"facts":{"a":"1"}}`, `"facts":{"a":"1"},"facts":{"b":"2"}`, `"facts":{"a":"1"},"stale":1`} {
		values = append(values, `{"format":1,"data":{`+data+`}}`)
	}
	for end := range len(whole) {
		values = append(values, string(whole[:end]))
	}
	var cutter factsCutter
	for _, value := range values {
		entry := kv.Entry{Value: []byte(value), Revision: 1}
		want, wantErr := kv.Decode[Record](entry)
		if wantErr != nil {
			want = Record{Facts: map[string]string{}}
		}
		node := listed("a", entry, &cutter)
		got := Record{Name: want.Name, AllowRollouts: node.AllowRollouts, Stale: node.Stale}
		testenv.Must(t, json.Unmarshal(node.Facts, &got.Facts))
		if !reflect.DeepEqual(got, want) || (node.Err == nil) != (wantErr == nil) || !utf8.Valid(node.Facts) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", value, got, node.Err, want, wantErr)
		}
	}
	if facts, _ := cutter.cut(whole); facts == nil {
		t.Error("the facts of a record that whorl wrote are decoded")
	}
}
