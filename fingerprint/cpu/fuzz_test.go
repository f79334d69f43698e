package cpu

import (
	"slices"
	"testing"

	"github.com/whorl-agent/whorl/internal/collect"
)

func FuzzCPUInfo(f *testing.F) {
	f.Add("processor : 1\nmodel name : X @ 2.50GHz\nflags : tsc fpu\nbogomips : NaN\n\nprocessor : 0\n")
	f.Add("processor 3: version = FF\ncpu MHz static : 5200\n")
	f.Add("CPU implementer : 0x41\nCPU part : 0xd0c\nisa : rv64_zicsr")
	f.Fuzz(func(t *testing.T, text string) {
		info := parseCPUInfo(text)
		if !slices.IsSorted(info.ids) || info.ratedMHz() < 0 {
			t.Fatalf("CPUs %v at %d MHz", info.ids, info.ratedMHz())
		}
		// Each CPU repeats the lines of the last, which must add nothing.
		twice := parseCPUInfo(text + "\n" + text)
		if !slices.Equal(twice.ids, info.ids) || !slices.Equal(twice.features(), info.features()) || twice.ratedMHz() != info.ratedMHz() {
			t.Fatalf("once: %v; twice: %v", info, twice)
		}
	})
}

func FuzzCPUList(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", "0,1,2", "3-1", "1,1", "65535", "0-4294967295"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		ids := parseCPUList(list)
		if len(ids) > maxCPUs || !slices.Equal(ids, collect.SortedSet(slices.Clone(ids))) {
			t.Fatalf("%q is not read as a bounded, sorted set", list)
		}
		if written := formatCPUList(ids); !slices.Equal(parseCPUList(written), ids) || len(written) > len(list) {
			t.Fatalf("%q is written as %q", list, written)
		}
	})
}
