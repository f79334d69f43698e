// Package gpu reports a machine's NVIDIA GPUs.
package gpu

import (
	"context"
	"fmt"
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
		if err != nil {
			return kernelOnly(report, err)
		}
		if len(report.GPUs) == 0 {
			if len(report.Warnings) == 0 {
				return fingerprint.Result{}, nil
			}
			return fingerprint.Result{Warnings: warnings(report), Unknown: []string{"gpu.", "unique.gpu."}}, nil
		}
		return describe(report), nil
	})
}

// kernelOnly returns what the kernel shows while the driver gives no answer.
func kernelOnly(report nvidia.Report, cause error) (fingerprint.Result, error) {
	r := newResult()
	r.addKernel(report)
	if len(r.Facts) == 0 {
		return fingerprint.Result{}, cause
	}
	return fingerprint.Result{Facts: r.Facts}, fmt.Errorf("%w: %w", fingerprint.ErrPartial, cause)
}

func describe(report nvidia.Report) fingerprint.Result {
	r := newResult()
	r.addKernel(report)
	r.set("gpu.source", string(report.Source))
	r.set("gpu.cuda_version", report.CUDAVersion)
	for i, gpu := range report.GPUs {
		r.addCard(cardPrefix(i), gpu)
	}
	usable := slices.DeleteFunc(slices.Clone(report.GPUs), func(gpu nvidia.GPU) bool { return !gpu.Usable })
	r.set("gpu.count", strconv.Itoa(len(usable)))
	r.addModel(usable)
	r.addMIGCounts(usable)
	r.Warnings = warnings(report)
	return r.Result
}

// result is a Result that is being filled in.
type result struct{ fingerprint.Result }

func newResult() *result { return &result{fingerprint.Result{Facts: map[string]string{}}} }

// set is for a fact that every machine with a GPU has, so that "" means "could not tell".
func (r *result) set(key, value string) {
	if value == "" {
		r.Unknown = append(r.Unknown, key)
	} else {
		r.Facts[key] = value
	}
}

func cardPrefix(index int) string { return "gpu." + strconv.Itoa(index) + "." }

func (r *result) addKernel(report nvidia.Report) {
	detected := ""
	if report.OnBus != nil {
		detected = strconv.Itoa(*report.OnBus)
	}
	r.set("gpu.detected", detected)
	r.set("gpu.driver_version", report.DriverVersion)
	for i, gpu := range report.GPUs {
		r.set(cardPrefix(i)+"pci", gpu.PCI)
		if gpu.NUMANode != "" {
			r.set(cardPrefix(i)+"numa_node", gpu.NUMANode)
		}
	}
}

func (r *result) addCard(prefix string, gpu nvidia.GPU) {
	memory, mig := "", ""
	if gpu.MemoryMiB > 0 {
		memory = strconv.FormatUint(gpu.MemoryMiB, 10)
	}
	if gpu.MIGEnabled != nil {
		mig = strconv.FormatBool(*gpu.MIGEnabled)
	}
	r.set(prefix+"usable", strconv.FormatBool(gpu.Usable))
	r.set(prefix+"model", gpu.Model)
	r.set(prefix+"compute_capability", gpu.ComputeCapability)
	r.set(prefix+"memory_mib", memory)
	r.set(prefix+"mig_enabled", mig)
	r.set("unique."+prefix+"uuid", gpu.UUID)
}

func (r *result) addModel(usable []nvidia.GPU) {
	models := map[string]bool{}
	for _, gpu := range usable {
		models[gpu.Model] = true
	}
	unnamed := models[""]
	delete(models, "")
	switch {
	case len(models) > 1:
		r.set("gpu.model", "mixed")
	case unnamed:
		r.Unknown = append(r.Unknown, "gpu.model")
	case len(models) == 1:
		r.set("gpu.model", usable[0].Model)
	}
}

// addMIGCounts gives no count if a GPU's devices could not all be listed, since it might be too low.
func (r *result) addMIGCounts(usable []nvidia.GPU) {
	profiles, unlisted, modeUnknown := map[string]int{}, false, false
	for _, gpu := range usable {
		unlisted, modeUnknown = unlisted || gpu.MIGUnlisted, modeUnknown || gpu.MIGEnabled == nil
		for _, profile := range gpu.MIGProfiles {
			profiles[profile]++
		}
	}
	if unlisted || modeUnknown || profiles[nvidia.UnknownProfile] > 0 {
		r.Unknown = append(r.Unknown, "gpu.mig.")
	}
	if unlisted {
		return
	}
	for profile, n := range profiles {
		r.set("gpu.mig."+profile+".count", strconv.Itoa(n))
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
