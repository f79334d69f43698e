package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// The sources change their own maps in place, contest keys, fail, and come and go.
func TestSnapshotsAndEventsFollowRandomResults(t *testing.T) {
	bubble(t, func(t *testing.T, m *FingerprintManager) {
		random := rand.New(rand.NewPCG(1, 2))
		results, good, fails := map[string]facts{}, map[string]facts{}, map[string]bool{}
		var all []Source
		for _, name := range []string{"a", "b", "c"} {
			results[name] = facts{}
			all = append(all, source(name, func(context.Context) (facts, error) {
				if fails[name] {
					return nil, errors.New("no")
				}
				return results[name], nil
			}))
		}
		current, judged, replayed := Plan{}, false, facts{}
		for step := range 3000 {
			index := m.Store().Node().Index
			if step%20 == 0 {
				random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
				current, judged = Plan{Sources: slices.Clone(all[:2+random.IntN(2)])}, random.IntN(3) == 0
				if judged {
					current.Judge = func(node *Node, _ []string) (never time.Time) {
						if value, has := node.Attributes["a0"]; has {
							node.Attributes["rule"] = value
						}
						return never
					}
				}
				clear(fails)
				for _, s := range all {
					good[s.Name] = maps.Clone(results[s.Name])
				}
				m.Reload("test", current)
			} else {
				name := current.Sources[random.IntN(len(current.Sources))].Name
				key := fmt.Sprint(name, random.IntN(3))
				if random.IntN(8) == 0 {
					key = "contested"
				}
				if results[name][key] = fmt.Sprint(random.IntN(2)); random.IntN(2) == 0 {
					delete(results[name], key)
				}
				if fails[name] = random.IntN(10) == 0; !fails[name] {
					good[name] = maps.Clone(results[name])
				}
				m.Refresh(name, "test")
			}
			pass(time.Second)

			want := facts{}
			for _, s := range slices.Backward(current.Sources) {
				maps.Copy(want, good[s.Name])
			}
			if value, has := want["a0"]; has && judged {
				want["rule"] = value
			}
			events, _ := m.Store().Since(index)
			for _, event := range events {
				for _, c := range event.Changes {
					if delete(replayed, c.Key); c.New != nil {
						replayed[c.Key] = *c.New
					}
				}
			}
			if got := m.Store().Node().Attributes; !maps.Equal(got, want) || !maps.Equal(replayed, want) {
				t.Fatalf("step %d: the snapshot has %v and the events give %v; want %v", step, got, replayed, want)
			}
		}
	})
}
