//go:build soak

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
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
	s.kube.publishBy(`kubeconfig = "$DIR/kubeconfig", node_name = "gpu-07"`)
	p.write("whorl.d/71-nomad.hcl", `publish "nomad" { address = "`+nomadAddress+`" }`)
	return s
}

func (s schedulers) expectNetwork(number int) {
	ready := fmt.Sprintf("cni.network.n%d.ready", number)
	s.nomad.expect("whorl." + ready + "=true")
	s.kube.expectLabels(map[string]string{"whorl.node/" + ready: "true"})
}

// soakFaults each undo their fault. A kill would reset the figures, so it is sent to a second
// agent in the same fleet.
func soakFaults(p, neighbour *faultMachine, etcd *etcdMember, s schedulers, random *rand.Rand) []func() {
	churnUntil := func(restore func()) {
		p.churn()
		restore()
	}
	return []func(){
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
	faults := soakFaults(p, neighbour, etcd[0], targets, random)
	var report strings.Builder
	defer func() { t.Log("\n" + report.String()) }()

	// The first rounds warm the agent up, and the last of those gives the baseline.
	const warmUp, fewestRounds = 2, 5
	var base footprint
	for round, began := 1, time.Now(); round <= fewestRounds || time.Since(began) < length; round++ {
		for _, i := range random.Perm(len(faults)) {
			faults[i]()
		}
		p.expectCurrentFacts()
		neighbour.expectCurrentFacts()
		targets.expectNetwork(p.changes)
		p.agent.expectMembers(fmt.Sprintf("cni.network.n%d.ready=true", p.changes), "soaked")
		testenv.Eventually(t, "each agent has one daemon", func() bool { return copiesOfChild() == 2 })

		now := p.footprint()
		if round <= warmUp {
			base = now
		}
		for deadline := time.Now().Add(testenv.WaitTimeout); !now.within(base); now = p.footprint() {
			if time.Now().After(deadline) {
				t.Fatalf("by round %d the agent grew\nfrom %s\n  to %s", round, base, now)
			}
		}
		fmt.Fprintf(&report, "round %3d at %6s: %s\n", round, time.Since(began).Round(time.Second), now)
	}
	p.agent.stop()
	testenv.Write(t, reportPath, report.String())
}
