package imexpeers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// testNode is a node on fake time. It stands in for its own supervisor and fleet member.
type testNode struct {
	t          *testing.T
	dir        string
	shared     kv.Store
	identity   fleet.Identity
	facts      *client.FingerprintManager
	settings   setting.IMEX
	controller *Controller
	admitted   sync.Once
	outage     atomic.Pointer[time.Time]
	nameTaken  error

	mu      sync.Mutex
	status  daemon.Status
	changed reconcile.Notifier
	refuse  error
	events  []string
	last    time.Time
}

// testMember is a testNode as a [Fleet].
type testMember struct{ *testNode }

func (m testMember) KV() kv.Store                                { return m.shared }
func (m testMember) Identity() (fleet.Identity, <-chan struct{}) { return m.identity, nil }
func (m testMember) NameTaken() error                            { return m.nameTaken }
func (m testMember) LastOutage() time.Time                       { return *cmp.Or(m.outage.Load(), &time.Time{}) }

func (n *testNode) Status(string) (daemon.Status, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.status, n.changed.Wait()
}

// Admit starts one process however often it is called, as the supervisor's does.
func (n *testNode) Admit(string) { n.admitted.Do(func() { go n.launch("start") }) }

func (n *testNode) Restart(context.Context, string, func(string)) error {
	n.launch("restart")
	return nil
}

func (n *testNode) launch(event string) {
	n.change(func() {
		n.status, n.last = daemon.Status{State: daemon.Starting, Started: time.Now()}, time.Time{}
		n.events = append(n.events, event)
	})
	select {
	case <-time.After(2 * time.Second):
		n.change(func() { n.status.State = daemon.Running })
	case <-n.t.Context().Done():
	}
}

func (n *testNode) Signal(context.Context, string, syscall.Signal) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.refuse != nil:
		return n.refuse
	case n.status.State != daemon.Running:
		n.events = append(n.events, "killed")
	case time.Since(n.last) < 5*time.Second:
		n.events = append(n.events, "dropped")
	default:
		n.events, n.last = append(n.events, "signal"), time.Now()
	}
	return nil
}

func (n *testNode) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changed.Broadcast()
}

func newTestNode(t *testing.T, shared kv.Store, name string, peers ...string) *testNode {
	n := &testNode{t: t, dir: t.TempDir(), shared: shared, facts: client.NewFingerprintManager(nil)}
	n.settings = setting.IMEX{Daemon: "d", Domain: "x", Mode: "dns", Slots: 3, NodesFile: n.dir + "/nodes", HostsFile: n.dir + "/hosts", Address: name, Peers: peers}
	lease, err := shared.Grant(t.Context(), time.Minute)
	testenv.Must(t, err)
	n.identity = fleet.Identity{Name: name, Lease: lease}
	_, err = shared.Commit(t.Context(), nil, kv.Put(fleet.Absent(name).Key, fleet.Record{Name: name}, lease))
	testenv.Must(t, err)
	n.inClique("c1")
	n.open()
	t.Cleanup(func() { n.controller.Close(); n.facts.Close() })
	return n
}

func (n *testNode) open() {
	n.controller = New(n.facts.Store(), n, hclog.NewNullLogger(), func() {})
	testenv.Must(n.t, n.controller.Open(n.dir, testMember{n}))
	n.reload()
}

func (n *testNode) reload(peers ...string) {
	if peers != nil {
		n.settings.Peers = peers
	}
	n.controller.Configure(&setting.All{IMEX: new(n.settings)})
	pass(time.Second)
}

func (n *testNode) inClique(clique string) {
	n.facts.Reload("test", client.Plan{Sources: []client.Source{{Name: "imex", Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		return fingerprint.Result{Facts: map[string]string{"imex.clique": clique}}, nil
	})}}})
}

