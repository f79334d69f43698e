package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// expectFleetHistory waits until the changes under a prefix, as "node value", are these.
func (a *agent) expectFleetHistory(want ...string) {
	const prefix = "meta"
	a.t.Helper()
	testenv.Eventually(a.t, "the fleet's history is "+strings.Join(want, ", "), func() bool {
		history, err := a.api.FleetHistory(a.t.Context(), api.FleetHistoryQuery{Prefixes: []string{prefix}})
		var got []string
		for _, event := range history.Events {
			for _, change := range event.Changes {
				got = append(got, event.Node+" "+*change.New)
			}
		}
		return err == nil && slices.Equal(got, want)
	})
}

func TestFleetHistory(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	cluster := startEtcd(t, 1)
	driver := func(m *machine, version string) {
		m.configure(`client { meta { driver = "` + version + `" } }
			fingerprinter "broken" { command = ["/bin/false"] }
			condition "new" { require = meta.driver != "570" }`)
	}
	first, second := fleetMachine(t, "a", cluster.endpoints(), ""), fleetMachine(t, "rack/b", cluster.endpoints(), `lease_ttl = "10s"`)
	driver(first, "550")
	driver(second, "550")
	a, b := first.start().expectMembership(""), second.start().expectMembership("")
	old := fleetMachine(t, "old", cluster.endpoints(), "").released()
	released := old.start().expectMembership("")

	t.Log("changes have their node, also one made while its agent was stopped")
	driver(first, "580")
	a.reload()
	b.stop()
	driver(second, "570")
	b = second.start()
	a.expectFleetHistory("a 580", "rack/b 570")
	first.whorl(0, "fleet", "history", "-since", "1h", "meta").prints("a reload ~ meta.driver 550 -> 580", "rack/b start ~ meta.driver 550 -> 570")
	first.whorl(0, "fleet", "history", "-since", "1ns").logs("No changes.")
	first.whorl(2, "fleet", "history", "-since", "-1h")
	contains(t, first.request("GET", "/v1/fleet/history?since=soon"), "since cannot be")
	contains(t, first.request("GET", "/v1/fleet/nodes?limit=1"), `"stale":["broken"]`)

	t.Log("a restart with nothing changed writes nothing")
	stored := func() string { return fleetEtcdctl(t, cluster[0].url, "get", "-w", "fields", "/whorl/seen/a") }
	_, before, _ := strings.Cut(stored(), `"Key"`)
	a.stop()
	a = first.start().expectMembership("")

	t.Log("a node that has left is listed on request, and keeps its history until it is forgotten")
	b.kill()
	a.expectMembers("", "a", "old")
	var gone []api.FleetNode
	for node, err := range a.api.EachFleetNode(t.Context(), true) {
		if testenv.Must(t, err); node.Gone {
			gone = append(gone, node)
		}
	}
	if len(gone) != 1 || gone[0].Name != "rack/b" || gone[0].LastSeen.IsZero() || gone[0].Facts["meta.driver"] != "570" {
		t.Errorf("gone: %+v", gone)
	}
	first.whorl(0, "fleet", "nodes", "-gone").prints("unknown stale: broken", "silent it has left, and was last seen")
	first.whorl(0, "fleet", "history", "-node", "rack/b").prints("rack/b join", "550 -> 570")
	first.whorl(0, "fleet", "forget", "rack/b").prints("Released its last record and its history.")
	a.expectFleetHistory("a 580")
	if listing := first.request("GET", "/v1/fleet/nodes?gone=true"); strings.Contains(listing, "rack/b") {
		t.Errorf("it is still listed: %s", listing)
	}
	if _, after, _ := strings.Cut(stored(), `"Key"`); after != before || before == "" {
		t.Errorf("it went from %s to %s", before, after)
	}

	t.Log("the first release sees the same live nodes")
	released.expectMembership("").expectMembers("", "a", "old")
}

func TestHistoryOfAFleetOfOne(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", client { meta { rack = "1" } }`)
	a := m.start()
	m.configure(`name = "solo", client { meta { rack = "2" } }`)
	a.reload()
	a.stop()
	m.start().expectFleetHistory("solo 2")
	m.whorl(0, "history", "-since", "1h", "meta").prints("1 -> 2")
	if printed := m.whorl(0, "history", "-since", "1ns").stdout.String(); printed != "" {
		t.Errorf("it printed %q", printed)
	}
}
