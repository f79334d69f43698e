package cpu

import (
	"encoding/binary"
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

func TestTheRootCgroupLimitsReservableCores(t *testing.T) {
	for _, file := range []string{"cpuset.cpus.effective", "cpuset/cpuset.effective_cpus", "cpuset/cpuset.cpus"} {
		tree := online("0-55")
		tree["proc/cpuinfo"] = "processor : 0\nmodel name : Xeon @ 2.00GHz\n"
		tree["sys/fs/cgroup/"+file] = "3,9,60\n"
		testenv.CheckResult(t, runOn(t, tree), facts{
			"cpu.numcores": "56", "cpu.totalcompute": "112000", "cpu.reservablecores": "2", "cpu.usablecompute": "4000",
		})
		client := setting.Client{ReservableCores: []int{0, 1, 2, 3}}
		testenv.CheckResult(t, run(t, setting.All{Root: testenv.Tree(t, tree), Client: client}), facts{"cpu.reservablecores": "1"})

		tree["sys/fs/cgroup/"+file] = "\n"
		testenv.CheckResult(t, runOn(t, tree), facts{"cpu.reservablecores": "56"})

		tree["sys/fs/cgroup/"+file] = "3;9\n"
		result := runOn(t, tree)
		testenv.CheckResult(t, result, facts{"cpu.numcores": "56", "cpu.reservablecores": "", "cpu.usablecompute": ""}, file)
		testenv.CheckUnknown(t, result, "cpu.reservablecores", "cpu.usablecompute")
	}
}

func TestSMBIOSSpeed(t *testing.T) {
	for name, c := range map[string]struct {
		mhz, clock, cache   uint16
		maker, vendor, want string
		disabled            bool
	}{
		"QEMU":                    {mhz: 2000, maker: "QEMU"},
		"QEMU by its vendor":      {mhz: 2000, vendor: "QEMU"},
		"QEMU with no names":      {mhz: 2000},
		"QEMU under another name": {mhz: 2000, cache: 0xffff, maker: "Cloud", vendor: "Cloud"},
		"VirtualBox":              {mhz: 3000, vendor: "innotek GmbH"},
		"QEMU with a speed set":   {mhz: 2800, maker: "QEMU", want: "2800"},
		"metal at 2000 MHz":       {mhz: 2000, clock: 100, cache: 7, maker: "Ampere(R)", vendor: "Supermicro", want: "2000"},
		"cpu_disable_dmidecode":   {mhz: 2800, maker: "Ampere(R)", disabled: true},
	} {
		t.Run(name, func(t *testing.T) {
			record := make([]byte, 0x2a)
			record[0], record[recordLength] = 4, byte(len(record))
			for offset, value := range map[int]uint16{maxSpeed: c.mhz, currentSpeed: c.mhz, externalClock: c.clock, l1CacheHandle: c.cache} {
				binary.LittleEndian.PutUint16(record[offset:], value)
			}
			tree := online("0")
			tree["sys/firmware/dmi/entries/4-0/raw"] = string(record) + c.maker + "\x00\x00"
			tree["sys/class/dmi/id/sys_vendor"] = c.vendor + "\n"
			result := run(t, setting.All{Root: testenv.Tree(t, tree), Client: setting.Client{CPUDisableDMIDecode: c.disabled}})
			testenv.CheckResult(t, result, facts{"cpu.frequency": c.want, "cpu.totalcompute": c.want})
			if c.want == "" {
				testenv.CheckUnknown(t, result, "cpu.frequency", "cpu.totalcompute", "cpu.usablecompute")
			} else {
				testenv.CheckUnknown(t, result)
			}
		})
	}
}

func TestListsThatEndInNULOrAreGarbled(t *testing.T) {
	const node = "sys/devices/system/node/"
	tree := facts{
		"proc/cpuinfo":     "processor : 0\nmodel name : Xeon @ 2.00GHz\n",
		cpuDir + "/online": "0-3\n\x00", node + "online": "0-1\n\x00", node + "node0/cpulist": "0-1\n\x00", node + "node1/cpulist": "2-3\n",
	}
	testenv.CheckResult(t, runOn(t, tree), facts{"cpu.numcores": "4", "numa.node.count": "2", "numa.node0.cores": "0-1", "numa.node1.cores": "2-3"})

	tree[node+"node1/cpulist"] = "two\n"
	result := runOn(t, tree)
	testenv.CheckResult(t, result, facts{"numa.node0.cores": "0-1", "numa.node1.cores": ""}, "node1/cpulist")
	testenv.CheckUnknown(t, result, "numa.node1.cores")

	tree[node+"online"] = "both\n"
	result = runOn(t, tree)
	testenv.CheckResult(t, result, facts{"cpu.numcores": "4", "numa.node.count": ""}, "node/online")
	testenv.CheckUnknown(t, result, "numa.")
}
