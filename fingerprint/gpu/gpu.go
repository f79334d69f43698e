// Package gpu reports a machine's NVIDIA GPUs.
package gpu

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// Plugin declares the source. It shares the driver's answers with the source imex.
func Plugin(driver func(root string) *nvidia.Query) fingerprint.Plugin {
	return fingerprint.Plugin{Name: "gpu", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		q := driver(s.Root())
		return fingerprint.WithHints(newFingerprinter(q), q.Hints()), nil
	}}
}

func newFingerprinter(q *nvidia.Query) fingerprint.Fingerprinter {
	return fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
		report, err := q.Run(ctx)
		if err != nil || len(report.GPUs) == 0 {
			return fingerprint.Result{}, err
		}
		return fingerprint.Result{Facts: facts(report), Warnings: warnings(report)}, nil
	})
}

func facts(report nvidia.Report) map[string]string {
	facts := map[string]string{
		"gpu.source":         string(report.Source),
		"gpu.driver_version": report.DriverVersion,
		"gpu.cuda_version":   report.CUDAVersion,
	}
	if report.OnBus != nil {
		facts["gpu.detected"] = strconv.Itoa(*report.OnBus)
	}
	for i, gpu := range report.GPUs {
		addCard(facts, "gpu."+strconv.Itoa(i)+".", gpu)
	}
	addTotals(facts, report.GPUs)
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

func addCard(facts map[string]string, prefix string, gpu nvidia.GPU) {
	facts[prefix+"usable"] = strconv.FormatBool(gpu.Usable)
	facts[prefix+"model"] = gpu.Model
	facts[prefix+"pci"] = gpu.PCI
	facts[prefix+"numa_node"] = gpu.NUMANode
	facts[prefix+"compute_capability"] = gpu.ComputeCapability
	facts["unique."+prefix+"uuid"] = gpu.UUID
	if gpu.MemoryMiB > 0 {
		facts[prefix+"memory_mib"] = strconv.FormatUint(gpu.MemoryMiB, 10)
	}
	if gpu.MIGEnabled != nil {
		facts[prefix+"mig_enabled"] = strconv.FormatBool(*gpu.MIGEnabled)
	}
}

// addTotals sums up the GPUs that a job could get.
func addTotals(facts map[string]string, gpus []nvidia.GPU) {
	count, model, profiles := 0, "", map[string]int{}
	for _, gpu := range gpus {
		if !gpu.Usable {
			continue
		}
		count++
		if model == "" {
			model = gpu.Model
		} else if gpu.Model != "" && gpu.Model != model {
			model = "mixed"
		}
		for _, profile := range gpu.MIGProfiles {
			profiles[profile]++
		}
	}
	facts["gpu.count"], facts["gpu.model"] = strconv.Itoa(count), model
	for profile, n := range profiles {
		facts["gpu.mig."+profile+".count"] = strconv.Itoa(n)
	}
}

func warnings(report nvidia.Report) []string {
	warnings := slices.Clone(report.Warnings)
	for i, gpu := range report.GPUs {
		if gpu.Problem == "" {
			continue
		}
		name := "GPU " + strconv.Itoa(i)
		if gpu.PCI != "" {
			name += " at " + gpu.PCI
		}
		warnings = append(warnings, fmt.Sprintf("%s is not usable: %s", name, gpu.Problem))
	}
	return warnings
}
