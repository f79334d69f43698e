package imexpeers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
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

// tray is a node on fake time. It stands in for its own supervisor and fleet member.
type tray struct {
	t        *testing.T
	dir      string
	shared   kv.Store
	identity fleet.Identity
	facts    *client.FingerprintManager
	settings setting.IMEX
	keeper   *Controller
	admitted sync.Once

	mu     sync.Mutex
	status daemon.Status
	bell   reconcile.Notifier
	refuse error
	events []string
	last   time.Time
}

func (n *tray) KV() kv.Store                                { return n.shared }
func (n *tray) Identity() (fleet.Identity, <-chan struct{}) { return n.identity, nil }

func (n *tray) Status(string) (daemon.Status, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.status, n.bell.Wait()
}

// Admit starts one process however often it is called, as the supervisor's does.
func (n *tray) Admit(string) { n.admitted.Do(func() { go n.launch("start") }) }

func (n *tray) Restart(context.Context, string, func(string)) error {
	n.launch("restart")
	return nil
}

func (n *tray) launch(event string) {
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

func (n *tray) Signal(context.Context, string, syscall.Signal) error {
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

func (n *tray) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.bell.Broadcast()
}

func newTray(t *testing.T, shared kv.Store, name string, peers ...string) *tray {
	n := &tray{t: t, dir: t.TempDir(), shared: shared, facts: client.NewFingerprintManager(nil)}
	n.settings = setting.IMEX{Daemon: "d", Domain: "x", Mode: "dns", Slots: 3, NodesFile: n.dir + "/nodes", HostsFile: n.dir + "/hosts", Address: name, Peers: peers}
	lease, err := shared.Grant(t.Context(), time.Minute)
	testenv.Must(t, err)
	n.identity = fleet.Identity{Name: name, Lease: lease}
	_, err = shared.Commit(t.Context(), nil, kv.Put(fleet.Absent(name).Key, fleet.Record{Name: name}, lease))
	testenv.Must(t, err)
	n.inClique("c1")
	n.open()
	t.Cleanup(func() { n.keeper.Close(); n.facts.Close() })
	return n
}

func (n *tray) open() {
	n.keeper = New(n.facts.Store(), n, hclog.NewNullLogger(), func() {})
	testenv.Must(n.t, n.keeper.Open(n.dir, n))
	n.reload()
}

func (n *tray) reload(peers ...string) {
	if peers != nil {
		n.settings.Peers = peers
	}
	n.keeper.Configure(&setting.All{IMEX: new(n.settings)})
	pass(time.Second)
}

func (n *tray) inClique(clique string) {
	n.facts.Reload("test", client.Plan{Sources: []client.Source{{Name: "imex", Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		return fingerprint.Result{Facts: map[string]string{"imex.clique": clique}}, nil
	})}}})
}

