package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const gpuWatching = `watch { enabled = true, poll_interval = "1h" }` + "\n"

func withGPUsAndKernelLog(t *testing.T) *machine {
	m := withTwoGPUs(t)
	m.configure(gpuWatching)
	m.write("root/proc/sys/kernel/random/boot_id", "first")
	testenv.Must(t, os.Mkdir(m.path("root/dev"), 0o755))
	testenv.Must(t, unix.Mkfifo(m.path("root/dev/kmsg"), 0o600))
	return m
}

// logGPUXid writes a record to the FIFO, once the agent has opened it.
func (m *machine) logGPUXid(seq, gpu, xid int) {
	m.t.Helper()
	var fifo *os.File
	testenv.Eventually(m.t, "the agent reads the kernel log", func() bool {
		var err error
		fifo, err = os.OpenFile(m.path("root/dev/kmsg"), os.O_WRONLY|unix.O_NONBLOCK, 0)
		return err == nil
	})
	_, err := fmt.Fprintf(fifo, "3,%d,%[1]d,-;NVRM: Xid (PCI:0000:%02x:00): %d, a test\n", seq, gpu+1, xid)
	testenv.Must(m.t, errors.Join(err, fifo.Close()))
}

// hangSMI makes nvidia-smi wait, and returns the function that waits until it does.
func (m *machine) hangSMI() (awaitHang func()) {
	m.remove("hanging")
	m.smiDoes("echo $$ >$DIR/hanging; exec sleep 600")
	return func() {
		testenv.Eventually(m.t, "nvidia-smi hangs", func() bool { return m.read("hanging") != "" })
	}
}

func TestAnXidFailsItsGPUUntilTheNextBoot(t *testing.T) {
	t.Parallel()
	m := withGPUsAndKernelLog(t)
	a := m.startWithGPUs()
	a.expectNow("gpu.healthy=true", "gpu.0.health=healthy", "!gpu.0.reason")
	a.expectState("gpu", client.StateOK, "")

	m.logGPUXid(1, 0, 31)
	m.logGPUXid(2, 1, 79)
	a.expect("gpu.1.health=failed", "gpu.1.reason~Xid 79", "gpu.healthy=false", "gpu.0.health=healthy", "gpu.count=2", "gpu.1.usable=true")

	// Nothing but the line makes whorl ask the driver.
	m.gpusAnswer(gpuInOrder, "<product_name>GPU is lost</product_name>")
	m.logGPUXid(3, 1, 79)
	a.expect("gpu.count=1", "gpu.1.usable=false", "gpu.1.reason~Xid 79", "gpu.1.reason~GPU is lost")

	m.gpusAnswer(gpuInOrder, gpuInOrder)
	m.configure(gpuWatching + `gpu { fatal_xids = [31], ignore_xids = [79] }`)
	a.reload()
	a.expectNow("gpu.0.health=failed", "gpu.1.health=healthy", "gpu.count=2")
	testenv.Eventually(t, "the faults are saved", func() bool { return strings.Contains(m.read("state/gpu-faults.json"), `"code":79`) })
	a.kill()

	m.configure(gpuWatching)
	a = m.startWithGPUs()
	a.expectNow("gpu.0.health=healthy", "gpu.1.health=failed")
	a.stop()

	m.write("root/proc/sys/kernel/random/boot_id", "second")
	m.startWithGPUs().expectNow("gpu.healthy=true")
}

// A driver query gives up after 28 s and makes the source stale, so a source that is ok
// shows that the Xid did not wait for one.
func TestAnXidDoesNotWaitForADriverThatHangs(t *testing.T) {
	t.Parallel()
	m := withGPUsAndKernelLog(t)
	a := m.startWithGPUs()
	expectAtOnce := func(fact string) {
		t.Helper()
		if status := a.expect(fact, "gpu.count=2").Fingerprinters["gpu"]; status.State != client.StateOK {
			t.Errorf("%s came with the status %+v", fact, status)
		}
	}

	awaitHang := m.hangSMI()
	m.logGPUXid(1, 0, 79)
	expectAtOnce("gpu.0.health=failed")
	awaitHang()
	m.logGPUXid(2, 0, 48)
	expectAtOnce("gpu.0.reason~Xid 48")

	first := m.read("hanging")
	a.hangUp()
	testenv.Eventually(t, "the reload's query hangs", func() bool { return m.read("hanging") != first && !testenv.Alive(first) })
	m.logGPUXid(3, 1, 79)
	expectAtOnce("gpu.1.health=failed")

	a.stop()
	testenv.Eventually(t, "nvidia-smi has ended", func() bool { return !testenv.Alive(m.read("hanging")) })
}

func TestAnXidCountsBeforeTheDriverHasEverAnswered(t *testing.T) {
	t.Parallel()
	m := withGPUsAndKernelLog(t)
	awaitHang := m.hangSMI()
	a := &agent{m.background("agent", "-root", m.path("root")), m.client()}
	awaitHang()
	testenv.Eventually(t, "the agent is active", func() bool { return m.read("state/index.json") != "" })
	m.logGPUXid(1, 1, 79)
	a.logs("the NVIDIA driver has not answered yet")
	testenv.Eventually(t, "the fault shows", func() bool { return strings.Contains(a.stderr.String(), "gpu.1.health") })
	a.stop()
}

func TestAMissingKernelLogIsNamedOnceAndFollowedWhenItComes(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	m.configure(gpuWatching)
	a := m.startWithGPUs()
	a.reload()
	a.logs("reload done")
	a.expectState("gpu", client.StateOK, "")
	if n := strings.Count(a.stderr.String(), "kernelLog.enabled"); n != 1 {
		t.Errorf("the remedy was logged %d times", n)
	}
	m.write("root/dev/kmsg", "3,1,1,-;NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.\n")
	a.expect("gpu.0.health=failed")
}

func TestMistakesInTheGPUBlock(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for block, cause := range map[string]string{
		`gpu { fatal_xids = ["all"] }`:                  "must be numbers of Xids",
		`gpu { ignore_xids = [0] }`:                     "must be numbers of Xids",
		`gpu { fatal_xids = [31], ignore_xids = [31] }`: "Xid 31 is in both",
	} {
		m.configure(block)
		m.whorl(1, "validate").logs("50-test.hcl:1: ", cause)
	}
}

func TestAKernelLogThatCannotBeReadIsNamedOnceAndCostsOnlyXids(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	m.configure(`watch { enabled = true, poll_interval = "1s" }`)
	m.write("root/dev/kmsg/a-directory", "")
	a := m.startWithGPUs()
	a.expectState("gpu", client.StateDegraded, "GPU health does not cover Xids")

	m.gpusAnswer(gpuInOrder, gpuInOrder+"<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>")
	a.expect("gpu.0.health=healthy", "gpu.1.health=failed", "gpu.1.usable=false", "gpu.healthy=false")
	a.stop()
	if n := strings.Count(a.stderr.String(), "cannot read the kernel log"); n != 1 {
		t.Errorf("the warning was logged %d times", n)
	}
}
