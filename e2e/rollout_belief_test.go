package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	// roleSource answers with the file role, but not while the file slow exists.
	roleSource = `fingerprinter "role" { timeout = "10m"
		command = ["/bin/sh", "-c", "while [ -e $DIR/slow ]; do /bin/sleep 0.05; done; /bin/cat $DIR/role"] }`
	forGPUs = `selector = { "role.name" = "gpu" }`

	restartedDaemon = `daemon "d" { command = ["/bin/sleep", "600"] }`
	restartsDaemon  = `interrupt { daemons = ["d"] }`
)

func TestARolloutBelievesNothingFalseOfANode(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	onSites(t, map[string]func(*testing.T, *site){
		"saved facts":        savedFactsStartNothing,
		"unselectable facts": nobodyWaitsForANodeThatWillNotBegin,
		"reimaged":           aReimagedMachineInstallsAgain,
		"nodes have left":    aPercentageIsOfTheLiveNodes,
		"stopped in a queue": aStoppedNodeHoldsNoQueueUp,
		"narrower selector":  aNarrowerSelectorIsNoCanary,
	})
}

func savedFactsStartNothing(t *testing.T, s *site) {
	roles := map[string]string{"changed": "cpu", "clone": "cpu", "same": "gpu"}
	for name := range roles {
		s.add("10m", name)
		s.machines[name].configure(roleSource)
		s.machines[name].write("role", "name=gpu")
	}
	s.boot("changed", "same")
	s.agents["changed"].stop()
	s.agents["same"].stop()
	testenv.Must(t, os.CopyFS(s.machines["clone"].path("state"), os.DirFS(s.machines["same"].path("state"))))
	s.machines["clone"].remove("state/member.json") // here both have one machine's id
	s.apply("1.0.0", "a", "budget = 3, "+forGPUs)
	// A node takes its packages in name order, so by this one it has decided on p.
	s.whorl(0, "rollout", "apply", s.write("q.hcl", `package "q" { version = "1.0.0", budget = 3, apply { command = ["/bin/mkdir", "-p", "$DIR/q"] } }`))

	for name, role := range roles {
		m := s.machines[name]
		m.write("slow", "")
		m.write("role", "name="+role)
		s.agents[name] = m.launch()
	}
	s.awaitOutput("3 of 3 complete", "rollout", "status", "q")
	for name := range roles {
		s.expectJournal(name, "")
		s.machines[name].remove("slow")
	}
	s.awaitComplete(1)
	if journal := s.read("journal"); strings.Count(journal, "\n") != 2 || s.journal("same") != "apply:a config:a" {
		t.Errorf("the journal is:\n%s", journal)
	}
}

func nobodyWaitsForANodeThatWillNotBegin(_ *testing.T, s *site) {
	for _, name := range []string{"fresh", "stale"} {
		s.add("10m", name)
		s.machines[name].configure(roleSource + "\n" + restartedDaemon + `, condition "Up" { require = daemon.d.state == "running" }`)
		s.machines[name].write("role", "name=gpu")
	}
	s.boot("fresh", "stale")
	s.agents["stale"].stop()
	s.machines["stale"].remove("role")
	s.boot("stale")
	s.agents["stale"].expectState("role", client.StateStale, "")
	s.join("10m", "rest")

	s.awaitOutput("fresh", "fleet", "nodes", "condition.Up.state=passing")
	s.apply("1.0.0", "a", `selector = { "condition.Up.state" = "passing" }`, "-dry-run").logs("no node takes part")

	s.awaitOutput("stale skipped", "rollout", "apply", "-dry-run", s.packageFile("1.0.0", "a", forGPUs))
	s.apply("1.0.0", "a", "canary { "+forGPUs+" }")
	s.awaitComplete(3)
}