func (n *testNode) die() {
	n.controller.Close()
	testenv.Must(n.t, n.shared.Revoke(n.t.Context(), n.identity.Lease))
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect wants these peers, and these events since the last call.
func (n *testNode) expect(peers, events string) {
	n.t.Helper()
	pass(time.Minute)
	result, _ := n.controller.Fingerprint(n.t.Context())
	n.change(func() {
		if got := strings.Join(n.events, " "); got != events || result.Facts["imex.peers"] != peers || result.Facts["imex.ready"] != fmt.Sprint(peers != "") {
			n.t.Errorf("%s: events %q and %+v, want %q and peers %q", n.identity.Name, got, result, events, peers)
		}
		n.events = nil
	})
}

func (n *testNode) warns(part string) {
	n.t.Helper()
	if result, _ := n.controller.Fingerprint(n.t.Context()); !strings.Contains(strings.Join(result.Warnings, "\n"), part) {
		n.t.Errorf("warnings %q lack %q", result.Warnings, part)
	}
}

func TestAWarningSaysWhyTheNodeIsNotReady(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a", "a")
		n.warns(`daemon "d" is starting`)
		n.expect("a", "start")
		if result, _ := n.controller.Fingerprint(t.Context()); len(result.Warnings) > 0 {
			t.Errorf("a ready node warns %q", result.Warnings)
		}

		n.reload("a", "b")
		n.reload("a", "b", "c") // too soon for a second signal
		n.warns("yet to be told")
		n.expect("a,b,c", "signal signal")

		n.change(func() { n.status = daemon.Status{State: daemon.Failed, Reason: "exit status 1"} })
		n.warns(`daemon "d" is failed: exit status 1`)

		n.controller.Close()
		n.controller = New(n.facts.Store(), n, hclog.NewNullLogger(), func() {})
		testenv.Must(t, n.controller.Open(n.dir, testMember{n}))
		n.controller.guard.Limit = time.Hour
		release := make(chan struct{})
		defer close(release)
		go func() {
			_ = n.controller.guard.Do(t.Context(), n.settings.NodesFile, func() error { <-release; return nil })
		}()
		synctest.Wait()
		n.reload()
		n.warns("yet to be written")
	})
}

func TestWhenTheDaemonIsTold(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a", "a")
		n.reload("a", "b") // while it is starting
		n.expect("a,b", "start signal")
		n.reload()
		n.expect("a,b", "")
		n.reload("a", "")
		n.expect("a", "")

		n.reload("a", "b")
		n.reload("a", "b", "c")
		n.reload("a", "b", "d")
		n.expect("a,b,d", "signal signal")

		// A restart of whorl keeps the pending notices, and adds none.
		n.reload("a", "e")
		n.reload("a", "f")
		n.controller.Close()
		n.open()
		n.expect("a,f", "signal signal")
		n.controller.Close()
		n.open()
		n.expect("a,f", "")

		n.change(func() { n.refuse = errors.New("no bus") })
		n.reload("a", "g")
		n.warns("cannot send SIGUSR1")
		n.reload("a", "h")
		if hosts := testenv.Read(t, n.settings.HostsFile); !strings.Contains(hosts, "h\twhorl-imex-0001") {
			t.Errorf("a failed signal held up the hosts file:\n%s", hosts)
		}
		n.change(func() { n.refuse = nil })
		n.expect("a,h", "signal")

		testenv.Must(t, os.Remove(n.settings.HostsFile))
		n.expect("a,h", "signal")
		n.reload("h", "a")
		n.expect("h,a", "restart")
		n.settings.Mode = "ip"
		n.reload()
		n.expect("h,a", "restart")
		n.reload("", "a", "i")
		n.expect("a,i", "restart")
		if nodes := testenv.Read(t, n.settings.NodesFile); nodes != "a\ni\n" {
			t.Errorf("nodes file %q", nodes)
		}
	})
}

func TestANodeOutsideItsListDoesNotStart(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a", "b")
		n.expect("", "")
		n.warns("is not in imex.peers")
	})
}

