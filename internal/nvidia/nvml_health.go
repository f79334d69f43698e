//go:build cgo

package nvidia

import "github.com/NVIDIA/go-nvml/pkg/nvml"

func (r *deviceReader) readHealth() {
	r.readMemoryFaults()
	r.readRepairs()
	r.readSlowdown()
}

// okForHealth records a call that the GPU's health rests on, and reports whether it succeeded.
func (r *deviceReader) okForHealth(what string, ret nvml.Return) bool {
	return ret == nvml.SUCCESS || !tooNew(ret) && r.evidence(what, nvmlStatus(ret), r.lib.describe(ret))
}

func (r *deviceReader) readMemoryFaults() {
	if r.lib.has("nvmlDeviceGetRemappedRows") {
		if _, _, pending, failed, ret := r.handle.GetRemappedRows(); r.okForHealth("row remapping", ret) {
			r.failIf(failed, remappingFailed)
			r.degradeIf(pending, remappingPending)
		}
	}
	if r.lib.has("nvmlDeviceGetRetiredPagesPendingStatus") {
		if pending, ret := r.handle.GetRetiredPagesPendingStatus(); r.okForHealth("page retirement", ret) {
			r.degradeIf(pending == nvml.FEATURE_ENABLED, retirementPending)
		}
	}
	if r.lib.has("nvmlDeviceGetTotalEccErrors") {
		if count, ret := r.handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC); r.okForHealth("ECC errors", ret) {
			r.degradeIf(count > 0, uncorrectableECC)
		}
	}
	if r.lib.has("nvmlDeviceGetSramEccErrorStatus") {
		// Only root may ask this, and no GPU would ever be healthy to an unprivileged agent.
		if status, ret := r.handle.GetSramEccErrorStatus(); ret != nvml.ERROR_NO_PERMISSION && r.okForHealth("SRAM errors", ret) {
			r.failIf(status.BThresholdExceeded != 0, sramOverThreshold)
		}
	}
}

func (r *deviceReader) readRepairs() {
	if r.lib.has("nvmlDeviceGetRepairStatus") {
		if status, ret := r.handle.GetRepairStatus(); r.okForHealth("pending repairs", ret) {
			r.degradeIf(status.BChannelRepairPending != 0 || status.BTpcRepairPending != 0, repairPending)
		}
	}
	if r.lib.has("nvmlDeviceGetUnrepairableMemoryFlag_v1") {
		if status, ret := r.handle.GetUnrepairableMemoryFlag_v1(); r.okForHealth("unrepairable memory", ret) {
			r.failIf(status.BUnrepairableMemory != 0, memoryUnrepairable)
		}
	}
}

func (r *deviceReader) readSlowdown() {
	const causes = nvml.ClocksThrottleReasonHwThermalSlowdown | nvml.ClocksThrottleReasonHwPowerBrakeSlowdown
	reasons, ret := uint64(0), nvml.ERROR_FUNCTION_NOT_FOUND
	if r.lib.has("nvmlDeviceGetCurrentClocksEventReasons") {
		reasons, ret = r.handle.GetCurrentClocksEventReasons()
	}
	if tooNew(ret) && r.lib.has("nvmlDeviceGetCurrentClocksThrottleReasons") {
		reasons, ret = r.handle.GetCurrentClocksThrottleReasons()
	}
	if r.okForHealth("clock slowdown", ret) {
		r.judgeSlowdown(reasons&nvml.ClocksThrottleReasonHwSlowdown != 0, reasons&causes != 0)
	}
}
