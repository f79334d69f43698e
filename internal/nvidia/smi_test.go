package nvidia

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestSMIWithALostGPU(t *testing.T) {
	const (
		first, second, third = "0000:0a:00.0", "0000:0b:00.0", "0000:0c:00.0"
		complaint            = "echo 'Unable to determine the device handle for "
	)
	for name, c := range map[string]struct{ script, others string }{
		"it goes on": {complaint + "GPU1: 0000:0B:00.0: Unknown Error'; echo '" + smiXML(first, third) + "'; exit 255", "SMI GPU usable"},
		"it answers for one card at a time": {
			`[ "$3" = -i ] && echo '` + smiXML("%s") + `' | sed "s/%S/$4/" && exit` + "\n" +
				complaint + "GPU 0000:0B:00.0: Unknown Error'; exit 15", "SMI GPU usable",
		},
		"it always gives up": {
			complaint + "GPU0000:0B:00.0: Unknown Error' >&2; exit 255",
			"Proc GPU unusable nvidia-smi stops at a lost GPU, and gives no answer for this one",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := newRoot(t, inProcfs(first, second, third))
			fakeSMI(t, c.script)
			same(t, summarize(run(t, NewQuery(root, nil)).GPUs), []string{
				first + " " + c.others,
				second + " Proc GPU unusable nvidia-smi cannot reach it: Unknown Error",
				third + " " + c.others,
			})
		})
	}
}

func TestSMIThatCannotTellIsAnError(t *testing.T) {
	for script, cause := range map[string]string{
		"echo hello": "no nvidia_smi_log element",
		`echo '<nvidia_smi_log><gpu id="0:1:0.0"></gpu><gpu>'`:    "unexpected EOF",
		"echo Failed to initialize NVML: Unknown Error; exit 255": "exit status 255: Failed to initialize NVML: Unknown Error",
		"kill -KILL $$": "signal: killed",
		"yes":           "printed more than the limit of 16 MiB",
	} {
		t.Run(cause, func(t *testing.T) {
			root := newRoot(t, onBus("0000:01:00.0"))
			fakeSMI(t, script)
			_, err := NewQuery(root, nil).Run(t.Context())
			mentions(t, err, cause)
		})
	}
}

func TestCancelEndsAHungSMI(t *testing.T) {
	root := newRoot(t)
	pidFile := filepath.Join(root, "pid")
	fakeSMI(t, "echo $$ >"+pidFile+"; exec sleep 600")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error)
	go func() {
		_, err := NewQuery(root, nil).Run(ctx)
		result <- err
	}()
	testenv.Eventually(t, "nvidia-smi runs", func() bool {
		pid, _ := os.ReadFile(pidFile)
		return len(pid) > 0
	})
	cancel()
	mentions(t, <-result, "context canceled")
	same(t, testenv.Alive(testenv.Read(t, pidFile)), false)
}

func TestSMIPlaceholdersAreNotValues(t *testing.T) {
	a, err := parseSMI([]byte(`WARNING: infoROM is corrupted <at gpu 0>
		<nvidia_smi_log><driver_version>N/A</driver_version><cuda_version>Not Found</cuda_version>
		<gpu id="00010000:01:00.0"><product_name>Unknown Error</product_name><uuid>[N/A]</uuid>
			<fb_memory_usage><total>N/A</total></fb_memory_usage>
			<processes><process_name>a & b `+"\xff\x01"+`</process_name></processes></gpu>
		<gpu id="00000000:02:00.0"><product_name>A100</product_name><uuid>GPU is lost</uuid></gpu></nvidia_smi_log>`), false)
	testenv.Must(t, err)
	same(t, a, answer{GPUs: []GPU{
		{Problem: "nvidia-smi cannot read its name: Unknown Error", PCI: "10000:01:00.0"},
		{Problem: "nvidia-smi says: GPU is lost", Unreachable: true, PCI: "0000:02:00.0", Model: "A100"},
	}})
}

// smiGPUWith returns a GPU that has a UUID, and a text in the element at a path such as "a>b".
func smiGPUWith(t *testing.T, path, text string) (GPU, []string) {
	t.Helper()
	for _, name := range slices.Backward(strings.Split(path, ">")) {
		text = "<" + name + ">" + text + "</" + name + ">"
	}
	a, err := parseSMI([]byte("<nvidia_smi_log><gpu><product_name>A100</product_name><uuid>GPU-1</uuid>"+text+"</gpu></nvidia_smi_log>"), false)
	testenv.Must(t, err)
	return a.GPUs[0], a.Warnings
}

