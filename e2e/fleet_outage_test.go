package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func (e *etcdMember) flag(name string) string { return e.args[slices.Index(e.args, name)+1] }

// restoreSnapshot replaces the data of a cluster of one with a snapshot, as etcd's manual says to.
func (e *etcdMember) restoreSnapshot(snapshot string) {
	e.kill()
	testenv.Must(e.t, os.RemoveAll(e.flag("--data-dir")))
	args := []string{"snapshot", "restore", snapshot}
	for _, name := range []string{"--name", "--data-dir", "--initial-cluster", "--initial-advertise-peer-urls"} {
		args = append(args, name, e.flag(name))
	}
	fleetEtcdctl(e.t, e.url, args...)
	e.start()
	e.awaitHealth()
}

// The lease is so long that neither a renewal nor an expiry comes within the test.
func TestARecordIsPutRightAfterEtcdIsRestored(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)[0]
	m := fleetMachine(t, "a", []string{etcd.url}, `lease_ttl = "1h"`)
	a := m.start().expectMembership("")
	setDriver := func(version string) {
		m.configure(fmt.Sprintf(`client { meta { driver = %q } }`, version))
		a.reload()
		a.expectMembers("meta.driver="+version, "a")
	}
	setDriver("570")
	fleetEtcdctl(t, etcd.url, "snapshot", "save", m.path("snapshot"))

	t.Log("the snapshot has an old fact, on the lease that the node still has")
	setDriver("580")
	etcd.restoreSnapshot(m.path("snapshot"))
	a.expectMembers("meta.driver=580", "a")

	t.Log("the snapshot has it on a lease that the node had before")
	fleetEtcdctl(t, etcd.url, "lease", "revoke", fmt.Sprintf("%x", readStoredRecord(t, etcd.url, "a").Lease))
	setDriver("590")
	etcd.restoreSnapshot(m.path("snapshot"))
	a.expectMembers("meta.driver=590", "a")
	a.expectMembership("")
}

func TestASecondMachineWithOneNameSaysWhyItCannotJoin(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const held = `the name "n" is held by another machine`
	program, etcd := buildIMEXDaemon(t), startEtcd(t, 1)
	fleetMachine(t, "n", etcd.endpoints(), "").start().expectMembership("")
	second := newTray(t, program, fmt.Sprintf(`name = "n", imex { address = "192.0.2.2" }, fleet { %s, allow_rollouts = true }`, etcd.settings()))
	a := second.start()
	refused := func() {
		t.Helper()
		a.expectMembership(held)
		a.expectState("imex_peers", client.StateDegraded, held)
		a.expectNow("imex.ready=false")
	}
	refused()
	contains(t, a.node().Fingerprinters["package"].Error, held) // and not that it timed out
	a.reload()
	refused()

	t.Log("a reload gives it a name of its own, and then the other's again")
	second.configure(`name = "own"`)
	a.reload()
	a.expectMembership("").expect("imex.ready=true")
	second.configure("")
	a.reload()
	refused()
}

func TestIMEXInIPModeOutlastsTheLossOfEveryLease(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const peers = "192.0.2.1,192.0.2.2,192.0.2.3"
	program, etcd := buildIMEXDaemon(t), startEtcd(t, 1)[0]
	var trays []*tray
	var relays []*relay
	for host := 1; host <= 3; host++ {
		relay := startRelay(t, etcd.url)
		n := newTray(t, program, fmt.Sprintf(`name = "n%d", imex { mode = "ip", address = "192.0.2.%[1]d" }, fleet { endpoints = [%q], lease_ttl = "5s" }`, host, relay.address))
		n.agent = n.start()
		n.agent.expect(fmt.Sprint("imex.peers~192.0.2.", host))
		trays, relays = append(trays, n), append(relays, relay)
	}
	var journals []string
	for _, n := range trays {
		n.resolved(peers)
		journals = append(journals, n.read("imexd.log"))
	}

	for _, relay := range relays {
		relay.cut(true)
	}
	testenv.Eventually(t, "every lease has expired", func() bool {
		return strings.Contains(fleetEtcdctl(t, etcd.url, "lease", "list"), "found 0 leases")
	})
	// The first is back in the fleet, and has seen that it is alone, before the others are.
	relays[0].cut(false)
	trays[0].agent.expectMembers("", "n1")
	trays[0].agent.expectState("imex_peers", client.StateDegraded, "keeping the peers 192.0.2.2, 192.0.2.3")
	relays[1].cut(false)
	relays[2].cut(false)

	for i, n := range trays {
		n.agent.expectState("imex_peers", client.StateOK, "")
		n.resolved(peers)
		if journal := n.read("imexd.log"); journal != journals[i] {
			t.Errorf("daemon %d was restarted: %q, and before the outage %q", i+1, journal, journals[i])
		}
	}
}
