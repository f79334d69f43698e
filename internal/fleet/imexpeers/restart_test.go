package imexpeers

import (
	"context"
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// slowStore takes a while over commits and the start of a watch, as etcd does.
type slowStore struct {
	kv.Store
	delay time.Duration
}

func (s slowStore) Commit(ctx context.Context, guards []kv.Guard, ops ...kv.Op) (bool, error) {
	time.Sleep(s.delay)
	return s.Store.Commit(ctx, guards, ops...)
}

func (s slowStore) Follow(ctx context.Context, prefix string, update func([]kv.Entry)) error {
	select {
	case <-time.After(s.delay):
		return s.Store.Follow(ctx, prefix, update)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stopWhorl leaves the controller's facts in the store, where the next run finds them.
func (n *testNode) stopWhorl() {
	last, _ := n.controller.Fingerprint(n.t.Context())
	n.controller.Close()
	last.Facts["imex.clique"] = "c1"
	n.facts.Reload("test", client.Plan{Sources: []client.Source{{Name: "imex", Fingerprinter: fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		return fingerprint.Result{Facts: maps.Clone(last.Facts)}, nil
	})}}})
	pass(time.Second)
}

func (n *testNode) shows(when, peers, ready string) {
	n.t.Helper()
	if result, _ := n.controller.Fingerprint(n.t.Context()); result.Facts["imex.peers"] != peers || result.Facts["imex.ready"] != ready {
		n.t.Errorf("%s: %+v, want peers %q and ready %s", when, result, peers, ready)
	}
}

func TestARestartOfWhorlChangesNoFact(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		n := newTestNode(t, shared, "a")
		n.expect("a", "start")
		n.stopWhorl()

		running := n.status
		n.status = daemon.Status{State: daemon.Starting, Unread: true}
		n.shared = slowStore{shared, 2 * time.Second}
		n.open()
		n.shows("before the group is read", "a", "true")
		pass(time.Minute)
		n.shows("before the unit is read", "a", "true")
		n.change(func() { n.status = running })
		n.expect("a", "")

		n.stopWhorl()
		n.identity = fleet.Identity{}
		n.open()
		pass(time.Minute)
		n.shows("before the lease is adopted", "a", "true")
	})
}

func TestTheLastFactsDoNotOutliveALostSlot(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		n := newTestNode(t, shared, "a")
		n.expect("a", "start")
		n.stopWhorl()
		n.die()
		for _, name := range strings.Fields("b c d") {
			newTestNode(t, shared, name)
		}
		n.open()
		n.expect("", "")
		n.warns("no slot")

		n.controller.Close()
		n.identity.Lease, _ = shared.Grant(t.Context(), time.Minute)
		n.open()
		n.shows("once the slot is refused", "", "false")
	})
}

func TestAMoveToAStaticListIsSignalledAtOnce(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, slowStore{kv.NewLocal(), 200 * time.Millisecond}, "a")
		n.expect("a", "start")
		n.reload("a", "b")
		n.shows("once the slot is given up", "a,b", "true")
		n.expect("a,b", "signal")
	})
}

func TestADaemonThatNeverGotReadyIsRestartedForANewNodesFile(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a", "a")
		n.expect("a", "start")
		n.change(func() { n.status.State = daemon.Failed })
		n.settings.Mode = "ip"
		n.reload("a", "b")
		n.expect("a,b", "restart")
	})
}

func TestAPendingNoticeOfTheLastRunIsSentThoughTheFilesAreCurrent(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a", "a")
		n.expect("a", "start")
		n.change(func() { n.refuse = errors.New("no bus") })
		n.reload("a", "b")
		n.controller.Close()
		n.refuse = nil

		// The first check of the files fails, so the one that passes comes when all else is still.
		aside := n.settings.HostsFile + ".aside"
		testenv.Must(t, errors.Join(os.Rename(n.settings.HostsFile, aside), os.Mkdir(n.settings.HostsFile, 0o755)))
		n.open()
		testenv.Must(t, errors.Join(os.Remove(n.settings.HostsFile), os.Rename(aside, n.settings.HostsFile)))
		n.expect("a,b", "signal")
	})
}
