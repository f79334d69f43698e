package cpu

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
}

func TestCPUInfoCorpus(t *testing.T) {
	names := facts{"logical_cores": "cpu.numcores", "model_name": "cpu.modelname", "cpu": "cpu.type"}
	beyondTheTable := map[string]facts{
		"x86-xeon-2-socket": {"cpu.frequency": "1800", "cpu.totalcompute": "57600", "cpu.vendor": "GenuineIntel"},
		"arm64-gb10":        {"cpu.type": "0x41:0xd85,0x41:0xd87", "cpu.frequency": "", "cpu.totalcompute": ""},
		"arm64-rpi4":        {"cpu.features": "asimd,cpuid,crc32,evtstrm,fp"},
		"ppc64le-power9":    {"cpu.frequency": ""},
		"s390x":             {"cpu.features": "dfp,edat,eimm,esan3,etf3eh,highgprs,ldisp,msa,stfle,zarch"},
	}
	for path, rows := range testenv.Expected(t, "cpuinfo") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := facts{}
			for key, value := range rows {
				want[names[key]] = value
			}
			result := runOn(t, facts{"proc/cpuinfo": testenv.Read(t, path)})
			testenv.CheckResult(t, result, want)
			testenv.CheckResult(t, result, beyondTheTable[filepath.Base(path)])
		})
	}
}

// perCPU adds a sysfs file for CPUs 0 and up, one for each value but "-".
func perCPU(tree facts, file, values string) facts {
	for id, value := range strings.Fields(values) {
		if value != "-" {
			tree[fmt.Sprintf("%s/cpu%d/%s", cpuDir, id, file)] = value + "\n"
		}
	}
	return tree
}

func online(list string) facts { return facts{cpuDir + "/online": list + "\n"} }

func TestCurrentClockIsNoFact(t *testing.T) {
	for _, clock := range []string{"400.000", "3712.518"} {
		cpuinfo := "processor : 0\nmodel name : AMD EPYC\ncpu MHz : " + clock + "\nflags : fpu tsc\nbogomips : 4890.81\n"
		testenv.CheckResult(t, runOn(t, facts{"proc/cpuinfo": cpuinfo}), facts{"cpu.frequency": "2445"})
	}
}

func TestSpeedSources(t *testing.T) {
	tree := online("0")
	tree["sys/firmware/dmi/entries/4-0/raw"] = strings.Repeat("\x00", 0x16) + "\x28\x0a"
	testenv.CheckResult(t, runOn(t, tree), facts{"cpu.frequency": "2600"})
	testenv.CheckResult(t, runOn(t, perCPU(tree, "cpufreq/cpuinfo_max_freq", "3700000")), facts{"cpu.frequency": "3700"})
	testenv.CheckResult(t, runOn(t, perCPU(tree, "acpi_cppc/nominal_freq", "2400")), facts{"cpu.frequency": "2400"})
	testenv.CheckResult(t, runOn(t, perCPU(tree, "cpufreq/base_frequency", "2100000")), facts{"cpu.frequency": "2100"})
}

func TestHybridCPUs(t *testing.T) {
	want := facts{
		"cpu.numcores": "4", "cpu.numcores.performance": "1", "cpu.numcores.efficiency": "3", "cpu.totalcompute": "9000",
		"cpu.frequency": "", "cpu.frequency.performance": "3000", "cpu.frequency.efficiency": "2000",
	}
	intel := perCPU(online("0-3"), "cpufreq/base_frequency", "3000000 2000000 2000000 2000000")
	intel["sys/devices/cpu_atom/cpus"] = "1-3\n"
	testenv.CheckResult(t, runOn(t, intel), want)

	arm := perCPU(online("0-3"), "cpufreq/cpuinfo_max_freq", "2000000 2000000 3000000 2000000")
	testenv.CheckResult(t, runOn(t, perCPU(arm, "cpu_capacity", "718 731 1024 718")), want)
	testenv.CheckResult(t, runOn(t, perCPU(arm, "cpu_capacity", "997 997 1024 997")), facts{"cpu.frequency": "3000", "cpu.numcores.efficiency": ""})
}

func TestOfflineCPUsAndNUMA(t *testing.T) {
	const node = "sys/devices/system/node/"
	tree := perCPU(online("0-2,4,6-7"), "cpufreq/base_frequency", "1000000 1000000 1000000 - 1000000 - 1000000 1000000")
	testenv.CheckResult(t, runOn(t, tree), facts{"numa.node.count": "1", "numa.node0.cores": "0-2,4,6-7"})

	tree[node+"online"], tree[node+"node0/cpulist"], tree[node+"node1/cpulist"], tree[node+"node8/cpulist"] = "0-1,8", "0-3", "4-7", "\n"
	testenv.CheckResult(t, runOn(t, tree), facts{
		"cpu.numcores": "6", "cpu.reservablecores": "6", "cpu.totalcompute": "6000",
		"numa.node.count": "3", "numa.node0.cores": "0-2", "numa.node1.cores": "4,6-7", "numa.node8.cores": "",
	})
}

func TestComputeOverrides(t *testing.T) {
	root := testenv.Tree(t, perCPU(online("0-3"), "cpufreq/base_frequency", "2000000 2000000 2000000 2000000"))
	for _, c := range []struct {
		client                    setting.Client
		reservable, total, usable string
	}{
		{setting.Client{ReservedCores: []int{0}, ReservedCPU: 500}, "3", "8000", "5500"},
		{setting.Client{ReservableCores: []int{0, 1, 9}, ReservedCores: []int{1}}, "1", "8000", "2000"},
		{setting.Client{ReservedCPU: 9000}, "4", "8000", "0"},
		{setting.Client{CPUTotalCompute: 1234, ReservedCPU: 500}, "4", "1234", "1234"},
	} {
		testenv.CheckResult(t, run(t, setting.All{Root: root, Client: c.client}),
			facts{"cpu.reservablecores": c.reservable, "cpu.totalcompute": c.total, "cpu.usablecompute": c.usable})
	}
}

func TestGarbledCPUList(t *testing.T) {
	for _, list := range []string{"", "x", "3-1", "0-4000000000", "1,1", "-1", "0,"} {
		if ids := parseCPUList(list); ids != nil {
			t.Errorf("%q gives %d CPUs", list, len(ids))
		}
	}
}

func TestThisMachineAgreesWithGetconf(t *testing.T) {
	want := facts{"cpu.numcores": testenv.Output(t, "getconf", "_NPROCESSORS_ONLN")}
	t.Setenv("PATH", "")
	testenv.CheckResult(t, run(t, setting.All{Root: "/"}), want)
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckResult(t, runOn(t, nil), facts{"cpu.numcores": ""}, "proc/cpuinfo")
}
