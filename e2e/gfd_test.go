package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
)

func gfdLabel(name, value string) string { return "gfd.label.nvidia.com/" + name + ".value=" + value }

func (m *machine) gpusAnswerWithVersions(driver, second string) {
	m.smiDoes(fmt.Sprintf(`echo '<nvidia_smi_log><driver_version>%s</driver_version><cuda_version>13.0</cuda_version>
		<gpu id="00000000:01:00.0">%s</gpu><gpu id="00000000:02:00.0">%s</gpu></nvidia_smi_log>'`, driver, gpuInOrder, second))
}

func TestGFDsLabelsFollowTheDriverAndOutlastItsFailures(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	m.script("tools/nvidia-smi", `[ "$1" = -q ] || { echo 0:1:0.0, 10.0; exit; }; . $DIR/answer`)
	m.write("root/dev/null", "")
	m.gpusAnswerWithVersions("580.1", gpuInOrder)
	a := m.startWithGPUs()
	if status, shown := a.node().Fingerprinters["gfd"]; shown {
		t.Errorf("with no block, the source is %+v", status)
	}

	m.configure(gpuWatching + `gfd { mig_strategy = "single" }`)
	a.reload()
	labels := []string{gfdLabel("gpu.count", "2"), gfdLabel("gpu.product", "NVIDIA-GB200"), gfdLabel("gpu.clique", gpuCluster+".2"), gfdLabel("mig.strategy", "single")}
	a.expectNow(labels...)
	a.expectState("gfd", client.StateOK, "")

	m.gpusAnswerWithVersions("590.1", gpuInOrder)
	m.write("root/dev/nvidiactl", "")
	a.expect(gfdLabel("cuda.driver.major", "590"))

	for cause, second := range map[string]string{
		"GPU is lost": "<product_name>GPU is lost</product_name>", "Timeout": strings.Replace(gpuInOrder, "Completed", "Timeout", 1),
	} {
		m.gpusAnswerWithVersions("590.1", second)
		a.reload()
		a.expectState("gfd", client.StateStale, cause)
		a.expectNow(labels...)
	}

	m.configure("")
	a.reload()
	a.expectNow("!gfd.")
}

func TestGFDRunsNoNVIDIACodeWithGPUOnTheDenylist(t *testing.T) {
	t.Parallel()
	m := withTwoGPUs(t)
	m.configure(`gfd {}, client { options { "fingerprint.denylist" = "gpu" } }`)
	m.startWithGPUs().expectState("gfd", client.StateStale, "gpu is on fingerprint.denylist")
	if m.read("queries") != "" {
		t.Error("nvidia-smi ran")
	}
}
