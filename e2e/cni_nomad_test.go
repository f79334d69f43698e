package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
	"github.com/whorl-agent/whorl/internal/testenv/cnidir"
)

// Nomad keeps offering the networks that it started with, and reads the directory again for each job.
func TestNomadAgreesOnCNINetworks(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	if !testenv.Isolate(t) {
		return
	}
	hideHostDirectories(t)
	m := newMachine(t)
	m.configure(`client { enabled = true, options { "fingerprint.allowlist" = "cni" } }`)
	cnidir.Plugins(t, m.path("bin"))
	for _, name := range cnidir.Names() {
		m.write("net.d/"+name+".conflist", conflist(name, "good"))
	}
	n := m.startNomad(`log_level = "info"`)
	n.awaitNode()

	dirs := []map[string]string{
		{"1.conflist": conflist("a", "good"), "2.conf": "{", "3.conflist": conflist("b", "good")},
		{".#10-a.conflist": "-> nowhere", "10-a.conflist": conflist("a", "good")},
		{"99-loopback.conf": `{"type": "loopback"}`, "old.conf/x": "", "z.conflist": conflist("a", "good")},
		{"a.conflist": conflist("a", "good"), "a/1.conf": `{"type": "pool"}`},
	}
	for seed := range uint64(40) {
		dirs = append(dirs, cnidir.Generate(seed))
	}
	outcomes := map[bool]int{}
	for i, contents := range dirs {
		m.remove("net.d")
		testenv.Must(t, os.Rename(testenv.Tree(t, contents), m.path("net.d")))
		facts := decoded[client.Node](m.whorl(0, "fingerprint", "-json")).Attributes
		if refused := n.refusesCNIDirectory(); refused != (facts["cni.invalid_files"] != "0") {
			t.Errorf("%q: Nomad refuses the directory: %t, and cni.invalid_files is %q", contents, refused, facts["cni.invalid_files"])
		}
		for _, name := range cnidir.Names() {
			prefix := "cni.network." + name + "."
			ready, reason := facts[prefix+"ready"], facts[prefix+"reason"]
			// Nomad asks for no STATUS, and a list with no plugin of its own crashes it.
			if ready == "" || strings.HasPrefix(reason, "STATUS") || strings.HasSuffix(facts[prefix+"file"], ".conflist") &&
				!strings.Contains(testenv.Read(t, facts[prefix+"file"]), `"plugins"`) {
				continue
			}
			m.remove("bin/added")
			joined := n.runsJobOn(fmt.Sprint(name, i), name)
			if strings.Contains(reason, "Nomad drops") && joined {
				joined = len(strings.Fields(m.read("bin/added"))) == strings.Count(facts[prefix+"plugins"], ",")+1
			}
			if outcomes[joined]++; ready != fmt.Sprint(joined) {
				t.Errorf("%q: a job on %s got all its plugins: %t, and whorl has ready %s and reason %q", contents, name, joined, ready, reason)
			}
		}
	}
	if t.Log(outcomes); outcomes[true] < 5 || outcomes[false] < 5 {
		t.Errorf("too few jobs of each outcome: %v", outcomes)
	}
}

// refusesCNIDirectory has Nomad read the directory, as it does at its start. Success has
// no line in the log, so a second reload marks the end of the first.
func (n *nomadAgent) refusesCNIDirectory() bool {
	before := len(n.stdout.String())
	var parts []string
	for reloads := 1; reloads <= 2; reloads++ {
		n.signal(syscall.SIGHUP)
		testenv.Eventually(n.t, "Nomad reloads", func() bool {
			parts = strings.Split(n.stdout.String()[before:], "reloading fingerprinter: fingerprinter=cni\n")
			return len(parts) > reloads
		})
	}
	return strings.Contains(parts[1], "error fingerprinting after reload: fingerprinter=cni")
}

func (n *nomadAgent) runsJobOn(id, network string) (started bool) {
	group := nomadapi.NewTaskGroup("g", 1).AddTask(nomadapi.NewTask("t", "raw_exec").SetConfig("command", "/bin/true"))
	group.Networks = []*nomadapi.NetworkResource{{Mode: "cni/" + network}}
	group.ReschedulePolicy = &nomadapi.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
	_, _, err := n.api.Jobs().Register(nomadapi.NewBatchJob(id, id, "global", 50).AddTaskGroup(group), nil)
	testenv.Must(n.t, err)
	testenv.Eventually(n.t, "the job has ended", func() bool {
		placed, _, err := n.api.Jobs().Allocations(id, true, nil)
		testenv.Must(n.t, err)
		return slices.ContainsFunc(placed, func(a *nomadapi.AllocationListStub) bool {
			started = a.ClientStatus == nomadapi.AllocClientStatusComplete
			return started || a.ClientStatus == nomadapi.AllocClientStatusFailed
		})
	})
	return started
}
