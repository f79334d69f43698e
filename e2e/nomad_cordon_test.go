package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// nomadScenario is one whorl with two GPUs and a network, beside a Nomad that its steps share.
type nomadScenario struct {
	*nomadCluster
	t       *testing.T
	machine *machine
	whorl   *agent
	token   string // has the guide's policy
}

func TestNomadKeepsWorkOffABrokenNode(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := &nomadScenario{nomadCluster: startNomadCluster(t), t: t, machine: withGPUsAndKernelLog(t)}
	s.token = s.newToken("whorl", guidePolicy(t))
	s.machine.install("bridge")
	s.repairNetwork()

	// Each step begins and ends with a sound node that is eligible.
	s.withTheReleasedPolicy()
	s.anXid()
	s.aBrokenNetworkAndCrashes()
	s.anOperatorsCordon()
	s.anOperatorsDrain()
	s.aSilenceFromAfar()
	s.aDrain()
	s.theCap()
	s.unpublish()
}

func (s *nomadScenario) breakNetwork() {
	s.machine.write("net.d/mynet.conflist", conflist("mynet", "absent"))
}

func (s *nomadScenario) repairNetwork() {
	s.machine.write("net.d/mynet.conflist", conflist("mynet", "bridge"))
}

func (s *nomadScenario) configure(publish, networkAction string) {
	s.machine.configure(gpuWatching + fmt.Sprintf(`
		publish "nomad" { address = %q, token_file = "$DIR/token", include = ["gpu.count"], %s }
		condition "GPUs" {
		  require = gpu.healthy
		  action  = "cordon"
		}
		condition "Network" {
		  require     = cni.network.mynet.ready
		  action      = %q
		  evict_after = "0s"
		}`, s.proxy, publish, networkAction))
}

func (s *nomadScenario) restart() {
	s.whorl.kill()
	s.whorl = s.machine.startWithGPUs()
}

func (s *nomadScenario) restartWithoutState() {
	s.whorl.kill()
	s.machine.remove("state")
	s.whorl = s.machine.startWithGPUs()
}

func (s *nomadScenario) withTheReleasedPolicy() {
	m := s.machine
	m.write("token", s.newToken("released", `node { policy = "write" }`))
	m.configure(gpuWatching + `publish "nomad" { token_file = "$DIR/token" }`)
	s.whorl = m.startWithGPUs()
	s.whorl.expect("nomad.eligible=true")
	s.whorl.expectNomad("")
	s.whorl.reload()
	node := s.whorl.node()
	if warnings := slices.Concat(node.Publishers["nomad"].Warnings, node.Fingerprinters["nomad"].Warnings); len(warnings) > 0 {
		s.t.Fatalf("a released config has the warnings %q", warnings)
	}
	s.expectNow("!whorl_", "!unique.whorl_")

	// Without the right to check the cap, whorl reports and does not act.
	s.configure("", "cordon")
	s.whorl.reload()
	s.breakNetwork()
	s.whorl.logs("needs read, write and destroy on the variables", "whorl/*")
	s.whorl.expect("condition.Network.action=pending", "nomad.eligible=true")
	s.expect("whorl.condition.Network.state=failing", "whorl.conditions.failing=1")
	s.whorl.expectNomad("")

	s.configure(`max_cordoned = "100%"`, "cordon")
	s.whorl.reload()
	s.whorl.expect("condition.Network.action=applied", "nomad.eligible=false")
	s.repairNetwork()
	s.awaitEligibility("eligible")

	m.write("token", s.token)
	s.configure("", "cordon")
	s.restart()
}

func (s *nomadScenario) anXid() {
	s.machine.logGPUXid(1, 1, 79)
	s.whorl.expect("condition.GPUs.action=applied", "nomad.eligible=false")
	s.runBlocked("train")
	s.machine.whorl(0, "clear")
	s.awaitRunning("train")
	s.awaitNoClaim()

	s.machine.logGPUXid(2, 1, 79)
	s.awaitEligibility("ineligible")
	s.setMeta("whorl_clear", "1")
	s.awaitEligibility("eligible")
	s.setMeta("whorl_clear", "")
	if !s.isRunning("train") {
		s.t.Fatal("a cordon stopped a job")
	}
}

func (s *nomadScenario) aBrokenNetworkAndCrashes() {
	s.restart()
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	closed := s.node(s.id).ModifyIndex
	s.runBlocked("web")

	s.restart()
	s.whorl.expect("condition.Network.action=applied")
	s.restartWithoutState()
	s.whorl.expect("condition.Network.action=applied")
	s.expectClosedSince(closed)

	s.whorl.kill()
	s.machine.remove("state")
	s.repairNetwork()
	s.whorl = s.machine.startWithGPUs()
	s.awaitRunning("web")
	s.awaitNoClaim()
}

// expectLeftClosed repairs the node, which must stay closed until the operator opens it.
func (s *nomadScenario) expectLeftClosed(since uint64) {
	s.t.Helper()
	s.awaitNoClaim()
	s.repairNetwork()
	s.whorl.expect("condition.Network.state=passing", "!condition.Network.action")
	s.whorl.stop()
	s.machine.whorl(0, "unpublish")
	s.expectClosedSince(since)
	testenv.Eventually(s.t, "no drain is under way", func() bool { return s.node(s.id).DrainStrategy == nil })
	s.setEligible(true)
	s.whorl = s.machine.startWithGPUs()
}

