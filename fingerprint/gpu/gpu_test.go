package gpu

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	bus     = "sys/bus/pci/devices/"
	procDir = "proc/driver/nvidia/"
)

// newSource makes the source of a fixture tree. smi is the script that stands in for
// nvidia-smi, or "" for none.
func newSource(t *testing.T, root, smi string) *fingerprinter {
	t.Helper()
	bin := t.TempDir()
	if smi != "" {
		testenv.Script(t, filepath.Join(bin, "nvidia-smi"), "PATH=/usr/bin:/bin\n"+smi)
	}
	t.Setenv("PATH", bin)
	t.Setenv("LD_LIBRARY_PATH", "")
	f := newFingerprinter(config{query: nvidia.NewQuery(root, nil), agent: &setting.All{}})
	f.UseKernelLog(kmsg.New(root))
	t.Cleanup(func() { testenv.Must(t, f.Close()) })
	return f
}

func runSource(t *testing.T, tree map[string]string, smi string) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newSource(t, testenv.Tree(t, tree), smi))
}

// check compares all facts but those about health.
func check(t *testing.T, got fingerprint.Result, facts map[string]string, warnings ...string) {
	t.Helper()
	health := cmpopts.IgnoreMapEntries(func(key, _ string) bool { return strings.Contains(key, ".health") || strings.HasSuffix(key, ".reason") })
	if diff := cmp.Diff(facts, got.Facts, health, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("facts (-want +got):\n%s", diff)
	}
	if !slices.EqualFunc(got.Warnings, warnings, strings.Contains) {
		t.Errorf("got warnings %q, want %q", got.Warnings, warnings)
	}
}

// twoCards also holds NVIDIA devices that are no GPU, and another maker's GPU.
func twoCards() map[string]string {
	return map[string]string{
		bus + "0000:00:02.0/vendor": "0x8086\n", bus + "0000:00:02.0/class": "0x030000\n",
		bus + "0000:01:00.0/vendor": "0x10de\n", bus + "0000:01:00.0/class": "0x030000\n", bus + "0000:01:00.0/numa_node": "-1\n",
		bus + "0000:01:00.1/vendor": "0x10de\n", bus + "0000:01:00.1/class": "0x040300\n",
		bus + "0000:05:00.0/vendor": "0x10de\n", bus + "0000:05:00.0/class": "0x068000\n",
		bus + "0000:a8:00.0/vendor": "0x10de\n", bus + "0000:a8:00.0/class": "0x030200\n", bus + "0000:a8:00.0/numa_node": "1\n",
		bus + "0000:a8:00.4/vendor": "0x10de\n", bus + "0000:a8:00.4/class": "0x030200\n", bus + "0000:a8:00.4/physfn": "-> ../0000:a8:00.0",
	}
}

func TestNoGPUIsAbsent(t *testing.T) {
	for name, smi := range map[string]string{
		"nothing installed": "",
		"no driver":         "exit 9",
		"no devices":        "echo No devices were found; exit 6",
		"empty report":      "echo '<nvidia_smi_log></nvidia_smi_log>'",
	} {
		t.Run(name, func(t *testing.T) {
			check(t, runSource(t, map[string]string{bus + "0000:00:02.0/vendor": "0x8086"}, smi), nil)
		})
	}
}

func TestCardsWithNoDriver(t *testing.T) {
	want := map[string]string{
		"gpu.detected": "2", "gpu.count": "0", "gpu.source": "sysfs",
		"gpu.0.pci": "0000:01:00.0", "gpu.0.usable": "false",
		"gpu.1.pci": "0000:a8:00.0", "gpu.1.usable": "false", "gpu.1.numa_node": "1",
	}
	check(t, runSource(t, twoCards(), ""), want, "driver is not loaded")
	tree := twoCards()
	tree[bus+"0000:01:00.0/driver"] = "-> ../../drivers/nouveau"
	check(t, runSource(t, tree, `echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."; exit 1`),
		want, "couldn't communicate", "GPU 0 at 0000:01:00.0 is not usable: it is bound to nouveau")
}

