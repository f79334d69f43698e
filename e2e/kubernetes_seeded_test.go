package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// seededNode is a node, and what the test has done to it.
type seededNode struct {
	*kubeNode
	agent  *agent
	relay  *relay
	first  kubeNodeObject
	broken bool
	// opened has the Node's version at each repair, and each time that the test removed whorl's taint.
	opened []int
	serial int // of the other writer's taint
}

func (o kubeNodeObject) version() int {
	version, _ := strconv.Atoi(o.Metadata.ResourceVersion)
	return version
}

func (o kubeNodeObject) hasWhorlsTaint() bool { return strings.Contains(o.taints(), worksTaint) }

// seededFaultsBreakNoPromise mistreats real agents, and then reads every version that each Node has had.
func seededFaultsBreakNoPromise(r kubeRelease) {
	const allowed = 2
	random := rand.New(rand.NewPCG(13, 1))
	var nodes []*seededNode
	for i := range 4 {
		n := &seededNode{kubeNode: r.addNode(fmt.Sprint("seeded-", i), watched(r.t)), relay: startRelay(r.t, kubeAddress), broken: i == 0}
		n.write("kubeconfig", strings.Replace(n.read("kubeconfig"), kubeAddress, n.relay.address, 1))
		n.publishBy(fmt.Sprintf(`cordon_group = "seeded", max_cordoned = %d`, allowed))
		if n.requireFile(""); !n.broken {
			n.write("works", "")
		}
		n.patch(`{"spec": {"unschedulable": true, "taints": [{"key": "other", "value": "0", "effect": "NoSchedule"}]}}`)
		n.first, n.agent = n.object(), n.launch()
		nodes = append(nodes, n)
	}
	for range 4 {
		for range 20 {
			// The first node is never repaired, so nothing excuses opening it.
			i := random.IntN(len(nodes))
			nodes[i].mistreat(random.IntN(8), i > 0)
		}
		broken := 0
		for _, n := range nodes {
			if n.relay.cut(false); n.broken {
				broken++
			}
		}
		testenv.Eventually(r.t, "the broken nodes fill the cap, and the others are open", func() bool {
			tainted := slices.DeleteFunc(slices.Clone(nodes), func(n *seededNode) bool { return !n.object().hasWhorlsTaint() })
			return len(tainted) == min(broken, allowed) && !slices.ContainsFunc(tainted, func(n *seededNode) bool { return !n.broken })
		})
	}
	checkEveryVersion(r.t, nodes, allowed)

	for _, n := range nodes {
		n.agent.kill()
		n.remove("state")
	}
	for _, n := range nodes {
		n.whorl(0, "unpublish")
	}
	for _, n := range nodes {
		n.expectTaints(fmt.Sprintf("other=%d:NoSchedule", n.serial))
		n.expectNoTrace("seeded")
	}
}

func (n *seededNode) mistreat(how int, mayRepair bool) {
	switch {
	case how < 3 && !n.broken:
		n.broken = true
		n.remove("works")
	case how < 2 && mayRepair:
		n.broken, n.opened = false, append(n.opened, n.object().version())
		n.write("works", "")
	case how == 3, how == 4:
		if n.agent.kill(); how == 4 {
			n.remove("state")
		}
		n.agent = n.start()
	case how == 5:
		n.relay.cut(true)
	case how == 6 && mayRepair:
		n.opened = append(n.opened, n.object().version())
		n.editTaints(func(taints []kubeTaint) []kubeTaint {
			return slices.DeleteFunc(taints, func(t kubeTaint) bool { return t.Key != "other" })
		})
	default:
		n.serial++
		n.editTaints(func(taints []kubeTaint) []kubeTaint {
			return append(slices.DeleteFunc(taints, func(t kubeTaint) bool { return t.Key == "other" }), kubeTaint{"other", fmt.Sprint(n.serial), "NoSchedule"})
		})
	}
}

func checkEveryVersion(t *testing.T, nodes []*seededNode, allowed int) {
	type change struct{ version, tainted int }
	var changes []change
	for _, n := range nodes {
		last, serial, openings := n.first, 0, 0
		for _, o := range n.versionsSince(n.first) {
			if strings.HasPrefix(o.taints(), fmt.Sprintf("other=%d:", serial+1)) {
				serial++
			} else if !strings.HasPrefix(o.taints(), fmt.Sprintf("other=%d:", serial)) || !o.Spec.Unschedulable {
				t.Errorf("%s lost someone else's taint or cordon: %+v", n.name, o.Spec)
			}
			switch was, is := last.hasWhorlsTaint(), o.hasWhorlsTaint(); {
			case is && !was:
				changes = append(changes, change{o.version(), 1})
			case was && !is:
				changes = append(changes, change{o.version(), -1})
				if openings++; openings > len(n.opened) || n.opened[openings-1] > o.version() {
					t.Errorf("%s was opened at version %d, and was repaired only at %v", n.name, o.version(), n.opened)
				}
			}
			last = o
		}
	}
	// Versions are etcd's revisions, so they order the writes to all Nodes.
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.version, b.version) })
	tainted, most := 0, 0
	for _, c := range changes {
		tainted += c.tainted
		most = max(most, tainted)
	}
	if most != allowed || len(changes) < 6 {
		t.Errorf("at most %d nodes were tainted, want %d; the changes were %v", most, allowed, changes)
	}
}