func (n *tray) die() {
	n.keeper.Close()
	testenv.Must(n.t, n.shared.Revoke(n.t.Context(), n.identity.Lease))
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settles wants these peers, and these events since the last call.
func (n *tray) settles(peers, events string) {
	n.t.Helper()
	pass(time.Minute)
	result, _ := n.keeper.Fingerprint(n.t.Context())
	n.change(func() {
		if got := strings.Join(n.events, " "); got != events || result.Facts["imex.peers"] != peers || result.Facts["imex.ready"] != fmt.Sprint(peers != "") {
			n.t.Errorf("%s: events %q and %+v, want %q and peers %q", n.identity.Name, got, result, events, peers)
		}
		n.events = nil
	})
}

func (n *tray) warns(part string) {
	n.t.Helper()
	if result, _ := n.keeper.Fingerprint(n.t.Context()); !strings.Contains(strings.Join(result.Warnings, "\n"), part) {
		n.t.Errorf("warnings %q lack %q", result.Warnings, part)
	}
}

func TestWhenTheDaemonIsTold(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTray(t, kv.NewLocal(), "a", "a")
		n.reload("a", "b") // while it is starting
		n.settles("a,b", "start signal")
		n.reload()
		n.settles("a,b", "")
		n.reload("a", "")
		n.settles("a", "")

		n.reload("a", "b")
		n.reload("a", "b", "c")
		n.reload("a", "b", "d")
		n.settles("a,b,d", "signal signal")

		// A restart of whorl owes what it owed, and nothing more.
		n.reload("a", "e")
		n.reload("a", "f")
		n.keeper.Close()
		n.open()
		n.settles("a,f", "signal signal")
		n.keeper.Close()
		n.open()
		n.settles("a,f", "")

		n.change(func() { n.refuse = errors.New("no bus") })
		n.reload("a", "g")
		n.warns("cannot send SIGUSR1")
		n.reload("a", "h")
		if hosts := testenv.Read(t, n.settings.HostsFile); !strings.Contains(hosts, "h\twhorl-imex-0001") {
			t.Errorf("a failed signal held up the hosts file:\n%s", hosts)
		}
		n.change(func() { n.refuse = nil })
		n.settles("a,h", "signal")

		testenv.Must(t, os.Remove(n.settings.HostsFile))
		n.settles("a,h", "signal")
		n.reload("h", "a")
		n.settles("h,a", "restart")
		n.settings.Mode = "ip"
		n.reload()
		n.settles("h,a", "restart")
		n.reload("", "a", "i")
		n.settles("a,i", "restart")
		if nodes := testenv.Read(t, n.settings.NodesFile); nodes != "a\ni\n" {
			t.Errorf("nodes file %q", nodes)
		}
	})
}

func TestANodeOutsideItsListDoesNotStart(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTray(t, kv.NewLocal(), "a", "b")
		n.settles("", "")
		n.warns("is not in imex.peers")
	})
}

func TestSlots(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		a, b := newTray(t, shared, "a"), newTray(t, shared, "b")
		a.settles("a,b", "start signal")

		b.die() // its slot is kept while another is free
		c := newTray(t, shared, "c")
		d := newTray(t, shared, "d")
		d.settles("a,d,c", "start")

		e := newTray(t, shared, "e")
		c.inClique("")
		e.settles("", "")
		e.warns("all 3 slots")
		c.settles("a,d,c", "start signal")

		c.inClique("c2")
		c.settles("c", "restart")
		e.settles("a,d,e", "start")

		d.die()
		if freed, err := Forget(t.Context(), shared, "d"); err != nil || len(freed) != 1 {
			t.Errorf("freed %q, %v", freed, err)
		}
		if _, err := Forget(t.Context(), shared, "a"); err == nil {
			t.Error("a live node was forgotten")
		}
		e.settles("a,e", "")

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
		a, b := newTray(t, shared, "a"), newTray(t, shared, "b")
		b.settings.Address = "a"
		b.reload()
		a.warns(`nodes "a" and "b" both have the address a`)
	})
}

func TestAnUnreadablePeerCostsOnlyItself(t *testing.T) {
	for value, cause := range map[string]string{`{"format": 2}`: "has format 2", "junk": "was not written by whorl"} {
		testenv.FakeTime(t, func(t *testing.T) {
			shared := kv.NewLocal()
			a, b := newTray(t, shared, "a"), newTray(t, shared, "b")
			a.settles("a,b", "start signal")
			b.keeper.Close()
			_, err := shared.Commit(t.Context(), nil, kv.Op{Key: "imex/x/c1/live/b", Value: []byte(value), Lease: b.identity.Lease})
			testenv.Must(t, err)

			c := newTray(t, shared, "c")
			c.settles("a,c", "start")
			a.settles("a,b,c", "signal")
			a.warns(`node "b": the fleet's record imex/x/c1/live/b ` + cause)
			a.keeper.Close()
			a.open()
			a.settles("a,b,c", "")

			// The address in that slot of another clique is not b's.
			d := newTray(t, shared, "d")
			c.inClique("c2")
			pass(time.Second)
			d.inClique("c2")
			c.settles("c,d", "restart signal")
			c.inClique("c1")
			c.settles("a,c", "restart")

			b.die()
			a.settles("a,c", "signal signal")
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
