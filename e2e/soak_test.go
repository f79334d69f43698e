//go:build soak

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// soakReportVariable names the file by which the isolated copy's figures get out.
const soakReportVariable = "WHORL_SOAK_REPORT"

// footprint is what an agent holds.
type footprint struct {
	residentMiB, heapGoalMiB          float64
	goroutines, descriptors, children int
}

func (f footprint) String() string {
	return fmt.Sprintf("%5.1f MiB resident, %4.1f MiB heap goal, %d goroutines, %d descriptors, %d children",
		f.residentMiB, f.heapGoalMiB, f.goroutines, f.descriptors, f.children)
}

// within leaves memory room for the bounded history to fill. The counts get less
// room than one leak in each round would take.
func (f footprint) within(base footprint) bool {
	return f.residentMiB <= base.residentMiB*1.25+8 && f.heapGoalMiB <= base.heapGoalMiB+8 &&
		f.goroutines <= base.goroutines+2 && f.descriptors <= base.descriptors+1 && f.children <= base.children
}

// footprint takes the least of a few samples, since work in flight is no leak.
func (p *faultMachine) footprint() footprint {
	least := p.footprintNow()
	for range 5 {
		time.Sleep(50 * time.Millisecond)
		f := p.footprintNow()
		least = footprint{min(least.residentMiB, f.residentMiB), min(least.heapGoalMiB, f.heapGoalMiB),
			min(least.goroutines, f.goroutines), min(least.descriptors, f.descriptors), min(least.children, f.children)}
	}
	return least
}

func (p *faultMachine) footprintNow() footprint {
	metrics := p.request("GET", "/metrics")
	metric := func(name string) float64 {
		_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
		text, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(text, 64)
		testenv.Must(p.t, err)
		return value
	}
	f := footprint{
		residentMiB: metric("process_resident_memory_bytes") / (1 << 20), heapGoalMiB: metric("go_memstats_next_gc_bytes") / (1 << 20),
		goroutines: int(metric("go_goroutines")), descriptors: int(metric("process_open_fds")),
	}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses { // zombies count
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.agent.cmd.Process.Pid)) {
			f.children++
		}
	}
	return f
}

func (p *faultMachine) churn() {
	for range 10 {
		p.write("net.d/broken.conflist", `{"name": "bro`)
		p.script("bin/p.new", pluginScript)
		p.rename("bin/p.new", "bin/p")
		p.change()
		p.agent.hangUp()
		p.remove("net.d/broken.conflist")
		p.agent.reload()
	}
}

// schedulers has the agent publish to a real Nomad and a real API server.
type schedulers struct {
	nomad *nomadAgent
	kube  *kubeScenario
}

func startSchedulers(p *faultMachine, etcd etcdCluster) schedulers {
	s := schedulers{newMachine(p.t).startNomad(""), &kubeScenario{t: p.t, server: startKubeAPIServer(p.t, etcd), machine: p.machine}}
	s.kube.writeKubeconfig(kubeAdminToken)
	s.kube.createNode()
	s.nomad.awaitNode()
	s.kube.publishBy(`kubeconfig = "$DIR/kubeconfig", node_name = "gpu-07"`)
	p.write("whorl.d/71-nomad.hcl", `publish "nomad" { address = "`+nomadAddress+`" }`)
	s.node(p.machine, "gpu-07").requireFile("")
	p.write("works", "")
	return s
}

func (s schedulers) node(m *machine, name string) *kubeNode {
	return &kubeNode{kubeRelease: kubeRelease{helmCluster{m.t, s.kube.server}, "default"}, machine: m, t: m.t, name: name}
}

// expectCordon waits until the soaked agent has closed, or opened, its node in both.
func (s schedulers) expectCordon(closed bool) {
	n := s.node(s.kube.machine, "gpu-07")
	testenv.Eventually(n.t, fmt.Sprint("the node is closed in both schedulers: ", closed), func() bool {
		nodes, _, err := s.nomad.api.Nodes().List(nil)
		return err == nil && (nodes[0].SchedulingEligibility == "ineligible") == closed && n.object().hasWhorlsTaint() == closed
	})
}

// gpuNode is an agent of its own, since a made-up kernel log needs a made-up root.
type gpuNode struct {
	*kubeNode
	agent   *agent
	records int
}

