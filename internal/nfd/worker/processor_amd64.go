package worker

import "github.com/klauspost/cpuid/v2"

func thisProcessor() *processor {
	return describeX86(&cpuid.CPU, func(leaf, subleaf uint32) (r registers) {
		r.eax, r.ebx, r.edx = runCPUID(leaf, subleaf)
		return r
	})
}

func runCPUID(leaf, subleaf uint32) (eax, ebx, edx uint32)