func TestProcfsAlone(t *testing.T) {
	for module, version := range map[string]string{
		"open":   "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.158.01  Release Build  (a@b)\nGCC version:  gcc version 12.2.0\n",
		"closed": "NVRM version: NVIDIA UNIX aarch64 Kernel Module  570.158.01  Mon May  5 2025\nGCC version:  gcc version 12.2.0\n",
	} {
		t.Run(module, func(t *testing.T) {
			tree := twoCards()
			tree[procDir+"version"] = version
			tree[procDir+"gpus/0000:01:00.0/information"] = "Model: \t\t Tesla T4\nGPU UUID: \t GPU-1\nBus Location: \t 0000:01:00.0\nGPU Excluded:\t No\n"
			tree[procDir+"gpus/0000:a8:00.0/information"] = "Model: \t\t Unknown\nGPU UUID: \t GPU-????????-????\nGPU Excluded:\t Yes\n"
			want := map[string]string{
				"gpu.detected": "2", "gpu.count": "1", "gpu.source": "procfs", "gpu.driver_version": "570.158.01", "gpu.model": "Tesla T4",
				"gpu.0.pci": "0000:01:00.0", "gpu.0.usable": "true", "gpu.0.model": "Tesla T4", "unique.gpu.0.uuid": "GPU-1",
				"gpu.1.pci": "0000:a8:00.0", "gpu.1.usable": "false", "gpu.1.numa_node": "1",
			}
			check(t, runSource(t, tree, ""), want, "nvidia-smi is not on PATH", "NVreg_ExcludedGpus")

			want["gpu.count"], want["gpu.0.usable"] = "0", "false"
			delete(want, "gpu.model")
			check(t, runSource(t, tree, "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"),
				want, "version mismatch", "NVreg_ExcludedGpus")
		})
	}
}

func TestMixedModelsAreNumberedInPCIOrder(t *testing.T) {
	check(t, runSource(t, twoCards(), `echo '<nvidia_smi_log>
		<gpu id="00000000:A8:00.0"><product_name>NVIDIA L40S</product_name></gpu>
		<gpu id="00000000:01:00.0"><product_name>Tesla T4</product_name><mig_mode><current_mig>N/A</current_mig></mig_mode></gpu>
		</nvidia_smi_log>'`), map[string]string{
		"gpu.detected": "2", "gpu.count": "2", "gpu.source": "nvidia-smi", "gpu.model": "mixed",
		"gpu.0.pci": "0000:01:00.0", "gpu.0.usable": "true", "gpu.0.model": "Tesla T4", "gpu.0.mig_enabled": "false",
		"gpu.1.pci": "0000:a8:00.0", "gpu.1.usable": "true", "gpu.1.model": "NVIDIA L40S", "gpu.1.numa_node": "1",
	})
}

func TestCardThatTheDriverOmitsKeepsItsNumber(t *testing.T) {
	check(t, runSource(t, twoCards(), `echo '<nvidia_smi_log><gpu id="00000000:A8:00.0"><uuid>GPU-2</uuid></gpu></nvidia_smi_log>'`), map[string]string{
		"unique.gpu.1.uuid": "GPU-2",
		"gpu.detected":      "2", "gpu.count": "1", "gpu.source": "nvidia-smi",
		"gpu.0.pci": "0000:01:00.0", "gpu.0.usable": "false",
		"gpu.1.pci": "0000:a8:00.0", "gpu.1.usable": "true", "gpu.1.numa_node": "1",
	}, "GPU 0 at 0000:01:00.0 is not usable: the driver does not offer it")
}

func TestWhatIsLeftOutIsUnknown(t *testing.T) {
	tree := twoCards()
	tree[procDir+"gpus/0000:01:00.0/information"] = "Model: Tesla T4\n"
	unknown := runSource(t, tree, "").Unknown
	for _, key := range []string{"gpu.0.memory_mib", "gpu.0.mig_enabled", "gpu.mig.", "gpu.cuda_version"} {
		if !slices.Contains(unknown, key) {
			t.Errorf("%s is not among the unknown facts %q", key, unknown)
		}
	}
}

