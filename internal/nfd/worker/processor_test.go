package worker

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/cpuid/v2"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestThisProcessorAgreesWithTheKernel(t *testing.T) {
	words, p := strings.Fields(testenv.Read(t, "/proc/cpuinfo")), thisProcessor()
	names := map[string]map[string]string{
		"amd64": {"aes": "AESNI", "avx2": "AVX2", "avx512f": "AVX512F", "lm": "X86_64_V1"},
		"arm64": {"asimd": "ASIMD", "sve2": "SVE2", "bf16": "BF16"},
	}
	for kernels, nfds := range names[runtime.GOARCH] {
		if slices.Contains(words, kernels) != slices.Contains(p.flags, nfds) {
			t.Errorf("%s differs from the kernel's %s in %q", nfds, kernels, p.flags)
		}
	}
}

func TestARM64(t *testing.T) {
	c := defaults()
	c.cache.processor = describeARM64(&cpuid.CPUInfo{VendorID: cpuid.NVIDIA}, [][2]uintptr{{6, 4096}, {16, 1<<1 | 1<<31}, {26, 1<<1 | 1<<14}})
	if want := []string{"ASIMD", "PACG", "SVE2", "BF16"}; !slices.Equal(c.cache.processor.flags, want) {
		t.Errorf("flags = %q", c.cache.processor.flags)
	}
	checkLabels(t, read(t, testenv.NFDMachine(t, "gpu-server"), c), map[string]string{
		"cpu-cpuid.SVE2": "true", "cpu-model.vendor_id": "NVIDIA", "cpu-model.hypervisor": "none", "cpu-security.sev.enabled": "",
	})
}

func TestResourceDirectorAndSpeedSelect(t *testing.T) {
	leaves := map[[2]uint32]registers{
		{0, 0}: {eax: 0x16}, {7, 0}: {ebx: 1<<12 | 1<<15}, {0xf, 0}: {edx: 2}, {0xf, 1}: {edx: 3}, {0x10, 0}: {ebx: 0b1010}, {0x16, 0}: {eax: 2000},
	}
	instruction := func(leaf, subleaf uint32) registers { return leaves[[2]uint32{leaf, subleaf}] }
	c := defaults()
	c.cache.processor = describeX86(&cpuid.CPUInfo{AVX10Level: 1}, instruction)
	m := read(t, testenv.Tree(t, map[string]string{
		"sys/fs/resctrl/info/L3/num_closids": "16\n", "sys/bus/cpu/devices/cpu0/cpufreq/base_frequency": "2300000\n",
	}), c)
	checkLabels(t, m, map[string]string{"cpu-power.sst_bf.enabled": "true", "cpu-cpuid.AVX10_VERSION": "1"})
	want := map[string]string{"RDTMON": "true", "RDTCMT": "true", "RDTL3CA": "true", "RDTMBA": "true", "RDTL3CA_NUM_CLOSID": "15"}
	if got := m.Features.Attributes["cpu.rdt"].Elements; !maps.Equal(got, want) {
		t.Errorf("cpu.rdt = %q", got)
	}
	leaves[[2]uint32{}] = registers{eax: 0xd}
	if p := describeX86(&cpuid.CPUInfo{}, instruction); len(p.rdt) > 0 || p.nominalMHz > 0 {
		t.Errorf("leaves past the last were read: %+v", p)
	}
}
