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
	speeds := speeds{nominalByMax: map[int]int{}}
	cores := make([]core, len(online))
	for i, id := range online {
		mhz := speeds.mhz(machine.CPUNumbered(tree, id))
		if mhz <= 0 {
			mhz = estimate
		}
		cores[i] = core{id: id, mhz: mhz, efficiency: listed(efficiency, id)}
	}
	return cores
}

// speeds reads the CPUs' speeds from sysfs, and skips what one CPU has shown of the others.
type speeds struct {
	noBase       bool        // the cpufreq driver, which all CPUs share, gives none
	nominalByMax map[int]int // reading nominal_freq can be a slow call to firmware
}

// mhz returns a CPU's base speed, else its nominal one, else its maximum, else 0.
func (s *speeds) mhz(cpu machine.CPU) int {
	if !s.noBase {
		if base := cpu.BaseMHz(); base > 0 {
			return base
		}
	}
	maximum := cpu.MaxMHz()
	nominal, known := s.nominalByMax[maximum]
	if !known {
		_, hasBase := cpu.Find("cpufreq/base_frequency")
		s.noBase = maximum > 0 && !hasBase
		nominal = collect.Number(cpu.Value("acpi_cppc/nominal_freq"))
		s.nominalByMax[maximum] = nominal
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