func TestEverySMIFieldThatFails(t *testing.T) {
	for _, path := range []string{
		"product_name", "uuid", "fb_memory_usage>total", "mig_mode>current_mig", "gpu_recovery_action", "gpu_reset_status>reset_required",
	} {
		t.Run(path, func(t *testing.T) {
			for _, text := range []string{"Unknown Error", "[Unknown Error]", "Timeout", "GPU is lost", "[GPU requires reset]", "ERR!"} {
				gpu, _ := smiGPUWith(t, path, text)
				same(t, gpu.Usable, false)
				mentions(t, gpu.Problem, strings.Trim(text, "[]"))
			}
			for text, warnings := range map[string]int{"N/A": 0, "[Not Supported]": 0, "Insufficient Permissions": 1} {
				gpu, got := smiGPUWith(t, path, text)
				same(t, gpu.Usable, true)
				same(t, len(got), warnings)
			}
		})
	}
}

func TestSMIRecoveryAction(t *testing.T) {
	for action, want := range map[string]string{
		"None": "usable", "N/A": "usable", "Drain P2P": "usable",
		"Reset": "unusable " + needsReset, "Drain and Reset": "unusable " + needsReset, "Reboot": "unusable " + needsReboot,
	} {
		a, err := parseSMI([]byte("<nvidia_smi_log><gpu><uuid>GPU-1</uuid><gpu_recovery_action>"+action+"</gpu_recovery_action></gpu></nvidia_smi_log>"), false)
		testenv.Must(t, err)
		same(t, summarize(a.GPUs), []string{want})
	}
}

func TestSMIVersionsThatAreMarkedDeprecated(t *testing.T) {
	a, err := parseSMI([]byte(`<nvidia_smi_log><driver_version>610.47 [Deprecated; will be removed in CUDA 14.0]</driver_version>
		<cuda_version>13.3 [Deprecated; will be removed in CUDA 14.0]</cuda_version></nvidia_smi_log>`), false)
	testenv.Must(t, err)
	same(t, a, answer{DriverVersion: "610.47", CUDAVersion: "13.3"})
}

func FuzzParseSMI(f *testing.F) {
	f.Add(smiXML("0000:01:00.0", "0000:01:00.0", "", "0000:00:01.0"))
	f.Fuzz(func(t *testing.T, text string) {
		a, _ := parseSMI([]byte(text), false)
		answered := 0
		for _, s := range place([]card{{pci: "0000:01:00.0"}}, a.GPUs) {
			if s.answer != nil {
				answered++
				if strings.Contains(s.answer.Model, "\x00") {
					t.Errorf("model %q holds a NUL", s.answer.Model)
				}
			}
		}
		same(t, answered, len(a.GPUs))
	})
}

func FuzzPlainTextOfTheDriver(f *testing.F) {
	f.Add("Unable to determine the device handle for GPU1: 0000:0B:00.0: Unknown Error")
	f.Add("00000000:01:00.0, 9.0\n00000000:02:00.0, 8.0")
	f.Add("GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb Device 0:\n  MIG 2g.10gb Device 1:")
	f.Add("Model: \t Unknown\nGPU UUID: GPU-????\nGPU Excluded: No")
	f.Fuzz(func(t *testing.T, text string) {
		for _, lost := range lostGPUs(text) {
			same(t, lost.Usable, false)
			same(t, pciAddress(lost.PCI), lost.PCI)
		}
		gpus := []GPU{{Usable: true, PCI: "0000:01:00.0", UUID: "GPU-a", MIGProfiles: []string{"unknown"}}, {PCI: "0000:02:00.0"}}
		readComputeCapabilities(text, gpus)
		readMIGProfiles(text, gpus)
		same(t, len(strings.Fields(gpus[0].MIGProfiles[0])), 1)
		same(t, gpus[1].ComputeCapability, "")

		var c card
		if c.readInformation(text); strings.Contains(c.uuid+" "+c.model, "??") || strings.Contains(c.uuid+c.model, "\n") {
			t.Errorf("read %q and %q", c.uuid, c.model)
		}
	})
}
