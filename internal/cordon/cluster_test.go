package cordon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/rules"
)

// cluster stands in for a scheduler. It checks every write against what is true of the machines.
type cluster struct {
	t     *testing.T
	limit int // of cordoned nodes

	mu       sync.Mutex
	random   *rand.Rand
	machines []*machine
	places   map[string]Places
	versions int
	down     bool
	lossy    bool // some requests fail, before or after they take effect

	writes, counts int
}

// machine is a node, its hardware and its agent. The cluster's lock guards all but the agent.
type machine struct {
	cluster  *cluster
	settings Settings
	node     Node
	version  int
	deleted  bool
	evicted  bool

	config     string
	broken     bool
	everBroken bool
	silent     bool // its source does not answer
	// excusedAt is when there last was a reason to open the node: it was sound, silenced or had no condition.
	excusedAt time.Time

	agent *agent
}

const evicting = `condition "C" { require = s.ok, action = "evict", evict_after = "40s", pass_after = "3s", fail_unknown_after = "0s" }`

func newCluster(t *testing.T, seed uint64, size int, maxCordoned, config string) *cluster {
	limit, err := parseCap(maxCordoned)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{t: t, limit: limit.of(size), random: rand.New(rand.NewPCG(seed, 1)), places: map[string]Places{}}
	for i := range size {
		m := &machine{cluster: c, settings: Settings{MaxCordoned: limit}, node: Node{ID: fmt.Sprint("n", i)}, config: config}
		c.machines = append(c.machines, m)
	}
	for _, m := range c.machines {
		m.start(0)
	}
	t.Cleanup(func() {
		for _, m := range c.machines {
			m.kill()
		}
	})
	return c
}

func (c *cluster) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// cordoned is for a caller that has the lock.
func (c *cluster) cordoned() (all []*machine) {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.deleted || len(standing(m.node)) == 0 })
}

func (c *cluster) expectCordoned(want int) (all []*machine) {
	c.t.Helper()
	if c.locked(func() { all = c.cordoned() }); len(all) != want {
		c.t.Fatalf("%d nodes are cordoned, want %d", len(all), want)
	}
	return all
}

// request takes time, so that nodes race, and may fail as a real one does.
func (c *cluster) request(ctx context.Context, do func() error) error {
	var delay time.Duration
	c.locked(func() { delay = time.Duration(c.random.Int64N(int64(20 * time.Millisecond))) })
	time.Sleep(delay)
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil || c.down || c.lossy && c.random.IntN(8) == 0 {
		return errors.New("no answer")
	}
	err := do()
	if c.lossy && c.random.IntN(8) == 0 {
		return errors.New("the reply was lost")
	}
	return err
}

// connection is one agent's [Scheduler].
type connection struct {
	*machine
	seen int
}

func (m *machine) Scheduler() (Scheduler, Settings) { return &connection{machine: m}, m.settings }

func (s *connection) Read(ctx context.Context) (node Node, err error) {
	err = s.cluster.request(ctx, func() error {
		if node, s.seen = s.node, s.version; s.deleted {
			return ErrNoNode
		}
		return nil
	})
	return node, err
}

func (s *connection) Write(ctx context.Context, want Marks) error {
	c := s.cluster
	return c.request(ctx, func() error {
		if s.seen != s.version {
			return ErrConflict
		}
		was, is := len(standing(s.node)) > 0, len(want.Cordons) > 0
		switch {
		case was && !is && !s.excused() && time.Since(s.excusedAt) > time.Second: // a round may be under way
			c.t.Errorf("%s was opened while it was broken", s.node.ID)
		case is && !was && !s.everBroken:
			c.t.Errorf("%s was cordoned though it never broke", s.node.ID)
		}
		s.node.Marks, s.node.Lifted, s.evicted = want, nil, s.evicted && is
		s.version, s.seen, c.writes = s.version+1, s.version+1, c.writes+1
		if cordoned := len(c.cordoned()); cordoned > c.limit {
			c.t.Errorf("%d nodes are cordoned, past the cap of %d", cordoned, c.limit)
		}
		return nil
	})
}

func (s *connection) Evict(ctx context.Context, keys []string) (bool, error) {
	return true, s.cluster.request(ctx, func() error {
		if s.evicted = len(keys) > 0; s.evicted && len(s.node.Cordons) == 0 {
			s.cluster.t.Errorf("work was evicted from %s, which is open", s.node.ID)
		}
		return nil
	})
}

func (s *connection) Group() string { return s.settings.GroupName() }
func (s *connection) Close()        {}

func (s *connection) Places(ctx context.Context, group string) (places Places, err error) {
	err = s.cluster.request(ctx, func() error {
		places = s.cluster.places[group]
		places.Holders = slices.Clone(places.Holders)
		return nil
	})
	return places, err
}

