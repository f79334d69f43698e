package e2e

import (
	"fmt"
	"net/url"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// putNodeRecords stores records with no agent behind them.
func putNodeRecords(t *testing.T, endpoint string, names []string) {
	for batch := range slices.Chunk(names, 125) {
		var puts strings.Builder
		for _, name := range batch {
			fmt.Fprintf(&puts, "put /whorl/nodes/%s %q\n", url.PathEscape(name), fmt.Sprintf(`{"format":1,"data":{"name":%q,"facts":{"meta.rack":"1"}}}`, name))
		}
		cmd := exec.Command(testenv.Program(t, "etcdctl"), "--endpoints", endpoint, "--dial-timeout", "30s", "txn")
		cmd.Stdin = strings.NewReader("\n" + puts.String() + "\n\n")
		startProcess(t, cmd).exits(0)
	}
}

func TestAFleetOfSeveralPages(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)[0]
	m, old := fleetMachine(t, "a", []string{etcd.url}, ""), fleetMachine(t, "b", []string{etcd.url}, "")
	a, released := m.start().expectMembership(""), old.released().start().expectMembership("")

	// The keys of "n/" and "né" sort before those of "n-".
	names := []string{"a", "b"}
	for i := len(names); i < 2100; i++ {
		names = append(names, fmt.Sprint([]string{"n-", "n/", "né", "n "}[i%4], i))
	}
	putNodeRecords(t, etcd.url, names[2:])
	slices.Sort(names)
	for _, asked := range []*agent{a, released} {
		var got []string
		for node, err := range asked.api.EachFleetNode(t.Context(), false) {
			testenv.Must(t, err)
			got = append(got, node.Name)
		}
		if !slices.Equal(got, names) {
			t.Fatalf("got %d nodes of %d, or another order", len(got), len(names))
		}
	}
	a.expectMembers("", names...)

	const rest = `"allow_rollouts":false,"facts":{"meta.rack":"1"}}`
	contains(t, m.request("GET", "/v1/fleet/nodes?limit=2&after=n."), `[{"name":"n/1001",`+rest+`,{"name":"n/1005",`+rest+`]`)
	contains(t, m.request("GET", "/v1/fleet/nodes?after=z"), " []\n")
	contains(t, m.request("GET", "/v1/fleet/nodes?limit=0"), `limit cannot be`)

	for _, args := range []string{"nodes meta.rack", "nodes -json none", "diff meta", "diff -json meta"} {
		words := strings.Fields("fleet " + args)
		if m.whorl(0, words...).stdout.String() != old.released().whorl(0, words...).stdout.String() {
			t.Errorf("%q prints something else than the release does", args)
		}
	}
	// A node's JSON has gained fields. Those of the release are as they were.
	listed := func(m *machine) []api.FleetNode {
		return decoded[[]api.FleetNode](m.whorl(0, "fleet", "nodes", "-json", "meta.rack"))
	}
	if got := listed(m); len(got) == 0 || !reflect.DeepEqual(got, listed(old.released())) {
		t.Error("the nodes' JSON differs from the release's")
	}
}
