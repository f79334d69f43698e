package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nvidia"
)

const (
	keyHealthy = "gpu.healthy"
	// maxNamed keeps a reason or a warning short when one fault sets off many.
	maxNamed = 3
)

// addHealth adds each GPU's verdict and the machine's. Unless the driver has answered, it
// adds only the failures in the kernel log, which hold whatever the driver would say.
func (r *result) addHealth(gpus []nvidia.GPU, logged []entry, answered bool) {
	anyWorse, anyUnknown := r.addStrayFaults(gpus, logged), !answered || len(gpus) == 0
	for i, gpu := range gpus {
		health, reason := gpu.Health, gpu.Reason
		if inLog := names(logged, func(e entry) bool { return e.concerns(gpu) }, event.String); inLog != "" {
			inLog = "the kernel log has " + inLog + `; after a repair, reboot or run "whorl clear"`
			if answered && health == nvidia.Failed {
				inLog += "; " + reason
			}
			health, reason = nvidia.Failed, inLog
		} else if !answered {
			continue
		}
		r.set(cardPrefix(i)+"health", string(health))
		if health != nvidia.Healthy {
			r.set(cardPrefix(i)+"reason", reason)
		}
		if !gpu.SetAside {
			anyWorse = anyWorse || health == nvidia.Degraded || health == nvidia.Failed
			anyUnknown = anyUnknown || health == nvidia.HealthUnknown
		}
	}
	switch {
	case anyWorse:
		r.set(keyHealthy, "false")
	case anyUnknown:
		r.Unknown = append(r.Unknown, keyHealthy)
	default:
		r.set(keyHealthy, "true")
	}
}

// addStrayFaults warns of the faults that concern none of the GPUs, and reports whether
// one is that of a GPU which has vanished since.
func (r *result) addStrayFaults(gpus []nvidia.GPU, logged []entry) (vanished bool) {
	stray := func(e entry) bool { return !e.Switch && !slices.ContainsFunc(gpus, e.concerns) }
	if text := names(logged, stray, func(e event) string { return fmt.Sprintf("%s at %s", e, e.Device) }); text != "" {
		r.Warnings = append(r.Warnings, "the kernel log has "+text+`, where whorl finds no GPU; after a repair, reboot or run "whorl clear"`)
	}
	return slices.ContainsFunc(logged, func(e entry) bool { return stray(e) && e.OfGPU })
}

// names lists the first few of the wanted entries.
func names(logged []entry, wanted func(entry) bool, name func(event) string) string {
	var named []string
	for _, e := range logged {
		if !wanted(e) {
			continue
		}
		if len(named) == maxNamed {
			return strings.Join(named, ", ") + " and more"
		}
		named = append(named, name(e.event))
	}
	return strings.Join(named, ", ")
}