func (s *connection) SetPlaces(ctx context.Context, group string, places Places) error {
	c := s.cluster
	return c.request(ctx, func() error {
		if c.places[group].Version != places.Version {
			return ErrConflict
		}
		c.versions, c.writes = c.versions+1, c.writes+1
		places.Version = strconv.Itoa(c.versions)
		if c.places[group] = places; len(places.Holders) == 0 {
			delete(c.places, group)
		}
		return nil
	})
}

func (s *connection) Count(ctx context.Context, member string) (count int, err error) {
	err = s.cluster.request(ctx, func() error {
		s.cluster.counts++
		for _, m := range s.cluster.machines {
			if !m.deleted && m.node.Member == member {
				count++
			}
		}
		return nil
	})
	return count, err
}

func (s *connection) Exists(ctx context.Context, id string) (exists bool, err error) {
	err = s.cluster.request(ctx, func() error {
		exists = slices.ContainsFunc(s.cluster.machines, func(m *machine) bool { return m.node.ID == id && !m.deleted })
		return nil
	})
	return exists, err
}

// agent is a real judge and a real engine, with no saved state: every start is also a lost state_dir.
type agent struct {
	rules.Judge
	machine  *machine
	unreadTo time.Time
	wake     chan struct{}
	stop     func()
	rollout  bool

	outcomes map[string]rules.Outcome // under the cluster's lock
}

func (a *agent) SawClear(string, string) {}

func (a *agent) RunsRollout() (runs bool) {
	a.machine.cluster.locked(func() { runs = a.rollout })
	return runs
}

func (a *agent) SetOutcomes(_ string, outcomes map[string]rules.Outcome) {
	a.machine.cluster.locked(func() { a.outcomes = maps.Clone(outcomes) })
}

// start has the source take a while to answer.
func (m *machine) start(unread time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	a := &agent{machine: m, unreadTo: time.Now().Add(unread), wake: make(chan struct{}, 1)}
	var running sync.WaitGroup
	m.agent, a.stop = a, func() { cancel(); running.Wait() }
	next := a.judge()
	running.Go(func() { New("test", m, a, hclog.NewNullLogger()).Run(ctx) })
	running.Go(func() {
		for ; ; next = a.judge() {
			select {
			case <-a.wake:
			case <-time.After(time.Until(next)):
			case <-ctx.Done():
				return
			}
		}
	})
}

// kill ends an agent between any two requests.
func (m *machine) kill() { m.agent.stop() }

func (a *agent) judge() (next time.Time) {
	m, status := a.machine, client.Status{State: client.StateOK, Prefixes: []string{"s."}}
	node, config := &client.Node{}, ""
	m.cluster.locked(func() {
		if node.Attributes, config = map[string]string{"s.ok": strconv.FormatBool(!m.broken)}, m.config; m.silent {
			status.State, status.Error, node.Attributes["s.ok"] = client.StateStale, "no answer", "true"
		}
	})
	if next = time.Now().Add(time.Hour); time.Now().Before(a.unreadTo) {
		// What was saved may say that all is well.
		next, status.State, status.Error, status.Unread, node.Attributes["s.ok"] = a.unreadTo, client.StateStale, catalog.NotRead, true, "true"
	}
	node.Fingerprinters = map[string]client.Status{"s": status}

	var builder rules.Builder
	new(hclfile.Report).Parse("f", []byte(config)).Decode(hclfile.Fields{"condition": hclfile.Labelled(builder.DecodeCondition)})
	if again := a.For(builder.Build(rules.Surroundings{}))(node, nil); !again.IsZero() && again.Before(next) {
		return again
	}
	return next
}

// change edits what is true of a machine, and has its agent see that.
func (m *machine) change(edit func()) {
	m.cluster.locked(func() {
		if m.excused() {
			m.excusedAt = time.Now()
		}
		edit()
		m.everBroken = m.everBroken || m.broken
	})
	select {
	case m.agent.wake <- struct{}{}:
	default:
	}
}

// A cordon goes with its condition. One that was renamed passes it on, unless whorl cannot tell.
func (m *machine) excused() bool {
	renamed := !slices.ContainsFunc(m.node.Cordons[""], func(name string) bool { return strings.Contains(m.config, strconv.Quote(name)) })
	return !m.broken || m.config == "" || len(m.node.Silenced) > 0 || renamed && m.silent
}

func (m *machine) setBroken(broken bool) { m.change(func() { m.broken = broken }) }

func (m *machine) expectProgress(want rules.Progress) {
	m.cluster.t.Helper()
	var got rules.Outcome
	if m.cluster.locked(func() { got = m.agent.outcomes["C"] }); got.Progress != want {
		m.cluster.t.Fatalf("the outcome is %+v, want %s", got, want)
	}
}
