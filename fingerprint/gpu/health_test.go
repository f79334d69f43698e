package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	firstAnswers = `<gpu id="0:01:0.0"><uuid>GPU-1</uuid></gpu>`
	onlyFirst    = `echo '<nvidia_smi_log>` + firstAnswers + `</nvidia_smi_log>'`
	bothAnswer   = `echo '<nvidia_smi_log>` + firstAnswers + `<gpu id="0:a8:0.0"><uuid>GPU-2</uuid></gpu></nvidia_smi_log>'`
	bootIDFile   = "proc/sys/kernel/random/boot_id"
)

func TestTheMachinesHealth(t *testing.T) {
	for name, c := range map[string]struct{ smi, secondDriver, log, first, second, healthy string }{
		"both answer":          {bothAnswer, "nvidia", "", "healthy", "healthy", "true"},
		"one is not offered":   {onlyFirst, "nvidia", "", "healthy", "failed", "false"},
		"vfio-pci":             {onlyFirst, "vfio-pci", "", "healthy", "unknown", "true"},
		"pci-stub":             {onlyFirst, "pci-stub", "", "healthy", "unknown", "true"},
		"nouveau":              {onlyFirst, "nouveau", "", "healthy", "failed", "false"},
		"the driver is down":   {"exit 9", "nvidia", "", "failed", "failed", "false"},
		"nothing to ask":       {"", "nvidia", "", "unknown", "unknown", ""},
		"only the log to ask":  {"", "nvidia", xidRecord(1, "a8", 79), "unknown", "failed", "false"},
		"a job's fault":        {bothAnswer, "nvidia", xidRecord(1, "a8", 13), "healthy", "healthy", "true"},
		"an address of no GPU": {bothAnswer, "nvidia", xidRecord(1, "77", 79), "healthy", "healthy", "true"},
		"an NVSwitch":          {bothAnswer, "nvidia", "3,1,1,-;nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12020, Fatal\n", "failed", "failed", "false"},
	} {
		t.Run(name, func(t *testing.T) {
			tree := twoCards()
			tree[bus+"0000:a8:00.0/driver"], tree["dev/kmsg"] = "-> ../"+c.secondDriver, c.log
			result := runSource(t, tree, c.smi)
			result.Warnings = nil
			testenv.CheckResult(t, result, map[string]string{"gpu.0.health": c.first, "gpu.1.health": c.second, "gpu.healthy": c.healthy})
			if slices.Contains(result.Unknown, "gpu.healthy") != (c.healthy == "") {
				t.Errorf("the unknown facts are %q", result.Unknown)
			}
			if reason := result.Facts["gpu.1.reason"]; (reason == "") != (c.second == "healthy") {
				t.Errorf("the reason is %q", reason)
			}
		})
	}
}

func xidRecord(seq int, bus string, code int) string {
	return fmt.Sprintf("3,%d,%d,-;NVRM: Xid (PCI:0000:%s:00): %d, a test\n", seq, seq, bus, code)
}

// machine is a root with two GPUs and a plain file for a log, and a state_dir.
type machine struct {
	t           *testing.T
	root, state string
	*fingerprinter
}

func newMachine(t *testing.T, log string) *machine {
	tree := twoCards()
	tree["dev/kmsg"], tree[bootIDFile] = log, "first"
	m := &machine{t: t, root: testenv.Tree(t, tree), state: t.TempDir()}
	m.restart(bothAnswer)
	return m
}

func (m *machine) restart(smi string) {
	if m.fingerprinter != nil {
		m.Release()
		testenv.Must(m.t, m.Close())
	}
	m.fingerprinter = newSource(m.t, m.root, smi)
	m.persist()
}

func (m *machine) persist() {
	testenv.Must(m.t, m.Persist(m.state, hclog.NewNullLogger()))
	m.t.Cleanup(m.Release)
}

// replace replaces a file under the root.
func (m *machine) replace(name, content string) {
	testenv.Must(m.t, os.Rename(testenv.Write(m.t, filepath.Join(m.root, "new"), content), filepath.Join(m.root, name)))
}

func (m *machine) expect(first, second string) {
	m.t.Helper()
	testenv.CheckResult(m.t, testenv.ResultOf(m.t, m), map[string]string{"gpu.0.health": first, "gpu.1.health": second, "gpu.count": "2", "gpu.1.usable": "true"})
}

