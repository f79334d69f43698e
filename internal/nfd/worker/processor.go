package worker

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// A processor is what the CPU says of itself, whatever the root.
type processor struct {
	x86        bool
	flags      []string
	attributes map[string]string // of cpu.cpuid; nil but on x86
	model      map[string]string
	rdt        map[string]string
	security   map[string]string
	nominalMHz int
}

func describeModel(cpu *cpuid.CPUInfo) map[string]string {
	hypervisor := strings.ToLower(cpu.HypervisorVendorID.String())
	switch {
	case !cpu.Has(cpuid.HYPERVISOR):
		hypervisor = "none"
	case cpu.HypervisorVendorID == cpuid.VendorUnknown:
		hypervisor = cmp.Or(regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(cpu.HypervisorVendorString, "_"), "unknown")
	}
	return map[string]string{
		"vendor_id":  cpu.VendorID.String(),
		"family":     strconv.Itoa(cpu.Family),
		"id":         strconv.Itoa(cpu.Model),
		"hypervisor": hypervisor,
	}
}

// registers are the answer of the CPUID instruction.
type registers struct{ eax, ebx, edx uint32 }

// describeX86 takes the instruction too, for the leaves that the library does not read.
func describeX86(cpu *cpuid.CPUInfo, instruction func(leaf, subleaf uint32) registers) *processor {
	p := &processor{x86: true, flags: cpu.FeatureSet(), model: describeModel(cpu),
		attributes: map[string]string{}, rdt: map[string]string{}, security: map[string]string{}}
	for level := range cpu.X64Level() {
		p.flags = append(p.flags, "X86_64_V"+strconv.Itoa(level+1))
	}
	if cpu.AVX10Level > 0 {
		p.attributes["AVX10_VERSION"] = strconv.Itoa(int(cpu.AVX10Level))
	}
	var enclaveBytes uint64
	for _, section := range cpu.SGX.EPCSections {
		enclaveBytes += section.EPCSize
	}
	if cpu.SGX.Available && enclaveBytes > 0 {
		p.security["sgx.enabled"], p.security["sgx.epc"] = "true", strconv.FormatUint(enclaveBytes, 10)
	}
	setIf(p.security, "tdx.protected", cpu.Has(cpuid.TDX_GUEST))

	// Asked for a leaf that it lacks, an Intel CPU answers with another.
	last := instruction(0, 0).eax
	ask := func(leaf, subleaf uint32) registers {
		if leaf > last {
			return registers{}
		}
		return instruction(leaf, subleaf)
	}
	const featureLeaf, monitoringLeaf, allocationLeaf, frequencyLeaf = 0x7, 0xf, 0x10, 0x16
	p.nominalMHz = int(ask(frequencyLeaf, 0).eax & 0xffff)
	has := func(register uint32, bit int) bool { return register>>bit&1 == 1 }
	features := ask(featureLeaf, 0).ebx
	if has(features, 12) && has(ask(monitoringLeaf, 0).edx, 1) {
		events := ask(monitoringLeaf, 1).edx
		p.rdt["RDTMON"] = "true"
		setIf(p.rdt, "RDTCMT", has(events, 0))
		setIf(p.rdt, "RDTMBM", has(events, 1) && has(events, 2))
	}
	if has(features, 15) {
		resources := ask(allocationLeaf, 0).ebx
		setIf(p.rdt, "RDTL3CA", has(resources, 1))
		setIf(p.rdt, "RDTL2CA", has(resources, 2))
		setIf(p.rdt, "RDTMBA", has(resources, 3))
	}
	return p
}

// The bits of arm64's AT_HWCAP and AT_HWCAP2 from the lowest, as far as NFD names them.
const (
	hwcapNames = `FP ASIMD EVTSTRM AES PMULL SHA1 SHA2 CRC32 ATOMICS FPHP ASIMDHP CPUID ASIMDRDM JSCVT FCMA LRCPC
		DCPOP SHA3 SM3 SM4 ASIMDDP SHA512 SVE ASIMDFHM DIT USCAT ILRCPC FLAGM SSBS SB PACA PACG`
	hwcap2Names = `DCPODP SVE2 SVEAES SVEPMULL SVEBITPERM SVESHA3 SVESM4 FLAGM2 FRINT SVEI8MM SVEF32MM SVEF64MM SVEBF16 I8MM BF16 DGH
		RNG BTI MTE ECV AFP RPRES MTE3 SME SMEI16I64 SMEF64F64 SMEI8I32 SMEF16F32 SMEB16F32 SMEF32F32 SMEFA64 WFXT EBF16 SVEEBF16`
)

// describeARM64 takes the process's auxiliary vector.
func describeARM64(cpu *cpuid.CPUInfo, auxv [][2]uintptr) *processor {
	const atHWCAP, atHWCAP2 = 16, 26
	names := map[uintptr]string{atHWCAP: hwcapNames, atHWCAP2: hwcap2Names}
	p := &processor{model: describeModel(cpu)}
	for _, entry := range auxv {
		for bit, name := range strings.Fields(names[entry[0]]) {
			if entry[1]>>bit&1 == 1 {
				p.flags = append(p.flags, name)
			}
		}
	}
	return p
}
