package machine

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
)

// CPUDir has the CPUs, and what concerns all of them.
const CPUDir = "sys/devices/system/cpu"

// A CPU is a logical one.
type CPU struct{ Device }

// CPUs lists them, offline ones too.
func CPUs(tree *files.Tree) (cpus []CPU, found bool) { return list[CPU](tree, "sys/bus/cpu/devices") }

// CPUNumbered returns one CPU, which need not exist.
func CPUNumbered(tree *files.Tree, id int) CPU {
	return CPU{Device{"cpu" + strconv.Itoa(id), tree, CPUDir}}
}

// CPUNumbers reads the same file of many CPUs, with 0 for one that holds no number.
func CPUNumbers(tree *files.Tree, ids []int, file string) []int {
	names, numbers := make([]string, len(ids)), make([]int, len(ids))
	for i, id := range ids {
		names[i] = "cpu" + strconv.Itoa(id) + "/" + file
	}
	for i, value := range tree.Values(CPUDir, names) {
		numbers[i] = max(collect.Number(value), 0)
	}
	return numbers
}

// BaseMHz is the speed that the CPU keeps under any load, or 0.
func (c CPU) BaseMHz() int { return collect.Number(c.Value("cpufreq/base_frequency")) / 1000 }

// Topology returns the CPU's socket, and whether it shares its core. An offline CPU has none.
func (c CPU) Topology() (socket string, sharesCore, found bool) {
	siblings, found := c.Find("topology/thread_siblings_list")
	if found {
		socket, found = c.Find("topology/physical_package_id")
	}
	return socket, strings.ContainsAny(siblings, ",-"), found
}
