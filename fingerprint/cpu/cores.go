package cpu

import (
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
	nominalByMax := map[int]int{}
	cores := make([]core, len(online))
	for i, id := range online {
		mhz := sysfsMHz(machine.CPUNumbered(tree, id), nominalByMax)
		if mhz <= 0 {
			mhz = estimate
		}
		cores[i] = core{id: id, mhz: mhz, efficiency: listed(efficiency, id)}
	}
	return cores
}

// sysfsMHz returns a CPU's base speed, else its maximum, else 0. Reading
// nominal_freq can be a slow call to firmware, so CPUs with the same maximum
// share one reading.
func sysfsMHz(cpu machine.CPU, nominalByMax map[int]int) int {
	if base := cpu.BaseMHz(); base > 0 {
		return base
	}
	maximum := cpu.MaxMHz()
	nominal, known := nominalByMax[maximum]
	if !known {
		nominal = collect.Number(cpu.Value("acpi_cppc/nominal_freq"))
		nominalByMax[maximum] = nominal
	}
	if nominal > 0 {
		return nominal
	}
	return maximum
}

// efficiencyCores returns the small cores of a hybrid CPU, sorted.
func efficiencyCores(tree *files.Tree, online []int) []int {
	if atoms := parseCPUList(tree.Value("sys/devices/cpu_atom/cpus")); len(atoms) > 0 {
		return atoms
	}
	capacities := make([]int, len(online))
	for i, id := range online {
		if capacities[i] = collect.Number(machine.CPUNumbered(tree, id).Value("cpu_capacity")); capacities[i] <= 0 {
			return nil
		}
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
