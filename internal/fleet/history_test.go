package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// history returns each change as "node key=value", and each join as "node".
func (m *machine) history(query api.FleetHistoryQuery) (lines []string, reply api.FleetHistory) {
	m.t.Helper()
	time.Sleep(minWriteInterval)
	synctest.Wait()
	reply, err := m.History(m.t.Context(), query)
	testenv.Must(m.t, err)
	for _, e := range reply.Events {
		if e.Trigger == joinTrigger {
			lines = append(lines, e.Node)
		}
		for _, c := range e.Changes {
			if c.New != nil {
				lines = append(lines, e.Node+" "+c.Key+"="+*c.New)
			}
		}
	}
	return lines, reply
}

func (m *machine) expectHistory(query api.FleetHistoryQuery, want ...string) {
	m.t.Helper()
	got, reply := m.history(query)
	if diff := cmp.Diff(want, got); diff != "" || !reply.DroppedUntil.IsZero() {
		m.t.Fatalf("dropped until %s\n%s", reply.DroppedUntil, diff)
	}
}

func TestHistoryHasWhatChangedDuringAnOutage(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		time.Sleep(time.Minute)
		a.set(facts{"n": "1", "daemon.d.state": "running"})
		a.store.away.Store(true)
		time.Sleep(time.Hour)
		a.set(facts{"n": "2"})
		a.set(facts{"n": "1"})
		time.Sleep(time.Hour)
		a.store.away.Store(false)
		time.Sleep(time.Minute)
		a.expectHistory(api.FleetHistoryQuery{}, "a", "a n=1", "a n=2", "a n=1")
		a.expectHistory(api.FleetHistoryQuery{Since: 90 * time.Minute}, "a n=2", "a n=1")
		a.expectHistory(api.FleetHistoryQuery{Since: time.Hour})
		a.expectHistory(api.FleetHistoryQuery{Node: "b"})

		testenv.Must(t, a.store.Revoke(t.Context(), a.lease()))
		time.Sleep(time.Minute)
		a.expectHistory(api.FleetHistoryQuery{Since: time.Hour, Node: "a"}, "a")
	})
}

func TestAFlappingFactPushesOutOnlyItself(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		time.Sleep(time.Second)
		a.set(facts{"gpu.driver": "580"})
		for i := range 500 {
			time.Sleep(time.Second)
			a.set(facts{"gpu.driver": "580", "n": fmt.Sprint(i)})
		}
		lines, reply := a.history(api.FleetHistoryQuery{})
		if len(lines) != 2+maxPerFact || lines[1] != "a gpu.driver=580" || lines[len(lines)-1] != "a n=499" {
			t.Errorf("got %q", lines)
		}
		if want := reply.Events[2].Time.Add(-time.Second); !reply.DroppedUntil.Equal(want) {
			t.Errorf("dropped until %s, want %s", reply.DroppedUntil, want)
		}
		a.expectHistory(api.FleetHistoryQuery{Since: 2 * minWriteInterval, Prefixes: []string{"n"}}, "a n=499")
	})
}

func TestHistoryIsBoundedWhateverChanges(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		for round := range 30 {
			many := facts{"condition.gpu": fmt.Sprint(round)}
			for i := range 100 {
				many[fmt.Sprint("a.", round, ".", i)] = strings.Repeat("<", 300)
			}
			time.Sleep(time.Second)
			a.set(many)
		}
		lines, reply := a.history(api.FleetHistoryQuery{Prefixes: []string{"condition"}})
		entry, err := a.store.Get(t.Context(), historyKey("a"))
		testenv.Must(t, err)
		if len(entry.Value) > maxHistory+200 || reply.DroppedUntil.IsZero() || reply.Events[0].Omitted == 0 || !slices.Contains(lines, "a condition.gpu=29") {
			t.Errorf("%d bytes, with %+v", len(entry.Value), reply)
		}
	})
}