func aReimagedMachineInstallsAgain(_ *testing.T, s *site) {
	s.add("5s", "n1")
	m := s.machines["n1"]
	m.configure(restartedDaemon)
	s.boot("n1")
	reimage := func() {
		s.agents["n1"].kill()
		m.remove("state")
		s.remove("journal")
		s.remove("hold-n1-config")
		s.awaitGone("n1")
		s.boot("n1")
	}
	s.apply("1.0.0", "a", "")
	s.awaitComplete(1)
	reimage()
	s.awaitJournal("n1", "apply:a config:a")
	s.agents["n1"].expect("package.p.state=complete")
	s.agents["n1"].expectState("package", client.StateDegraded, "so it installs again")

	// In the middle of an upgrade it was drained, and held the only place.
	s.write("hold-n1-config", "")
	s.apply("1.1.0", "b", restartsDaemon)
	s.awaitJournal("n1", "drain:b upgrade:b config:b")
	reimage()
	s.awaitComplete(1)
	s.expectJournal("n1", "drain:b apply:b config:b post_interrupt:b undrain:b")
}

func aPercentageIsOfTheLiveNodes(_ *testing.T, s *site) {
	gone := strings.Fields("gone1 gone2")
	s.join("10m", "n1", "n2")
	s.join("5s", gone...)
	const budget = `budget = "50%"`
	other := func(name string) string {
		return s.write(name, fmt.Sprintf("package %q { version = \"1\", %s }", name, budget))
	}
	s.apply("1.0.0", "a", budget).prints("2 nodes at a time")
	for _, name := range []string{"undone", "deleted"} {
		s.whorl(0, "rollout", "apply", other(name))
		s.whorl(0, "rollout", "status", name, "-watch").prints("budget 2", "4 of 4")
	}
	s.awaitComplete(4)
	for _, name := range gone {
		s.agents[name].kill()
	}
	s.awaitGone(gone...)

	s.write("hold-n1-upgrade", "")
	s.write("hold-n2-upgrade", "")
	s.apply("1.1.0", "a", budget).prints("1 node at a time")
	s.awaitStatus("a place in the budget of 1 for n")
	s.remove("hold-n1-upgrade")
	s.remove("hold-n2-upgrade")
	for name, action := range map[string]string{"undone": "undo", "deleted": "delete"} {
		s.whorl(0, "rollout", action, name)
		s.whorl(0, "rollout", "status", name).prints("budget 1")
	}
}

func aStoppedNodeHoldsNoQueueUp(_ *testing.T, s *site) {
	// Places go in name order. Only a lease that ends frees that of a node that was killed.
	s.join("10m", "n1")
	s.write("hold-n1-apply", "")
	s.apply("1.0.0", "a", "")
	s.awaitJournal("n1", "apply:a")
	s.join("10m", "n2-stopped", "n4")
	s.join("5s", "n3-killed")
	for _, name := range []string{"n2-stopped", "n3-killed", "n4"} {
		s.agents[name].expect("package.p.state=waiting")
	}
	s.agents["n2-stopped"].stop()
	s.agents["n3-killed"].kill()
	s.remove("hold-n1-apply")
	s.awaitJournal("n4", "apply:a config:a")

	s.boot("n2-stopped", "n3-killed")
	s.awaitComplete(4)
}

func aNarrowerSelectorIsNoCanary(_ *testing.T, s *site) {
	s.add("10m", "n1", "n2", "n3")
	s.machines["n1"].configure(`client { meta { ring = "first" } }`)
	s.boot("n1", "n2", "n3")
	s.apply("1.0.0", "a", "")
	s.awaitComplete(3)
	const first = `selector = { "meta.ring" = "first" }`
	for _, version := range []string{"1.0.0", "1.1.0"} { // a config update, and a new version
		s.apply(version, "b", first, "-dry-run").logs("no longer matches n2, n3", "canary")
	}

	s.apply("1.1.0", "b", "canary { manual = true, "+first+" }")
	s.awaitStatus("since the canary is complete, before n2, n3")
	s.expectJournal("n1", "apply:a config:a upgrade:b config:b")
	s.expectJournal("n2", "apply:a config:a")
}