func TestDriverWithNoGPUOnTheBusIsNotAbsent(t *testing.T) {
	for _, sign := range []string{procDir + "version", "dev/nvidiactl", "dev/nvgpu/igpu0/ctrl", "dev/nvhost-gpu"} {
		t.Run(sign, func(t *testing.T) {
			tree := map[string]string{bus + "0000:00:02.0/vendor": "0x8086", sign: ""}
			check(t, runSource(t, tree, ""), nil, "neither sysfs nor procfs lists its GPU")
			result := runSource(t, tree, `echo '<nvidia_smi_log><gpu id="N/A"><product_name>Orin (nvgpu)</product_name></gpu></nvidia_smi_log>'`)
			testenv.CheckResult(t, result, map[string]string{"gpu.count": "1", "gpu.detected": "0", "gpu.model": "Orin (nvgpu)"})
		})
	}
}

func TestMIGProfilesAndComputeCapability(t *testing.T) {
	const uuid = "GPU-513536b6-7d19-9063-b049-1e69664bb298"
	check(t, runSource(t, nil, `case $1 in
		-q) cat '`+testenv.Shared(t, "corpus", "nvidia-smi", "a100-80gb-mig.xml")+`';;
		-L) echo 'GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-other)'
		    echo '  MIG 7g.80gb     Device  0: (UUID: MIG-9)'
		    echo 'GPU 1: NVIDIA A100-SXM4-80GB (UUID: `+uuid+`)'
		    for i in 0 1 2; do echo "  MIG 1g.20gb     Device  $i: (UUID: MIG-$i)"; done;;
		*) echo '00000000:01:00.0, 8.0';;
		esac`), map[string]string{
		"gpu.count": "1", "gpu.source": "nvidia-smi", "gpu.driver_version": "535.54.03", "gpu.cuda_version": "12.2",
		"gpu.model": "NVIDIA A100-SXM4-80GB", "gpu.mig.1g.20gb.count": "3", "gpu.mig.unknown.count": "1",
		"gpu.0.model": "NVIDIA A100-SXM4-80GB", "gpu.0.pci": "0000:01:00.0", "gpu.0.usable": "true", "unique.gpu.0.uuid": uuid,
		"gpu.0.memory_mib": "81920", "gpu.0.compute_capability": "8.0", "gpu.0.mig_enabled": "true",
	})
}

func TestCorpus(t *testing.T) {
	for file, rows := range testenv.Expected(t, "nvidia-smi") {
		t.Run(filepath.Base(file), func(t *testing.T) {
			result := runSource(t, nil, "cat '"+file+"'")
			testenv.CheckResult(t, result, map[string]string{"gpu.healthy": "true", "gpu.0.health": "healthy", "gpu.0.reason": ""})
			migDevices, _ := strconv.Atoi(result.Facts["gpu.mig.unknown.count"])
			got := map[string]string{
				"gpu_count":        result.Facts["gpu.count"],
				"models":           result.Facts["gpu.model"],
				"driver_version":   result.Facts["gpu.driver_version"],
				"gpu0_memory_mib":  result.Facts["gpu.0.memory_mib"],
				"mig_device_count": strconv.Itoa(migDevices),
			}
			// The imex package checks the fabric's rows.
			want := maps.Clone(rows)
			for _, key := range []string{"cluster_uuid", "clique_id", "in_fabric_cluster"} {
				delete(want, key)
			}
			// This row marks a trimmed capture, and gpu.count must not follow it.
			if attached, ok := want["attached_gpus"]; ok && attached != got["gpu_count"] {
				delete(want, "attached_gpus")
			}
			check(t, fingerprint.Result{Facts: got, Warnings: result.Warnings}, want)
		})
	}
}
