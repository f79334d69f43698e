package gpu

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// describe turns the driver's answer and the faults in the kernel log into facts.
func describe(a answer, logged []entry) (fingerprint.Result, error) {
	r := newResult()
	switch {
	case a.err != nil:
		r.addKernel(a.report)
		r.addHealth(a.report.GPUs, logged, false)
		if len(r.Facts) == 0 {
			return fingerprint.Result{}, a.err
		}
		return r.Result, fmt.Errorf("%w: %w", fingerprint.ErrPartial, a.err)
	case len(a.report.GPUs) > 0:
		r.addReport(a.report)
	case len(a.report.Warnings) > 0:
		r.Warnings, r.Unknown = warnings(a.report), []string{"gpu.", "unique.gpu."}
	case len(logged) == 0:
		return fingerprint.Result{}, nil
	}
	r.addHealth(a.report.GPUs, logged, true)
	return r.Result, nil
}

func (r *result) addReport(report nvidia.Report) {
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
