//go:build cgo

package nvidia

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	stubClique = "00112233-4455-6677-8899-aabbccddeeff.4000000000"
	stub0      = "0000:0a:00.0"
	stub1      = "0000:0b:00.0"
	stub2      = "0000:0c:00.0"
)

// stubBuilder compiles the stub library without some functions, and returns its directory.
type stubBuilder func(t *testing.T, without ...string) string

func newStubBuilder(t *testing.T) stubBuilder {
	t.Helper()
	gcc, env := testenv.Program(t, "gcc"), os.Environ()
	headers, err := exec.Command(testenv.Program(t, "go"), "list", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml/pkg/nvml").Output()
	testenv.Must(t, err)
	return func(t *testing.T, without ...string) string {
		t.Helper()
		dir := t.TempDir()
		cmd := exec.Command(gcc, "-shared", "-fPIC", "-I", strings.TrimSpace(string(headers)),
			"-o", filepath.Join(dir, libraryName), "testdata/nvml_stub.c")
		for _, name := range without {
			cmd.Args = append(cmd.Args, "-D"+name+"=gone_"+name)
		}
		cmd.Env = env
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("gcc: %v\n%s", err, out)
		}
		return dir
	}
}

func helperArgv(t *testing.T, root string) []string {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	return []string{"/proc/self/exe", "nvml-helper", root}
}

// stubQuery reads a machine whose NVML is the stub, with one "STUB_" setting
// for each word of settings.
func stubQuery(t *testing.T, stub, settings string, parts ...map[string]string) *Query {
	t.Helper()
	root := newRoot(t, parts...)
	t.Setenv("LD_LIBRARY_PATH", stub)
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv("STUB_"+name, value)
	}
	return NewQuery(root, helperArgv(t, root))
}

func stubReport() Report {
	report := Report{Source: sourceNVML, DriverVersion: "570.158.01", CUDAVersion: "12.8"}
	for i, pci := range []string{stub0, stub1, stub2} {
		report.GPUs = append(report.GPUs, GPU{
			Usable: true, Health: Healthy, PCI: pci, Model: "Stub GPU", UUID: "GPU-" + "012"[i:i+1],
			MemoryMiB: 81920, ComputeCapability: "9.0", MIGEnabled: new(i == 0),
			Fabric: Fabric{State: FabricCompleted, Clique: stubClique, Health: FabricHealthy},
		})
	}
	report.GPUs[0].MIGProfiles = []string{"3g.40gb", "1g.10gb", "1g.10gb"}
	return report
}

func TestNVMLIsFoundWithNoOtherSignOfAGPU(t *testing.T) {
	stub := newStubBuilder(t)(t)
	t.Run("LD_LIBRARY_PATH", func(t *testing.T) { same(t, run(t, stubQuery(t, stub, "")), stubReport()) })
	for _, dir := range []string{
		"usr/lib64", "run/nvidia/driver/usr/lib64", "home/kubernetes/bin/nvidia/lib64", "usr/lib/wsl/lib",
		"usr/local/glibc/usr/lib", "usr/local/lib", "usr/lib/nvidia/tesla", "usr/lib/" + multiarch() + "/nvidia", "run/opengl-driver/lib",
	} {
		t.Run(dir, func(t *testing.T) {
			link := map[string]string{dir + "/" + libraryName: "-> " + filepath.Join(stub, libraryName)}
			same(t, run(t, stubQuery(t, "", "", link)), stubReport())
		})
	}
	t.Run("behind an absolute link inside the root", func(t *testing.T) {
		same(t, run(t, stubQuery(t, "", "", map[string]string{
			"run/opengl-driver":                    "-> /nix/store/drivers",
			"nix/store/drivers/lib/" + libraryName: testenv.Read(t, filepath.Join(stub, libraryName)),
		})), stubReport())
	})
}