func (m *machine) clear(want string, prefixes ...string) {
	m.t.Helper()
	cleared, err := m.Clear(prefixes)
	if got := strings.Join(cleared, " "); got != want || err != nil {
		m.t.Fatalf("Clear(%q) = %q, %v; want %q", prefixes, got, err, want)
	}
}

func TestAFaultAndItsClearingOutlastARestart(t *testing.T) {
	log := xidRecord(1, "01", 79) + xidRecord(2, "a8", 48) + xidRecord(3, "a8", 48)
	m := newMachine(t, log)
	m.expect("failed", "failed")

	m.replace("dev/kmsg", "")
	m.restart(bothAnswer)
	m.expect("failed", "failed")
	m.clear("", "gp", "gpu.10", "gpu.1.model", "check")
	m.clear("gpu.1", "gpu.1")
	m.expect("failed", "healthy")

	m.replace("dev/kmsg", log)
	m.restart(bothAnswer)
	m.expect("failed", "healthy")

	m.replace("dev/kmsg", log+xidRecord(4, "a8", 48))
	m.expect("failed", "failed")
	m.clear("gpu.0 gpu.1")
	m.expect("healthy", "healthy")
}

func TestAStandbyTakesOverAClearing(t *testing.T) {
	m := newMachine(t, xidRecord(1, "01", 79))
	m.expect("failed", "healthy")
	m.clear("gpu.0", "gpu.")
	m.Release()

	m.fingerprinter = newSource(t, m.root, bothAnswer)
	m.expect("failed", "healthy")
	m.persist()
	m.expect("healthy", "healthy")
}

func TestABootEndsFaultsAndClearings(t *testing.T) {
	m := newMachine(t, xidRecord(8, "01", 79)+xidRecord(9, "a8", 79))
	m.expect("failed", "failed")
	m.clear("gpu.1", "gpu.1.health")

	m.replace(bootIDFile, "second")
	m.replace("dev/kmsg", xidRecord(1, "a8", 79))
	m.restart(bothAnswer)
	m.expect("healthy", "failed")
}

func TestAFailedGPUThatVanishesKeepsTheMachineUnhealthy(t *testing.T) {
	m := newMachine(t, xidRecord(1, "a8", 79))
	m.expect("healthy", "failed")
	testenv.Must(t, os.RemoveAll(filepath.Join(m.root, bus, "0000:a8:00.0")))
	m.restart(onlyFirst)
	testenv.CheckResult(t, testenv.ResultOf(t, m), map[string]string{"gpu.count": "1", "gpu.healthy": "false"}, "at 0000:a8:00, where whorl finds no GPU")
	m.clear("gpu.0000:a8:00", "gpu")
	testenv.CheckResult(t, testenv.ResultOf(t, m), map[string]string{"gpu.healthy": "true"})
}

func TestAFloodOfDistinctXidsHidesNoFault(t *testing.T) {
	var log strings.Builder
	for i := range 5 * maxEntries {
		log.WriteString(xidRecord(i, "01", 200+i))
	}
	m := newMachine(t, log.String()+xidRecord(5*maxEntries, "a8", 79))
	m.expect("healthy", "failed")
	if saved, _ := m.faults.snapshot(); len(saved.Entries) != maxEntries+1 {
		t.Errorf("%d events are kept", len(saved.Entries))
	}
}

func TestAClearingThatCannotBeSavedIsAnError(t *testing.T) {
	m := newMachine(t, xidRecord(1, "01", 79))
	m.expect("failed", "healthy")
	testenv.Must(t, m.saver.saveNow())
	testenv.Must(t, os.RemoveAll(m.state))
	testenv.Write(t, m.state, "a file in place of the directory")
	if _, err := m.Clear(nil); err == nil {
		t.Error("Clear gave no error")
	}
	testenv.CheckResult(t, testenv.ResultOf(t, m), map[string]string{"gpu.healthy": "true"}, "may not outlast a restart")
}

func TestAKernelLogThatCannotBeReadMattersOnlyWithAGPU(t *testing.T) {
	check(t, runSource(t, map[string]string{"dev/kmsg": "-> /dev/null"}, ""), nil)
	tree := twoCards()
	tree["dev/kmsg"] = "-> /dev/null"
	testenv.CheckResult(t, runSource(t, tree, bothAnswer), map[string]string{"gpu.healthy": "true"}, "give whorl the host's /dev/kmsg")
}