func (s schedulers) startGPUNode(t *testing.T) *gpuNode {
	n := &gpuNode{kubeNode: s.node(withGPUsAndKernelLog(t), "gpu-08")}
	n.server.do(http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "gpu-08"}}`)
	n.patch(`{"spec": {"taints": null}}`)
	n.write("kubeconfig", n.kubeconfig(kubeAdminToken))
	n.publishBy("")
	n.write("whorl.d/75-condition.hcl", `
		check "xids" { kernel_log = "Xid .*: 79" }
		rules { sound = gpu.healthy && check.xids.ok }
		condition "GPUs" {
		  require = rule.sound
		  action  = "cordon"
		}`)
	n.agent = n.startWithGPUs()
	return n
}

// failAndRepair logs a fatal Xid behind many harmless ones.
func (n *gpuNode) failAndRepair() {
	for _, xid := range append(slices.Repeat([]int{31}, 100), 79) {
		n.records++
		n.logGPUXid(n.records, 1, xid)
	}
	n.agent.expect("gpu.1.health=failed", "check.xids.ok=false", "condition.GPUs.action=applied")
	n.expectTaints("whorl.node/unhealthy=GPUs:NoSchedule")
	n.agent.reload()
	n.whorl(0, "clear")
	n.agent.expect("condition.GPUs.state=passing", "!condition.GPUs.action")
	n.expectTaints("")
}

func (s schedulers) expectNetwork(number int) {
	ready := fmt.Sprintf("cni.network.n%d.ready", number)
	s.nomad.expect("whorl." + ready + "=true")
	s.kube.expectLabels(map[string]string{"whorl.node/" + ready: "true", "whorl.node/cordon-group": "default"})
}

// soakFaults each undo their fault. A kill would reset the figures, so it is sent to a second
// agent in the same fleet.
func soakFaults(p, neighbour *faultMachine, etcd *etcdMember, s schedulers, random *rand.Rand) []func() {
	churnUntil := func(restore func()) {
		p.churn()
		restore()
	}
	return []func(){
		func() {
			p.remove("works")
			s.expectCordon(true)
			churnUntil(func() { p.write("works", "") })
			s.expectCordon(false)
		},
		func() { churnUntil(p.protectDisk()) },
		func() { churnUntil(p.fillDisk()) },
		func() { churnUntil(p.openBadConnections(3)) },
		func() {
			etcd.kill()
			churnUntil(etcd.start)
			etcd.awaitHealth()
		},
		func() {
			s.nomad.kill()
			churnUntil(s.nomad.start)
		},
		func() {
			s.kube.server.kill()
			churnUntil(s.kube.server.start)
		},
		func() {
			restore := p.agent.limitDescriptors(p.agent.openDescriptors() - 2 + random.IntN(8))
			p.change()
			_, _ = p.agent.api.Reload(p.t.Context()) // refused while the config cannot be opened
			restore()
			p.agent.reload()
		},
		func() {
			p.agent.signal(syscall.SIGSTOP)
			p.change()
			time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
			p.agent.signal(syscall.SIGCONT)
		},
		func() {
			p.setExternal("site", "sleep 600 & exit 1")
			p.agent.reload()
			p.setExternal("site", fmt.Sprint("echo rack=r", p.changes))
			p.agent.reload()
		},
		func() {
			p.configure(`log_level = "loud"`)
			_, _ = p.agent.api.Reload(p.t.Context())
			p.configure("")
			p.whorl(0, "daemon", "restart", "child")
		},
		func() {
			neighbour.change()
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			neighbour.agent.kill()
			name := []string{"state/node.json", "state/index.json", "state/cni-plugins.json", "state/publishers.json"}[random.IntN(4)]
			neighbour.write(name, "{torn")
			neighbour.agent = neighbour.start()
		},
	}
}

func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "2m"))
	if err != nil {
		t.Fatalf("SOAK must be a duration such as 10m: %v", err)
	}
	reportPath := cmp.Or(os.Getenv(soakReportVariable), filepath.Join(t.TempDir(), "report"))
	t.Setenv(soakReportVariable, reportPath)
	if !testenv.Isolate(t) {
		t.Log("\n" + testenv.Read(t, reportPath))
		return
	}
	etcd := startEtcd(t, 1)
	p, neighbour := newFaultMachine(fleetMachine(t, "soaked", etcd.endpoints(), "")), newFaultMachine(fleetMachine(t, "neighbour", etcd.endpoints(), ""))
	p.smallDisk()
	targets := startSchedulers(p, etcd)
	p.agent, neighbour.agent = p.start(), neighbour.start()

	random := rand.New(rand.NewPCG(1, 2))
	gpus := targets.startGPUNode(t)
	faults := append(soakFaults(p, neighbour, etcd[0], targets, random), gpus.failAndRepair)
	var report strings.Builder
	defer func() { t.Log("\n" + report.String()) }()

	// The first rounds warm the agent up, and the last of those gives the baseline.
	const warmUp, fewestRounds = 2, 5
	measured := []struct {
		name string
		now  func() footprint
		base footprint
	}{{name: "soaked", now: p.footprint}, {name: "gpus", now: (&faultMachine{machine: gpus.machine, agent: gpus.agent}).footprint}}
	for round, began := 1, time.Now(); round <= fewestRounds || time.Since(began) < length; round++ {
		for _, i := range random.Perm(len(faults)) {
			faults[i]()
		}
		p.expectCurrentFacts()
		neighbour.expectCurrentFacts()
		targets.expectNetwork(p.changes)
		p.agent.expectMembers(fmt.Sprintf("cni.network.n%d.ready=true", p.changes), "soaked")
		testenv.Eventually(t, "each agent has one daemon", func() bool { return copiesOfChild() == 2 })

		for i := range measured {
			a := &measured[i]
			now := a.now()
			if round <= warmUp {
				a.base = now
			}
			for deadline := time.Now().Add(testenv.WaitTimeout); !now.within(a.base); now = a.now() {
				if time.Now().After(deadline) {
					t.Fatalf("by round %d the agent %s grew\nfrom %s\n  to %s", round, a.name, a.base, now)
				}
			}
			fmt.Fprintf(&report, "round %3d at %6s, %-6s: %s\n", round, time.Since(began).Round(time.Second), a.name, now)
		}
	}
	p.agent.stop()
	gpus.agent.stop()
	testenv.Write(t, reportPath, report.String())
}
