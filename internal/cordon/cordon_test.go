package cordon

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// The tests in this file run on synctest's clock, so a sleep takes no time.

func TestSeededFaults(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { testenv.FakeTime(t, func(t *testing.T) { simulate(t, seed) }) })
	}
}

func simulate(t *testing.T, seed uint64) {
	c, random := newCluster(t, seed, 8, []string{"25%", "2"}[seed%2], evicting), rand.New(rand.NewPCG(seed, 2))
	time.Sleep(time.Second)
	c.locked(func() { c.lossy = true })
	for range 200 {
		m := c.machines[random.IntN(len(c.machines))]
		switch random.IntN(12) {
		case 0, 1, 2:
			m.setBroken(true)
		case 3, 4:
			m.setBroken(false)
		case 5:
			m.change(func() { m.silent = !m.silent })
		case 6, 7:
			m.kill()
			m.start(time.Duration(random.IntN(5)) * time.Second)
		case 8:
			c.locked(func() { c.down = random.IntN(3) == 0 })
		case 9: // someone else writes the node, and may remove whorl's cordon
			c.locked(func() {
				if m.version++; len(m.node.Cordons) > 0 && random.IntN(2) == 0 {
					m.node.Lifted = []string{""}
				}
			})
		case 10:
			m.change(func() { m.node.Silenced, m.version = [][]string{nil, nil, {"C", "D"}}[random.IntN(3)], m.version+1 })
		case 11:
			m.change(func() { m.config = []string{evicting, strings.Replace(evicting, `"C"`, `"D"`, 1)}[random.IntN(2)] })
		}
		time.Sleep([]time.Duration{time.Millisecond, 15 * time.Millisecond, time.Second, 20 * time.Second}[random.IntN(4)])
	}

	// No place has been lost: with all else mended, a fault on every node fills the cap.
	c.locked(func() { c.down, c.lossy = false, false })
	for _, m := range c.machines {
		m.change(func() { m.broken, m.silent, m.node.Silenced = true, false, nil })
	}
	time.Sleep(2 * time.Minute)
	c.expectCordoned(2)

	for i, m := range c.machines {
		if i%2 == 0 {
			m.change(func() { m.config = "" })
			continue
		}
		m.kill()
		m.change(func() { m.config = "" })
		if err := Withdraw(context.Background(), m, hclog.NewNullLogger()); err != nil {
			t.Error(err)
		}
	}
	time.Sleep(time.Minute)
	c.locked(func() {
		for _, m := range c.machines {
			if !m.node.equal(Marks{}) {
				t.Errorf("%s is left with %+v", m.node.ID, m.node.Marks)
			}
		}
		if len(c.places) > 0 {
			t.Errorf("places are left: %v", c.places)
		}
	})
}

func TestAFaultOnEveryNodeCordonsExactlyTheCap(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		c := newCluster(t, 1, 100, "10%", evicting)
		time.Sleep(time.Second)
		for _, m := range c.machines {
			m.setBroken(true)
		}
		time.Sleep(10 * time.Second)
		cordoned := c.expectCordoned(10)
		for _, m := range c.machines {
			if len(m.node.Cordons) == 0 {
				m.expectProgress(rules.Capped)
			}
		}

		// The place of a repaired node, and that of a deleted one, go to others.
		cordoned[0].setBroken(false)
		cordoned[1].kill()
		c.locked(func() {
			c.machines = append(c.machines, &machine{node: Node{ID: "new", Marks: Marks{Member: "default"}}, agent: &agent{stop: func() {}}})
			cordoned[1].deleted = true
		})
		time.Sleep(time.Minute)
		if now := c.expectCordoned(10); now[0] == cordoned[0] {
			t.Error("the repaired node is still cordoned")
		}

		c.locked(func() { c.writes, c.counts = 0, 0 })
		time.Sleep(10 * time.Minute)
		if c.expectCordoned(10); c.writes > 40 || c.counts > 100 { // 90 nodes that each counted would make 900
			t.Errorf("ten minutes at the cap cost %d writes and %d counts of the group", c.writes, c.counts)
		}
	})
}

func TestAConditionThatFlipsCostsBoundedWrites(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		c := newCluster(t, 1, 1, "1", `condition "C" { require = s.ok, action = "cordon" }`)
		for i := range 600 {
			c.machines[0].setBroken(i%2 == 1)
			time.Sleep(time.Second)
		}
		// A round writes the record, the place and the cordon, and there is one in 5 s.
		time.Sleep(10 * time.Second)
		c.expectCordoned(1)
		if most := 3 * (600/5 + 10); c.writes > most {
			t.Errorf("600 flips cost %d writes, want at most %d", c.writes, most)
		}
	})
}

func TestEviction(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		c := newCluster(t, 1, 1, "1", strings.Replace(evicting, `"0s"`, `"1m"`, 1))
		m := c.machines[0]
		after := func(d time.Duration, want bool) {
			t.Helper()
			time.Sleep(d)
			c.expectCordoned(1)
			c.locked(func() {
				if m.evicted != want {
					t.Errorf("evicted is %t: %+v", m.evicted, m.agent.outcomes)
				}
			})
		}
		m.change(func() { m.silent, m.everBroken = true, true })
		after(time.Hour, false) // whorl only could not tell
		m.change(func() { m.silent, m.broken = false, true })
		after(39*time.Second, false)
		c.locked(func() { m.agent.rollout = true })
		after(time.Minute, false)
		c.locked(func() { m.agent.rollout = false })
		after(6*time.Second, true)
	})
}

func TestNothingIsCordonedWhileTheCapCannotBeChecked(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		c := newCluster(t, 1, 1, "10%", evicting)
		c.locked(func() { c.down = true })
		c.machines[0].setBroken(true)
		time.Sleep(time.Minute)
		c.machines[0].expectProgress(rules.Pending)
		c.locked(func() { c.down = false })
		time.Sleep(time.Minute)
		c.machines[0].expectProgress(rules.Applied)
	})
}

func TestTheStartupTaintTakesNoPlace(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		c := newCluster(t, 1, 1, "1", evicting)
		m := c.machines[0]
		m.kill()
		m.change(func() { m.node.Starting, m.broken = true, true })
		m.start(5 * time.Second)
		time.Sleep(time.Minute)
		if c.expectCordoned(0); !m.node.Starting || len(c.places) > 0 {
			t.Fatalf("the node is %+v, and the places are %v", m.node, c.places)
		}
		m.setBroken(false)
		time.Sleep(10 * time.Second)
		if c.expectCordoned(0); m.node.Starting {
			t.Error("the startup taint stays on a sound node")
		}
	})
}

func TestASilencedConditionHandsItsCordonToNoOther(t *testing.T) {
	node := Node{Marks: Marks{Record: Record{Cordons: map[string][]string{"": {"A"}}}}}
	unread := rules.Status{Name: "B", State: rules.Unknown, Action: rules.Cordon, Unread: true}
	silenced := rules.Status{Name: "A", State: rules.Failing, Action: rules.Cordon, Silenced: true}
	if got := wantedCordons([]rules.Status{silenced, unread}, node); len(got) > 0 {
		t.Errorf("the cordons after a silence are %v", got)
	}
	if got := wantedCordons([]rules.Status{unread}, node); len(got) == 0 {
		t.Error("a condition that may be A under a new name does not keep the cordon")
	}
}
