package gfd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// addResources describes what the device plugin offers: nvidia.com/gpu, and nvidia.com/mig-PROFILE.
func (l *labels) addResources(gpus []gpu, strategy string) {
	counts := map[string]uint64{}
	for _, g := range gpus {
		counts[g.Model.Value]++
	}
	// One GPU stands for all. GFD too prefers one with MIG off, but then takes any.
	slices.SortStableFunc(gpus, func(a, b gpu) int {
		if a.hasMIGOn() != b.hasMIGOn() {
			if a.hasMIGOn() {
				return 1
			}
			return -1
		}
		return cmp.Or(cmp.Compare(counts[b.Model.Value], counts[a.Model.Value]), cmp.Compare(a.Model.Value, b.Model.Value))
	})
	first := gpus[0]
	l.addArchitecture(first)
	if strategy == strategySingle && slices.ContainsFunc(gpus, gpu.hasMIGOn) {
		l.addSingleMIG(gpus)
		return
	}
	replicas := uint64(1)
	if first.hasMIGOn() {
		replicas = 0
	}
	l.addResource("gpu", clean(first.Model.Value), counts[first.Model.Value], replicas)
	if memory := first.MemoryMiB; !l.failFor(first, memory.Failure) && memory.Value > 0 {
		l.setNumber("gpu.memory", memory.Value)
	}
	if strategy == strategyMixed {
		l.addMixedMIG(gpus)
	}
}

func (l *labels) addResource(resource, product string, count, replicas uint64) {
	l.set(resource+".product", product)
	l.setNumber(resource+".count", count)
	l.setNumber(resource+".replicas", replicas)
	l.set(resource+".sharing-strategy", "none")
}

func (l *labels) addArchitecture(g gpu) {
	const majorLabel, minorLabel, familyLabel = "gpu.compute.major", "gpu.compute.minor", "gpu.family"
	if l.failFor(g, g.ComputeCapability.Failure) {
		return
	}
	majorText, minorText, _ := strings.Cut(g.ComputeCapability.Value, ".")
	major, _ := strconv.Atoi(majorText)
	minor, _ := strconv.Atoi(minorText)
	if major == 0 {
		l.setUnknown(fmt.Sprintf("the driver has no compute capability for GPU %s; make NVML available, or upgrade the driver", g.pci), majorLabel, minorLabel, familyLabel)
		return
	}
	l.set(majorLabel, majorText)
	l.set(minorLabel, minorText)
	l.set(familyLabel, family(major, minor))
}

func family(major, minor int) string {
	switch {
	case major == 7 && minor >= 5:
		return "turing"
	case major == 8 && minor >= 9:
		return "ada-lovelace"
	}
	return cmp.Or(map[int]string{
		1: "tesla", 2: "fermi", 3: "kepler", 5: "maxwell", 6: "pascal", 7: "volta", 8: "ampere", 9: "hopper",
		10: "blackwell", 12: "blackwell", 13: "rubin",
	}[major], "undefined")
}
