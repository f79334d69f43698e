//go:build cgo

package nvidia

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func (r *deviceReader) readFabric() {
	info, ret := r.fabricInfo()
	if !r.ok("fabric", ret) {
		return
	}
	switch status := nvml.Return(info.Status); {
	case info.State == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		r.gpu.Fabric = Fabric{State: FabricNotStarted}
	case info.State == nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		r.gpu.Fabric = Fabric{State: FabricInProgress}
	case info.State != nvml.GPU_FABRIC_STATE_COMPLETED:
	case status != nvml.SUCCESS:
		r.gpu.Fabric = Fabric{State: FabricFailed, Failure: r.lib.describe(status)}
	default:
		id := info.ClusterUuid
		cluster := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
		r.gpu.Fabric = Fabric{State: FabricCompleted, Clique: cliqueName(cluster, fmt.Sprint(info.CliqueId)), Health: nvmlHealth(info)}
	}
}

// fabricInfo asks for the newest form that the library knows. Version 2 added
// the health mask, and version 3 its summary.
func (r *deviceReader) fabricInfo() (nvml.GpuFabricInfo_v3, nvml.Return) {
	if r.lib.has("nvmlDeviceGetGpuFabricInfoV") {
		if v3, ret := r.device.GetGpuFabricInfoV().V3(); !tooNew(ret) {
			return v3, ret
		}
		if v2, ret := r.device.GetGpuFabricInfoV().V2(); !tooNew(ret) {
			return nvml.GpuFabricInfo_v3{
				ClusterUuid: v2.ClusterUuid, Status: v2.Status, CliqueId: v2.CliqueId, State: v2.State, HealthMask: v2.HealthMask,
			}, ret
		}
	}
	if !r.lib.has("nvmlDeviceGetGpuFabricInfo") {
		return nvml.GpuFabricInfo_v3{}, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	v1, ret := r.device.GetGpuFabricInfo()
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
	route := info.HealthMask >> nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY & nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_ROUTE_UNHEALTHY
	bandwidth := info.HealthMask >> nvml.GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW & nvml.GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW
	switch {
	case route == nvml.GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE:
		return FabricUnhealthy
	case bandwidth == nvml.GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE:
		return FabricLimited
	}
	return ""
}
