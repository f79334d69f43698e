package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAPrefixReaderGetsOnlyItsFacts(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { meta { mine = "0", mine2 = "0", other = "0" } }`)
	a := m.start()
	set := func(meta string) uint64 {
		m.configure(`client { meta { ` + meta + ` } }`)
		return a.reload().Index
	}
	mine := a.api.WithPrefixes("meta.mine", "kernel.name", "hostname", "no such & prefix")
	first, err := mine.Node(t.Context())
	testenv.Must(t, err)
	if keys := slices.Sorted(maps.Keys(first.Attributes)); !slices.Equal(keys, []string{"kernel.name", "meta.mine", "meta.mine2"}) || first.Fingerprinters["meta"].State != client.StateOK {
		t.Fatalf("got %v and %v", keys, first.Fingerprinters)
	}

	woken := make(chan *client.Node, 1)
	go func() {
		node, _ := mine.WaitNode(t.Context(), first.Index, 10*time.Minute)
		woken <- node
	}()
	set(`mine = "0", mine2 = "0", other = "1"`)
	unrelated := set(`mine = "0", mine2 = "0", other = "2"`)
	began := time.Now()
	if node, err := mine.WaitNode(t.Context(), first.Index, 100*time.Millisecond); err != nil || node.Index != unrelated || time.Since(began) < 100*time.Millisecond {
		t.Errorf("a change of another fact ended the wait, or the index is old: %v, %v", node, err)
	}
	removal := set(`mine = "0", other = "2"`)
	if node := <-woken; node == nil || node.Index != removal || len(node.Attributes) != 2 {
		t.Errorf("want index %d, without meta.mine2; got %v", removal, node)
	}

	// These return at once: a change since the index, one before the history, and an index from the future.
	for _, index := range []uint64{first.Index, 0, removal + 1} {
		if node, err := mine.WaitNode(t.Context(), index, 10*time.Minute); err != nil || node.Index != removal {
			t.Errorf("index %d: got %v, %v", index, node, err)
		}
	}
	var changed []string
	for event, err := range mine.Changes(t.Context(), first.Index, false) {
		testenv.Must(t, err)
		changed = append(changed, event.Changes[0].Key)
	}
	if !slices.Equal(changed, []string{"meta.mine2"}) {
		t.Errorf("the stream has %v", changed)
	}

	many := slices.Repeat([]string{"kernel.name"}, 101)
	if _, err := a.api.WithPrefixes(many...).Node(t.Context()); err == nil || !strings.Contains(err.Error(), "more than 100 prefixes") {
		t.Errorf("got %v", err)
	}
	m.whorl(0, append([]string{"wait"}, many...)...)
	m.whorl(1, "get", "meta.mina").logs(`did you mean "meta.mine"`)
}
