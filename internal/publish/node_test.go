package publish

import (
	"context"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// fakeNode stands in for a Node that NFD never writes to, so that minutes can pass at once.
type fakeNode struct {
	NodeTarget
	Block
	watching bool
	changes  chan struct{}

	mu     sync.Mutex
	labels map[string]string
	reads  int
}

func (f *fakeNode) Target() Target          { return f }
func (*fakeNode) Name(key string) string    { return key }
func (*fakeNode) Value(value string) string { return value }
func (*fakeNode) Keeps(Named, string) bool  { return false }
func (*fakeNode) Listed(string) bool        { return false }
func (f *fakeNode) Watching() bool          { return f.watching }

func (f *fakeNode) Held(context.Context) (map[string]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reads++
	return maps.Clone(f.labels), nil
}

func (f *fakeNode) WriteNamed(_ context.Context, want map[string]string, _ Named, _ map[string]bool) error {
	f.labels = want
	return nil
}

func (f *fakeNode) Watch(ctx context.Context, changed func()) {
	for {
		select {
		case <-f.changes:
			changed()
		case <-ctx.Done():
			return
		}
	}
}

func TestHowOftenANodeIsRead(t *testing.T) {
	for name, c := range map[string]struct {
		watching    bool
		changes     int // in a minute, 100 ms apart
		least, most int
	}{
		"with no watch":  {false, 0, 4, 5},
		"with a watch":   {true, 0, 1, 1},
		"after a change": {true, 1, 2, 2},
		"in a fight":     {true, 600, 20, 24},
	} {
		testenv.FakeTime(t, func(t *testing.T) {
			node := &fakeNode{watching: c.watching, changes: make(chan struct{})}
			p := newPublisher(Settings{Block: node}, hclog.NewNullLogger())
			p.loop.Want = func() (wanted, <-chan struct{}) { return wanted{}, nil }
			go p.loop.Run(t.Context())
			go p.loop.TriggerOn(t.Context(), p.node.Watch)
			for i := range 600 {
				if time.Sleep(100 * time.Millisecond); i < c.changes {
					node.changes <- struct{}{}
				}
			}
			if synctest.Wait(); node.reads < c.least || node.reads > c.most {
				t.Errorf("%s: %d reads in a minute", name, node.reads)
			}
		})
	}
}

func TestANodeWaitsForNFDOnlySoLong(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		node := &fakeNode{labels: map[string]string{"both": "old", "only-here": "1"}}
		h := &handover{publisher: newPublisher(Settings{Block: node}, hclog.NewNullLogger()), deadline: time.Now().Add(handoverLimit)}
		want := wanted{facts: map[string]string{"both": "new", "only-there": "1"}, successor: &publisher{target: node}}
		if done, err := h.withdraw(t.Context(), want); done || err != nil || !maps.Equal(node.labels, map[string]string{"both": "new"}) {
			t.Errorf("at first: %t, %v, %v", done, err, node.labels)
		}
		time.Sleep(handoverLimit + time.Second)
		if done, err := h.withdraw(t.Context(), want); !done || err != nil || len(node.labels) > 0 {
			t.Errorf("at last: %t, %v, %v", done, err, node.labels)
		}
	})
}