func TestAReplyHasTheNewestEvents(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		start, total := time.Now(), 3*maxReplyEvents
		ops := []kv.Op{{Key: historyKey("bad"), Value: []byte("?")}}
		for i := range total {
			var h history
			h.join(start.Add(time.Duration(total-i) * time.Millisecond))
			ops = append(ops, kv.Put(historyKey(fmt.Sprint("n/", i)), h, 0))
		}
		for _, op := range ops {
			_, err := a.store.Commit(t.Context(), nil, op)
			testenv.Must(t, err)
		}
		lines, reply := a.history(api.FleetHistoryQuery{})
		if len(lines) != maxReplyEvents || lines[0] != "n/999" || lines[999] != "n/0" || !reply.DroppedUntil.Equal(start.Add(2*time.Second)) || len(reply.Warnings) != 1 {
			t.Errorf("%d events from %s, dropped until %s, warnings %q", len(lines), lines[0], reply.DroppedUntil, reply.Warnings)
		}
	})
}

func TestANewerHistoryIsLeftAlone(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		_, err := a.store.Commit(t.Context(), nil, kv.Op{Key: historyKey("a"), Value: []byte(`{"format": 2}`)})
		testenv.Must(t, err)
		a.set(facts{"n": "1"})
		if _, reply := a.history(api.FleetHistoryQuery{}); len(reply.Warnings) != 1 || !strings.Contains(reply.Warnings[0], "upgrade whorl") {
			t.Errorf("got %+v", reply)
		}
		a.expectFleet(Record{Name: "a", Facts: facts{"n": "1"}})
	})
}

func TestASourceThatHasYetToAnswerStaysAsStored(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		load := func(names ...string) {
			var sources []client.Source
			for _, name := range names {
				sources = append(sources, client.Source{Name: name, Timeout: time.Hour, Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
					if time.Sleep(time.Minute); name == "bad" {
						return fingerprint.Result{}, errors.New("broken")
					}
					return fingerprint.Result{}, nil
				})})
			}
			a.manager.Reload("test", client.Plan{Sources: sources})
			time.Sleep(2 * time.Minute)
		}
		load("bad", "good")
		a.expectFleet(Record{Name: "a", Facts: facts{}, Stale: []string{"bad"}})
		commits := a.store.commits.Load()
		load("bad", "good", "slow")
		if more := a.store.commits.Load() - commits; more != 0 {
			t.Errorf("%d commits", more)
		}
	})
}

func TestGoneNodesAreListedInOrderAndBounded(t *testing.T) {
	scenario(t, func(t *testing.T, a *machine) {
		for i := range maxGone + 1 {
			name := fmt.Sprintf("%c/%04d", "Ab"[i%2], i)
			_, err := a.store.Commit(t.Context(), nil, kv.Put(seenKey(name), seen{Time: time.Now().Add(time.Duration(i) * time.Second)}, 0), kv.Put(historyKey(name), history{}, 0))
			testenv.Must(t, err)
		}
		page := func(after string) (names []string) {
			testenv.Must(t, ListWithGone(t.Context(), a.store, after, func(node Listed) bool {
				names = append(names, fmt.Sprint(node.Name, " ", node.Gone))
				return len(names) < 3
			}))
			return names
		}
		if got := page("A/0998"); !slices.Equal(got, []string{"A/1000 true", "a false", "b/0001 true"}) {
			t.Errorf("got %q", got)
		}
		b := newMachine(t, a.store, "uuid-2")
		b.cfg.Name = "b"
		b.start().expect("b", "")
		if got := page("a"); !slices.Equal(got, []string{"b false", "b/0051 true", "b/0053 true"}) {
			t.Errorf("after a new node joined, got %q", got)
		}
		if histories, _ := a.store.Count(t.Context(), historyPrefix); histories != maxGone+3-pruneBatch {
			t.Errorf("%d histories", histories)
		}
	})
}