func (s *nomadScenario) anOperatorsCordon() {
	s.setEligible(false)
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	s.expectLeftClosed(s.node(s.id).ModifyIndex)

	// The operator comes between whorl's claim and its request.
	s.beforeEligibility.Store(new(func() {
		if _, err := s.api.Nodes().ToggleEligibility(s.id, false, nil); err != nil {
			s.t.Error(err)
		}
	}))
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	s.expectLeftClosed(s.node(s.id).ModifyIndex)

	// The operator opens the node and closes it again while whorl is away.
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	s.whorl.kill()
	s.setEligible(true)
	s.setEligible(false)
	s.whorl = s.machine.startWithGPUs()
	s.expectLeftClosed(s.node(s.id).ModifyIndex)
}

func (s *nomadScenario) anOperatorsDrain() {
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	closed := s.node(s.id).ModifyIndex
	s.drain(map[string]string{"message": "replacing a cable"})
	s.expectLeftClosed(closed)

	// One with no message takes over whorl's, and keeps its Meta.
	s.awaitRunning("web")
	s.configure("", "evict")
	s.whorl.reload()
	s.breakNetwork()
	s.awaitDrain()
	closed = s.node(s.id).ModifyIndex
	s.drain(nil)
	s.configure("", "cordon")
	s.expectLeftClosed(closed)
}

func (s *nomadScenario) awaitDrain() {
	s.t.Helper()
	testenv.Eventually(s.t, "whorl drains the node", func() bool { return s.node(s.id).DrainStrategy != nil })
}

func (s *nomadScenario) aSilenceFromAfar() {
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=applied")
	s.setEligible(true)
	s.whorl.logs("someone removed the cordon", "whorl silence")
	s.awaitEligibility("ineligible")

	s.setMeta("whorl_silence", "GPUs, Network")
	s.whorl.expect("condition.Network.action=silenced", "nomad.eligible=true")
	s.awaitNoClaim()
	s.repairNetwork()
	s.setMeta("whorl_silence", "")
}

func (s *nomadScenario) aDrain() {
	s.run("monitor", "system")
	s.awaitRunning("monitor")
	s.awaitRunning("web")
	s.configure(`drain_deadline = "5s"`, "evict")
	s.restart()
	s.breakNetwork()
	testenv.Eventually(s.t, "whorl's drain is complete", func() bool {
		drain := s.node(s.id).LastDrain
		return drain.Status == "complete" && drain.Meta["message"] == "whorl: failing: Network"
	})
	testenv.Eventually(s.t, "the service has left", func() bool { return !s.isRunning("web") })
	drained := s.node(s.id).LastDrain
	s.restartWithoutState()
	s.whorl.expect("condition.Network.action=applied")
	if !s.isRunning("monitor") || !s.node(s.id).LastDrain.StartedAt.Equal(drained.StartedAt) {
		s.t.Fatal("the system job has left, or the node was drained again")
	}
	s.repairNetwork()
	s.awaitRunning("web")
	s.awaitNoClaim()
}

func (s *nomadScenario) theCap() {
	s.configure(`max_cordoned = "50%", cordon_group = "gpu-pool"`, "cordon")
	s.restart()
	client, address, id := s.addClient()
	m := watched(s.t)
	m.write("token", s.token)
	m.configure(`publish "nomad" { address = "` + address + `", token_file = "$DIR/token", max_cordoned = "50%", cordon_group = "gpu-pool" }
		condition "Network" {
		  require = !exists(cni.network.bad.ready)
		  action  = "cordon"
		}`)
	other := m.start()
	testenv.Eventually(s.t, "the servers know both members", func() bool {
		return s.node(id).Meta["whorl_cordon_group"] == "gpu-pool" && s.node(s.id).Meta["whorl_cordon_group"] == "gpu-pool"
	})
	m.write("net.d/bad.conflist", conflist("bad", "absent"))
	other.expect("condition.Network.action=applied", "nomad.eligible=false")
	s.breakNetwork()
	s.whorl.expect("condition.Network.action=capped", "nomad.eligible=true")
	if places := s.places(); !strings.Contains(places, `whorl/cordons/gpu-pool {"holders":["`+id+`"]`) || !strings.Contains(places, `"members":2`) {
		s.t.Fatalf("the places are %s", places)
	}

	s.theFleetCommandsFindTheOddNode()

	// A deleted node's place is free again.
	other.kill()
	client.kill()
	_, _, err := s.api.Nodes().Purge(id, nil)
	testenv.Must(s.t, err)
	s.whorl.expect("condition.Network.action=applied", "nomad.eligible=false")
}

// unpublish begins with a node that holds a place, and has a drain under way.
func (s *nomadScenario) unpublish() {
	s.configure(`cordon_group = "gpu-pool"`, "evict")
	s.whorl.reload()
	s.awaitDrain()
	s.whorl.kill()
	s.machine.remove("state")
	s.machine.whorl(0, "unpublish")
	s.expectNow("!whorl", "!unique.whorl")
	if node := s.node(s.id); node.SchedulingEligibility != "eligible" || node.DrainStrategy != nil || s.places() != "" {
		s.t.Fatalf("left behind: a node that is %s, the drain %v and the places %q", node.SchedulingEligibility, node.DrainStrategy, s.places())
	}
}