func TestMissingFunctionCostsOnlyItsOwnFacts(t *testing.T) {
	build := newStubBuilder(t)
	each := func(change func(*GPU)) func(*Report) {
		return func(r *Report) {
			for i := range r.GPUs {
				change(&r.GPUs[i])
			}
		}
	}
	for without, change := range map[string]func(*Report){
		"nvmlSystemGetDriverVersion":          func(r *Report) { r.DriverVersion = "" },
		"nvmlSystemGetCudaDriverVersion":      func(r *Report) { r.CUDAVersion = "" },
		"nvmlDeviceGetPciInfo_v3":             each(func(g *GPU) { g.PCI = "" }),
		"nvmlDeviceGetUUID":                   each(func(g *GPU) { g.UUID = "" }),
		"nvmlDeviceGetMemoryInfo":             each(func(g *GPU) { g.MemoryMiB = 0 }),
		"nvmlDeviceGetCudaComputeCapability":  each(func(g *GPU) { g.ComputeCapability = "" }),
		"nvmlDeviceGetMigMode":                each(func(g *GPU) { g.MIGEnabled, g.MIGProfiles = nil, nil }),
		"nvmlDeviceGetMaxMigDeviceCount":      each(func(g *GPU) { g.MIGProfiles, g.MIGUnlisted = nil, *g.MIGEnabled }),
		"nvmlDeviceGetMigDeviceHandleByIndex": each(func(g *GPU) { g.MIGProfiles, g.MIGUnlisted = nil, *g.MIGEnabled }),
		"nvmlDeviceGetRemappedRows nvmlDeviceGetRetiredPagesPendingStatus nvmlDeviceGetTotalEccErrors nvmlDeviceGetSramEccErrorStatus": func(*Report) {},

		"nvmlDeviceGetRepairStatus nvmlDeviceGetUnrepairableMemoryFlag_v1":                 func(*Report) {},
		"nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetCurrentClocksThrottleReasons": func(*Report) {},

		"nvmlDeviceGetFieldValues":                               func(*Report) {},
		"nvmlDeviceGetGpuFabricInfo":                             func(*Report) {},
		"nvmlDeviceGetGpuFabricInfoV":                            each(func(g *GPU) { g.Fabric.Health = "" }),
		"nvmlDeviceGetGpuFabricInfo nvmlDeviceGetGpuFabricInfoV": each(func(g *GPU) { g.Fabric = Fabric{} }),
		"nvmlDeviceGetName": func(r *Report) {
			each(func(g *GPU) { g.Model = "" })(r)
			r.GPUs[0].MIGProfiles = []string{"unknown", "unknown", "unknown"}
		},
	} {
		t.Run(without, func(t *testing.T) {
			want := stubReport()
			change(&want)
			same(t, run(t, stubQuery(t, build(t, strings.Fields(without)...), "")), want)
		})
	}
	t.Run("nvmlErrorString", func(t *testing.T) {
		same(t, run(t, stubQuery(t, build(t, "nvmlErrorString"), "LOST=1")).GPUs[1].Problem, "error 15")
	})
	t.Run("nvmlDeviceGetCount_v2", func(t *testing.T) {
		report := run(t, stubQuery(t, build(t, "nvmlDeviceGetCount_v2"), "", inProcfs(stub0)))
		same(t, report.Source, SourceProcfs)
		mentions(t, report.Warnings, "has no functions that list GPUs")
	})
}