func TestSlots(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		a, b := newTestNode(t, shared, "a"), newTestNode(t, shared, "b")
		a.expect("a,b", "start signal")

		b.die() // its slot is kept while another is free
		c := newTestNode(t, shared, "c")
		d := newTestNode(t, shared, "d")
		d.expect("a,d,c", "start")

		e := newTestNode(t, shared, "e")
		c.inClique("")
		e.expect("", "")
		e.warns("all 3 slots")
		c.expect("a,d,c", "start signal")

		c.inClique("c2")
		c.expect("c", "restart")
		e.expect("a,d,e", "start")

		d.die()
		if freed, err := Forget(t.Context(), shared, "d"); err != nil || len(freed) != 1 {
			t.Errorf("freed %q, %v", freed, err)
		}
		if _, err := Forget(t.Context(), shared, "a"); err == nil {
			t.Error("a live node was forgotten")
		}
		e.expect("a,e", "")

		// If the records are lost, each node takes its own slot again.
		_, err := shared.Commit(t.Context(), nil, kv.Op{Key: root, Prefix: true, Delete: true})
		testenv.Must(t, err)
		pass(time.Minute)
		if holders, _, _ := kv.Read[[]string](t.Context(), shared, "imex/x/c1/slots"); strings.Join(holders, ",") != "a,,e" {
			t.Errorf("holders %q", holders)
		}
	})
}

func TestTwoNodesWithOneAddress(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		a, b := newTestNode(t, shared, "a"), newTestNode(t, shared, "b")
		b.settings.Address = "a"
		b.reload()
		a.warns(`nodes "a" and "b" both have the address a`)
	})
}

func TestAnUnreadablePeerCostsOnlyItself(t *testing.T) {
	for value, cause := range map[string]string{`{"format": 2}`: "has format 2", "junk": "was not written by whorl"} {
		testenv.FakeTime(t, func(t *testing.T) {
			shared := kv.NewLocal()
			a, b := newTestNode(t, shared, "a"), newTestNode(t, shared, "b")
			a.expect("a,b", "start signal")
			b.controller.Close()
			_, err := shared.Commit(t.Context(), nil, kv.Op{Key: "imex/x/c1/live/b", Value: []byte(value), Lease: b.identity.Lease})
			testenv.Must(t, err)

			c := newTestNode(t, shared, "c")
			c.expect("a,c", "start")
			a.expect("a,b,c", "signal")
			a.warns(`node "b": the fleet's record imex/x/c1/live/b ` + cause)
			a.controller.Close()
			a.open()
			a.expect("a,b,c", "")

			// The address in that slot of another clique is not b's.
			d := newTestNode(t, shared, "d")
			c.inClique("c2")
			pass(time.Second)
			d.inClique("c2")
			c.expect("c,d", "restart signal")
			c.inClique("c1")
			c.expect("a,c", "restart")

			b.die()
			a.expect("a,c", "signal signal")
		})
	}
}

func TestOtherLinesOfTheHostsFileSurvive(t *testing.T) {
	const block = beginMarker + "\n192.0.2.1\twhorl-imex-0000\n127.0.0.2\twhorl-imex-0001\n" + endMarker + "\n"
	for held, want := range map[string]string{
		"":                          block,
		"::1 a\r\n# caf\xe9":        "::1 a\r\n# caf\xe9\n" + block,
		"::1 a\n" + block + "::2 b": "::1 a\n" + block + "::2 b",
		"::3 whorl-imex-gateway\n":  "::3 whorl-imex-gateway\n" + block,
		beginMarker + "\n::9 whorl-imex-0007\n::2 b\n": block + "::2 b\n",
	} {
		if got, gained := withBlock(held, []string{"192.0.2.1", ""}); got != want || gained == (held == want) {
			t.Errorf("%q gives %q, %t", held, got, gained)
		}
	}
}
