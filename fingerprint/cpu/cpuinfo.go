package cpu

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
)

// cpuInfo is /proc/cpuinfo of any architecture. The parser in prometheus/procfs
// is chosen at compile time, so it could not read another machine's tree.
type cpuInfo struct {
	ids      []int             // sorted
	fields   map[string]string // the first value of each key
	armCores []string          // each distinct "implementer:part"
}

// readCPUInfo stops after the first CPU on x86, where the others add only their ids. The whole file
// of a large machine is over half a megabyte.
func readCPUInfo(tree *files.Tree, needsIDs bool) cpuInfo {
	const name, longestCPU = "proc/cpuinfo", 4096
	if !needsIDs {
		if first, _, whole := strings.Cut(tree.Start(name, longestCPU), "\n\n"); whole && strings.Contains(first, "\ncpuid level") {
			return parseCPUInfo(first)
		}
	}
	return parseCPUInfo(tree.Value(name))
}

func parseCPUInfo(text string) cpuInfo {
	info := cpuInfo{fields: map[string]string{}}
	var implementer string
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if rest, found := strings.CutPrefix(key, "processor"); found {
			// s390x writes "processor 3: ...", and the others "processor : 3".
			if id, err := strconv.Atoi(cmp.Or(strings.TrimSpace(rest), value)); err == nil {
				info.ids = append(info.ids, id)
			}
			continue
		}
		switch key {
		case "CPU implementer":
			implementer = value
		case "CPU part":
			info.armCores = append(info.armCores, implementer+":"+value)
		}
		if _, seen := info.fields[key]; !seen {
			info.fields[key] = value
		}
	}
	info.ids = collect.SortedSet(info.ids)
	info.armCores = collect.SortedSet(info.armCores)
	return info
}

// coreType names the core on architectures that have no brand string.
func (c cpuInfo) coreType() string {
	return cmp.Or(c.fields["cpu"], c.fields["uarch"], strings.Join(c.armCores, ","))
}

func (c cpuInfo) features() []string {
	riscv := strings.ReplaceAll(c.fields["isa"], "_", " ")
	return collect.SortedSet(strings.Fields(cmp.Or(c.fields["flags"], c.fields["Features"], c.fields["features"], riscv)))
}

// ratedMHz returns a speed that holds still, or 0. That rules out "cpu MHz"
// and POWER's "clock", which follow the load.
func (c cpuInfo) ratedMHz() int {
	if _, rating, found := strings.Cut(c.fields["model name"], "@"); found {
		if ghz := decimal(strings.TrimSuffix(strings.TrimSpace(rating), "GHz")); ghz > 0 {
			return int(math.Round(ghz * 1000))
		}
	}
	// On x86, BogoMIPS is twice the rate of the time-stamp counter.
	if slices.Contains(strings.Fields(c.fields["flags"]), "tsc") {
		return int(math.Round(decimal(c.fields["bogomips"]) / 2))
	}
	return collect.Number(c.fields["cpu MHz static"])
}

// decimal returns the positive number that text holds, or 0.
func decimal(text string) float64 {
	if value, err := strconv.ParseFloat(text, 64); err == nil && value > 0 && value < 1e6 {
		return value
	}
	return 0
}