func TestLostGPUKeepsItsPlace(t *testing.T) {
	stub := newStubBuilder(t)(t)
	const lost = "unusable GPU is lost (error 15)"
	for name, c := range map[string]struct {
		settings string
		machine  map[string]string
		want     string
	}{
		"still on the bus":  {"LOST=1", onBus(stub0, stub1, stub2), stub1 + " " + lost},
		"only in procfs":    {"LOST=1", inProcfs(stub0, stub1, stub2), stub1 + " Proc GPU " + lost},
		"gone from the bus": {"LOST=1", onBus(stub0, stub2), lost},
		"with a handle":     {"LOST_LATE=1", nil, stub1 + " Stub GPU " + lost},
	} {
		t.Run(name, func(t *testing.T) {
			same(t, summarize(run(t, stubQuery(t, stub, c.settings, c.machine)).GPUs),
				[]string{stub0 + " Stub GPU usable", c.want, stub2 + " Stub GPU usable"})
		})
	}
	t.Run("after a card that is passed through", func(t *testing.T) {
		const other = "0000:01:00.0"
		report := run(t, stubQuery(t, stub, "LOST=0", onBus(other, stub0, stub1, stub2),
			map[string]string{pciDevices + "/" + other + "/driver": "-> ../vfio-pci"}))
		same(t, summarize(report.GPUs), []string{
			other + " unusable it is bound to vfio-pci, not to the NVIDIA driver",
			stub0 + " " + lost, stub1 + " Stub GPU usable", stub2 + " Stub GPU usable",
		})
	})
	for _, settings := range []string{"ROTATE=1 LOST=0", "ROTATE=2 LOST=2"} {
		t.Run("NVML counts in another order, "+settings, func(t *testing.T) {
			same(t, summarize(run(t, stubQuery(t, stub, settings, onBus(stub0, stub1, stub2))).GPUs),
				[]string{stub0 + " Stub GPU usable", stub1 + " " + lost, stub2 + " Stub GPU usable"})
		})
	}
}

func TestEveryNVMLCallThatFails(t *testing.T) {
	stub := newStubBuilder(t)(t)
	for function, index := range map[string]int{
		"GetHandleByIndex": 1, "PciInfo": 1, "Name": 1, "UUID": 1, "MemoryInfo": 1, "ComputeCapability": 1,
		"FieldValues": 1, "MigMode": 1, "MaxMigDeviceCount": 0, "MigDeviceHandleByIndex": 0,
	} {
		for _, code := range []string{"10", "999"} { // a timeout, and an unknown error
			t.Run(function+" "+code, func(t *testing.T) {
				report := run(t, stubQuery(t, stub, fmt.Sprintf("FAIL=%s ON=%d CODE=%s", function, index, code), onBus(stub0, stub1, stub2)))
				same(t, len(report.GPUs), 3)
				for i, gpu := range report.GPUs {
					same(t, gpu.Usable, i != index)
				}
				mentions(t, report.GPUs[index].Problem, "(error "+code+")")
			})
		}
	}
	t.Run("a refusal costs one fact", func(t *testing.T) {
		report := run(t, stubQuery(t, stub, "FAIL=MemoryInfo CODE=4"))
		same(t, summarize(report.GPUs), summarize(stubReport().GPUs))
		mentions(t, report.Warnings, "GPU "+stub1+": NVML cannot read its memory: stub error (error 4)")
	})
	t.Run("a call that is not supported is no fault", func(t *testing.T) {
		report := run(t, stubQuery(t, stub, "FAIL=MemoryInfo CODE=3"))
		same(t, summarize(report.GPUs), summarize(stubReport().GPUs))
		same(t, report.Warnings, nil)
	})
	t.Run("the fabric", func(t *testing.T) {
		gpu := run(t, stubQuery(t, stub, "FAIL=Fabric CODE=10")).GPUs[1]
		same(t, gpu.Usable, true)
		same(t, gpu.Fabric, Fabric{Error: "stub error (error 10)"})
	})
	t.Run("the versions", func(t *testing.T) {
		report := run(t, stubQuery(t, stub, "VERSIONS=999"))
		same(t, report.DriverVersion+report.CUDAVersion, "")
		same(t, len(report.Warnings), 2)
	})
}

func TestGPUThatAsksForAResetIsNotUsable(t *testing.T) {
	stub := newStubBuilder(t)(t)
	const reset, reboot = "unusable " + needsReset, "unusable " + needsReboot
	for settings, want := range map[string]string{
		"RECOVERY=1": reset, "RECOVERY=4": reset, "RECOVERY=6": reset, "RECOVERY=2": reboot, "RECOVERY=7": reboot,
		"RECOVERY=3": "usable", "RECOVERY=5": "usable", "RECOVERY=1 FIELD=2": "usable",
	} {
		t.Run(settings, func(t *testing.T) {
			report := run(t, stubQuery(t, stub, settings))
			same(t, summarize(report.GPUs), []string{stub0 + " Stub GPU usable", stub1 + " Stub GPU " + want, stub2 + " Stub GPU usable"})
			same(t, report.Warnings, nil)
		})
	}
}

