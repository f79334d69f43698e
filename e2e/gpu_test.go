package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
)

const (
	gpuCluster = "00000001-0000-0000-0000-00000000000a"
	gpuInOrder = `<product_name>NVIDIA GB200</product_name><fabric><state>Completed</state><status>Success</status>
		<clusterUuid>` + gpuCluster + `</clusterUuid><cliqueId>2</cliqueId><health><summary>Healthy</summary></health></fabric>`
)

// withTwoGPUs has cards at 0000:01:00.0 and 0000:02:00.0 under its root. Its nvidia-smi
// counts its queries in the file "queries", and then runs the script "answer".
func withTwoGPUs(t *testing.T) *machine {
	m := newMachine(t)
	for _, pci := range []string{"0000:01:00.0", "0000:02:00.0"} {
		m.fillRoot(map[string]string{"sys/bus/pci/devices/" + pci + "/vendor": "0x10de", "sys/bus/pci/devices/" + pci + "/class": "0x030200"})
	}
	m.script("tools/nvidia-smi", `[ "$1" = -q ] || exit 0; PATH=/usr/bin:/bin; echo >>$DIR/queries; . $DIR/answer`)
	m.env = []string{"PATH=" + m.path("tools")}
	m.gpusAnswer(gpuInOrder, gpuInOrder)
	return m
}

func (m *machine) smiDoes(script string) {
	m.write("answer.new", script)
	m.rename("answer.new", "answer")
}

func (m *machine) gpusAnswer(first, second string) {
	m.smiDoes(fmt.Sprintf(`echo '<nvidia_smi_log><gpu id="00000000:01:00.0">%s</gpu><gpu id="00000000:02:00.0">%s</gpu></nvidia_smi_log>'`, first, second))
}

func (m *machine) startWithGPUs() *agent {
	m.t.Helper()
	return &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
}

func TestAGPUOrFabricThatFailsToAnswerIsNeitherFineNorAbsent(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	a := m.startWithGPUs()
	a.expectNow("gpu.count=2", "imex.clique="+gpuCluster+".2")

	m.gpusAnswer(gpuInOrder, "<product_name>Unknown Error</product_name><mig_mode><current_mig>Unknown Error</current_mig></mig_mode>")
	a.reload()
	a.expectNow("gpu.count=1", "gpu.1.usable=false")
	a.expectState("gpu", client.StateDegraded, "GPU 1 at 0000:02:00.0 is not usable")

	timedOut := strings.Replace(gpuInOrder, "Completed", "Timeout", 1)
	for _, first := range []string{gpuInOrder, timedOut} {
		m.gpusAnswer(first, timedOut)
		a.reload()
		a.expectNow("gpu.count=2", "imex.clique="+gpuCluster+".2")
		a.expectState("imex", client.StateStale, "Timeout")
	}
}

func TestTheCardsOnTheBusAreReportedWhileTheDriverIsDown(t *testing.T) {
	t.Parallel()
	const cause = "Failed to initialize NVML: Unknown Error"
	m := withTwoGPUs(t)
	m.configure(`stale_after = "1s"`)
	m.smiDoes("echo " + cause + "; exit 255")
	a := m.startWithGPUs()
	a.expectNow("gpu.detected=2", "gpu.1.pci=0000:02:00.0", "!gpu.count")
	a.expectState("gpu", client.StateStale, cause)

	m.gpusAnswer(gpuInOrder, gpuInOrder)
	a.reload()
	a.expectNow("gpu.count=2")
	m.smiDoes("echo " + cause + "; exit 255")
	a.reload()
	a.expect("gpu.detected=2", "!gpu.count")
	a.expectState("gpu", client.StateStale, cause)
}

func TestNoNVIDIACodeRunsWithGPUOnTheDenylist(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	m.write("root/dev/nvidia-caps-imex-channels/channel0", "")
	m.configure(`client { options { "fingerprint.denylist" = "gpu" } }`)
	a := m.startWithGPUs()
	a.expectNow("imex.channels=0", "!imex.clique", "!gpu.")
	a.expectState("imex", client.StateDegraded, "gpu is on fingerprint.denylist")
	if m.read("queries") != "" {
		t.Error("nvidia-smi ran")
	}
}
