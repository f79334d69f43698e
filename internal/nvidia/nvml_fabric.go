//go:build cgo

package nvidia

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func (r *deviceReader) readFabric() {
	info, ret := r.fabricInfo()
	if !r.fabricAnswered(nvmlStatus(ret), r.lib.describe(ret)) {
		return
	}
	switch status := nvml.Return(info.Status); {
	case info.State == nvml.GPU_FABRIC_STATE_NOT_SUPPORTED:
	case info.State == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		r.gpu.Fabric = Fabric{State: FabricNotStarted}
	case info.State == nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		r.gpu.Fabric = Fabric{State: FabricInProgress}
	case info.State != nvml.GPU_FABRIC_STATE_COMPLETED:
		r.fabricAnswered(queryFailed, unknownValue(info.State))
	case status != nvml.SUCCESS:
		r.gpu.Fabric = Fabric{State: FabricFailed, Failure: r.lib.describe(status)}
	default:
		id := info.ClusterUuid
		cluster := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
		r.gpu.Fabric = Fabric{State: FabricCompleted, Clique: cliqueName(cluster, fmt.Sprint(info.CliqueId)), Health: nvmlHealth(info)}
		if info.HealthSummary > nvml.GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY {
			r.gpu.Fabric.HealthError = unknownValue(info.HealthSummary)
		}
	}
}

// fabricInfo asks for the newest form that the library knows. Version 2 added
// the health mask, and version 3 its summary.
func (r *deviceReader) fabricInfo() (nvml.GpuFabricInfo_v3, nvml.Return) {
	refusal := nvml.ERROR_FUNCTION_NOT_FOUND
	if r.lib.has("nvmlDeviceGetGpuFabricInfoV") {
		if v3, ret := r.handle.GetGpuFabricInfoV().V3(); !tooNew(ret) {
			return v3, ret
		}
		v2, ret := r.handle.GetGpuFabricInfoV().V2()
		if refusal = ret; !tooNew(ret) {
			return nvml.GpuFabricInfo_v3{
				ClusterUuid: v2.ClusterUuid, Status: v2.Status, CliqueId: v2.CliqueId, State: v2.State, HealthMask: v2.HealthMask,
			}, ret
		}
	}
	if !r.lib.has("nvmlDeviceGetGpuFabricInfo") {
		return nvml.GpuFabricInfo_v3{}, refusal
	}
	v1, ret := r.handle.GetGpuFabricInfo()
	return nvml.GpuFabricInfo_v3{ClusterUuid: v1.ClusterUuid, Status: v1.Status, CliqueId: v1.CliqueId, State: v1.State}, ret
}

// tooNew reports whether an older form of the call may still work.
func tooNew(ret nvml.Return) bool {
	return ret == nvml.ERROR_ARGUMENT_VERSION_MISMATCH || ret == nvml.ERROR_INVALID_ARGUMENT ||
		ret == nvml.ERROR_NOT_SUPPORTED || ret == nvml.ERROR_FUNCTION_NOT_FOUND
}

func nvmlHealth(info nvml.GpuFabricInfo_v3) FabricHealth {
	switch info.HealthSummary {
	case nvml.GPU_FABRIC_HEALTH_SUMMARY_HEALTHY:
		return FabricHealthy
	case nvml.GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY:
		return FabricLimited
	case nvml.GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY:
		return FabricUnhealthy
	}
	// With no summary, the mask can show a fault but cannot rule one out.
	field := func(shift, width uint32) uint32 { return info.HealthMask >> shift & width }
	var (
		bandwidth = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW)
		recovery  = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_RECOVERY)
		route     = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_UNHEALTHY)
		timeout   = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_ACCESS_TIMEOUT_RECOVERY)
		config    = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION)
		partition = field(nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_PARTITION_ASSIGNED, nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_PARTITION_ASSIGNED)
	)
	switch {
	case route == nvml.GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE,
		recovery == nvml.GPU_FABRIC_HEALTH_MASK_ROUTE_RECOVERY_TRUE,
		timeout == nvml.GPU_FABRIC_HEALTH_MASK_ACCESS_TIMEOUT_RECOVERY_TRUE,
		config > nvml.GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE, // each higher value names a mistake
		partition == nvml.GPU_FABRIC_HEALTH_MASK_PARTITION_ASSIGNED_FALSE:
		return FabricUnhealthy
	case bandwidth == nvml.GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE:
		return FabricLimited
	}
	return ""
}