func TestNVMLHealth(t *testing.T) {
	stub := newStubBuilder(t)(t)
	const unknown = "unknown usable NVML cannot read its "
	for settings, want := range map[string]string{
		"REMAP_FAILED=1 REMAP_PENDING=1":       "failed " + remappingFailed,
		"SRAM=1":                               "failed " + sramOverThreshold,
		"UNREPAIRABLE=1":                       "failed " + memoryUnrepairable,
		"RECOVERY=1":                           "failed " + needsReset,
		"LOST=1":                               "failed GPU is lost (error 15)",
		"FAIL=RemappedRows CODE=15":            "failed GPU is lost (error 15)",
		"REMAP_PENDING=1 ECC=2":                "degraded usable " + remappingPending + "; " + uncorrectableECC,
		"RETIREMENT=1":                         "degraded usable " + retirementPending,
		"REPAIR=1":                             "degraded usable " + repairPending,
		"RECOVERY=3":                           "degraded usable " + needsP2PDrain,
		"RECOVERY=5":                           "degraded usable " + needsIMEXRecovery,
		"CLOCKS=8":                             "unknown usable " + unexplainedSlowdown,
		"CLOCKS=72":                            "degraded usable " + hardwareSlowdown,
		"CLOCKS=128 FAIL=EventReasons CODE=13": "degraded usable " + hardwareSlowdown,
		"CLOCKS=64 FAIL=RemappedRows":          "degraded usable " + hardwareSlowdown,
		"CLOCKS=37":                            "healthy usable", // idle, at its power cap, and slowed by software
		"FAIL=RemappedRows CODE=3":             "healthy usable",
		"FAIL=SramEcc CODE=4":                  "healthy usable",
		"FAIL=RemappedRows":                    unknown + "row remapping: stub error (error 999)",
		"FAIL=RetiredPages":                    unknown + "page retirement: stub error (error 999)",
		"FAIL=TotalEcc CODE=10":                unknown + "ECC errors: stub error (error 10)",
		"FAIL=SramEcc":                         unknown + "SRAM errors: stub error (error 999)",
		"FAIL=RepairStatus":                    unknown + "pending repairs: stub error (error 999)",
		"FAIL=Unrepairable":                    unknown + "unrepairable memory: stub error (error 999)",
		"FAIL=Reasons":                         unknown + "clock slowdown: stub error (error 999)",
		"FAIL=FieldValues CODE=4":              unknown + "recovery action: stub error (error 4)",
		"FAIL=GetHandleByIndex CODE=4":         "unknown NVML may not ask it: stub error (error 4)",
	} {
		t.Run(settings, func(t *testing.T) {
			same(t, verdicts(run(t, stubQuery(t, stub, settings)).GPUs...), []string{"healthy usable", want, "healthy usable"})
		})
	}
}

func TestNVMLFabric(t *testing.T) {
	stub := newStubBuilder(t)(t)
	attached := func(health FabricHealth) Fabric {
		return Fabric{State: FabricCompleted, Clique: stubClique, Health: health}
	}
	for settings, want := range map[string]Fabric{
		"STATE=0":            {},
		"STATE=1":            {State: FabricNotStarted},
		"STATE=2":            {State: FabricInProgress},
		"STATUS=10":          {State: FabricFailed, Failure: "stub error (error 10)"},
		"ZERO_CLUSTER=1":     {State: FabricCompleted, Health: FabricHealthy},
		"HEALTH=2":           attached(FabricUnhealthy),
		"HEALTH=3":           attached(FabricLimited),
		"NEWEST=2 MASK=34":   attached(""),
		"NEWEST=2 MASK=18":   attached(FabricUnhealthy),
		"NEWEST=2 MASK=33":   attached(FabricLimited),
		"STATE=9":            {Error: "unknown value 9"},
		"HEALTH=0 MASK=1":    attached(FabricLimited),
		"HEALTH=0 MASK=4":    attached(FabricUnhealthy), // a route is being recovered
		"HEALTH=0 MASK=64":   attached(FabricUnhealthy), // an access timeout is being recovered
		"HEALTH=0 MASK=256":  attached(""),              // the configuration is correct
		"HEALTH=0 MASK=1024": attached(FabricUnhealthy), // no partition
		"HEALTH=0 MASK=1280": attached(FabricUnhealthy), // too few links
		"NEWEST=1":           attached(""),
	} {
		t.Run(settings, func(t *testing.T) { same(t, run(t, stubQuery(t, stub, settings)).GPUs[2].Fabric, want) })
	}
}

