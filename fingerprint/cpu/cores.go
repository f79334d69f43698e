package cpu

import (
	"cmp"
	"slices"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
)

const cpuDir = machine.CPUDir

// core is one logical CPU that is online.
type core struct {
	id         int
	mhz        int // 0 is unknown
	efficiency bool
}

func readCores(tree *files.Tree, online []int, info cpuInfo) []core {
	estimate := info.ratedMHz()
	efficiency := efficiencyCores(tree, online)
	cores := make([]core, len(online))
	for i, mhz := range readSpeeds(tree, online) {
		cores[i] = core{id: online[i], mhz: cmp.Or(mhz, estimate), efficiency: listed(efficiency, online[i])}
	}
	return cores
}

// readSpeeds returns each CPU's base speed in MHz, else its nominal one, else its maximum, else 0.
func readSpeeds(tree *files.Tree, online []int) []int {
	const baseFile, maxFile = "cpufreq/base_frequency", "cpufreq/cpuinfo_max_freq"
	speeds, first := make([]int, len(online)), machine.CPUNumbered(tree, online[0]).Name
	// The cpufreq driver, which all CPUs share, may give no base speed.
	if tree.Exists(cpuDir, first, baseFile) || !tree.Exists(cpuDir, first, maxFile) {
		for i, khz := range machine.CPUNumbers(tree, online, baseFile) {
			speeds[i] = khz / 1000
		}
		if !slices.Contains(speeds, 0) {
			return speeds
		}
	}
	nominalByMax := map[int]int{} // reading nominal_freq can be a slow call to firmware
	for i, khz := range machine.CPUNumbers(tree, online, maxFile) {
		if speeds[i] > 0 {
			continue
		}
		maximum := khz / 1000
		if _, known := nominalByMax[maximum]; !known {
			nominalByMax[maximum] = max(collect.Number(machine.CPUNumbered(tree, online[i]).Value("acpi_cppc/nominal_freq")), 0)
		}
		speeds[i] = cmp.Or(nominalByMax[maximum], maximum)
	}
	return speeds
}

// efficiencyCores returns the small cores of a hybrid CPU, sorted.
func efficiencyCores(tree *files.Tree, online []int) []int {
	if atoms := parseCPUList(tree.Value("sys/devices/cpu_atom/cpus")); len(atoms) > 0 {
		return atoms
	}
	if !tree.Exists(cpuDir, machine.CPUNumbered(tree, online[0]).Name, "cpu_capacity") {
		return nil
	}
	capacities := machine.CPUNumbers(tree, online, "cpu_capacity")
	if slices.Contains(capacities, 0) {
		return nil
	}
	// Cores of one design differ by a few percent when some are binned faster.
	least, most := slices.Min(capacities), slices.Max(capacities)
	if least*100 > most*85 {
		return nil
	}
	var small []int
	for i, id := range online {
		if capacities[i] < (least+most)/2 {
			small = append(small, id)
		}
	}
	return small
}
