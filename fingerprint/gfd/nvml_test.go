//go:build cgo

package gfd

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// The stub's GPU 0 is split, GPU 1 has MIG off, and GPU 2 has none.
func TestThroughNVML(t *testing.T) {
	stub, headers := t.TempDir(), testenv.Output(t, "go", "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml")
	if out, err := exec.Command(testenv.Program(t, "gcc"), "-shared", "-fPIC", "-I", headers,
		"-o", filepath.Join(stub, "libnvidia-ml.so.1"), "../../internal/nvidia/testdata/nvml_stub.c").CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
	root := newRoot(t, onBus("0000:0a:00.0", "0x030200"), onBus("0000:0b:00.0", "0x030200"), onBus("0000:0c:00.0", "0x030200"))
	t.Setenv("LD_LIBRARY_PATH", stub)
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	helper := []string{"/proc/self/exe", "nvml-helper", root}
	with := func(t *testing.T, settings string) outcome {
		for word := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(word, "=")
			t.Setenv("STUB_"+name, value)
		}
		return run(t, root, "mixed", helper...)
	}

	good := with(t, "").succeeds().has(`gpu.product=Stub-GPU gpu.count=3 gpu.memory=81920 gpu.replicas=1 gpu.family=hopper gpu.mode=compute
		mig.capable=true vgpu.present=false cuda.driver-version.full=570.158.01 cuda.runtime-version.full=12.8
		gpu.clique=00112233-4455-6677-8899-aabbccddeeff.4000000000 mig-1g.10gb.count=2 mig-1g.10gb.memory=9984
		mig-3g.40gb.product=Stub-GPU-MIG-3g.40gb mig-3g.40gb.count=1 mig-3g.40gb.memory=40448 mig-3g.40gb.multiprocessors=48
		mig-3g.40gb.slices.gi=3 mig-3g.40gb.slices.ci=3 mig-3g.40gb.engines.copy=4 mig-3g.40gb.engines.decoder=5
		mig-3g.40gb.engines.encoder=6 mig-3g.40gb.engines.jpeg=7 mig-3g.40gb.engines.ofa=8`)
	run(t, root, "single", helper...).succeeds("one profile").has("gpu.product=Stub-GPU-MIG-INVALID gpu.count=0 !mig-")

	for _, settings := range []string{"ROTATE=1", "REMAP_FAILED=1", "FAIL=GetRemappedRows", "FAIL=GetFieldValues", "FAIL=GetUUID", "FAIL=GetPciInfo"} {
		t.Run("no change with "+settings, func(t *testing.T) {
			if diff := cmp.Diff(good.labels, with(t, settings).succeeds().labels); diff != "" {
				t.Error(diff)
			}
		})
	}

	faults := []string{"CRASH=1", "INIT=9", "INIT=18", "COUNT=999", "VERSIONS=999", "LOST=1", "LOST_LATE=2", "ATTRIBUTES=999", "ATTRIBUTES=4"}
	for _, call := range []string{
		"GetHandleByIndex", "GetName", "GetMemoryInfo", "GetCudaComputeCapability", "GetMigMode", "FabricInfo",
		"GetVirtualizationMode", "GetMaxMigDeviceCount ON=0", "GetMigDeviceHandleByIndex ON=0",
	} {
		faults = append(faults, "FAIL="+call, "CODE=4 FAIL="+call)
	}
	for _, settings := range faults {
		t.Run("an error and no wrong label with "+settings, func(t *testing.T) {
			for name, value := range with(t, settings).fails("").labels {
				good.t = t
				good.has(name + "=" + value)
			}
		})
	}

	t.Run("memory that is not supported", func(t *testing.T) { with(t, "FAIL=GetMemoryInfo CODE=3").succeeds().has("gpu.count=3 !gpu.memory") })
	t.Run("a vGPU", func(t *testing.T) { with(t, "VIRTUALIZATION=2").succeeds("CAP_SYS_ADMIN").has("vgpu.present=true") })
	t.Run("without the block nothing more is asked", func(t *testing.T) {
		t.Setenv("STUB_NO_DETAILS", "1")
		query := nvidia.NewQuery(root, helper)
		sources := members(t, query, root, "")
		if report, err := query.Run(t.Context()); len(sources) > 0 || err != nil || report.GPUs[0].Details != nil {
			t.Errorf("%d sources, the error %v, and %+v", len(sources), err, report)
		}
	})
}