func TestNVMLThatDoesNotAnswer(t *testing.T) {
	stub := newStubBuilder(t)(t)
	for settings, cause := range map[string]string{
		"CRASH=1":  "NVML crashed: SIGSEGV",
		"COUNT=10": "NVML cannot count the GPUs",
		"INIT=999": "NVML cannot start: stub error (error 999)",
	} {
		t.Run(settings, func(t *testing.T) {
			q := stubQuery(t, stub, settings, onBus(stub0))
			known, err := q.Run(t.Context())
			mentions(t, err, cause)
			same(t, known, Report{OnBus: new(1), GPUs: []GPU{{PCI: stub0}}})

			fakeSMI(t, "echo '"+smiXML(stub0)+"'")
			report := run(t, q)
			same(t, summarize(report.GPUs), []string{stub0 + " SMI GPU usable"})
			mentions(t, report.Warnings, cause)
		})
	}
	t.Run("hang", func(t *testing.T) {
		root := stubQuery(t, stub, "HANG=1").root
		fakeSMI(t, "echo '"+smiXML(stub0)+"'")
		report, err := machine{root: root, helper: helperArgv(t, root), helperTimeout: 300 * time.Millisecond}.read(t.Context())
		testenv.Must(t, err)
		same(t, report.Source, sourceSMI)
		mentions(t, report.Warnings, "NVML: no answer within 300ms")
	})
	t.Run("library and kernel module differ", func(t *testing.T) {
		report := run(t, stubQuery(t, stub, "INIT=18", inProcfs(stub0)))
		same(t, summarize(report.GPUs), []string{stub0 + " Proc GPU unusable"})
		mentions(t, report.Warnings, "(error 18)")
	})
	t.Run("library on a machine with no card", func(t *testing.T) {
		same(t, run(t, stubQuery(t, stub, "INIT=9")), Report{})
	})
	t.Run("file that is no library", func(t *testing.T) {
		report := run(t, stubQuery(t, "", "", inProcfs(stub0), map[string]string{"usr/lib64/" + libraryName: "text"}))
		same(t, summarize(report.GPUs), []string{stub0 + " Proc GPU usable"})
		mentions(t, report.Warnings, libraryName+" cannot be loaded")
	})
}

func TestHelperStartsOnlyWithASignOfAGPU(t *testing.T) {
	for name, c := range map[string]struct {
		machine map[string]string
		starts  bool
	}{
		"other devices": {map[string]string{pciDevices + "/0000:00:02.0/vendor": "0x8086"}, false},
		"card":          {onBus(stub0), true},
		"kernel module": {map[string]string{procDriver + "/version": ""}, true},
		"device file":   {map[string]string{"dev/nvidiactl": ""}, true},
	} {
		t.Run(name, func(t *testing.T) {
			root := newRoot(t, c.machine)
			helper := testenv.Script(t, filepath.Join(t.TempDir(), "helper"), `: >"$0.ran"`)
			_, runErr := NewQuery(root, []string{helper}).Run(t.Context())
			_, err := os.Stat(helper + ".ran")
			same(t, err == nil, c.starts)
			if c.starts {
				mentions(t, runErr, "cannot read the reply of "+helper)
			} else {
				testenv.Must(t, runErr)
			}
		})
	}
}
