//go:build cgo

package nvidia

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// deviceReader fills in one GPU from NVML.
type deviceReader struct {
	device
	lib     library
	handle  nvml.Device
	details bool
}

func readDevice(lib library, index int, details bool) (gpu GPU, warnings []string) {
	handle, ret := lib.DeviceGetHandleByIndex(index)
	if ret == nvml.ERROR_NO_PERMISSION {
		return GPU{Problem: lib.describe(ret), Unreachable: true, Health: HealthUnknown, Reason: "NVML may not ask it: " + lib.describe(ret)}, nil
	}
	if ret != nvml.SUCCESS {
		return GPU{Problem: lib.describe(ret), Unreachable: true}, nil
	}
	r := deviceReader{device: device{source: sourceNVML}, lib: lib, handle: handle, details: details}
	r.readIdentity()
	r.readCapacity()
	r.readMIG()
	r.readFabric()
	r.readRecoveryAction()
	r.readHealth()
	if details {
		r.recordDetails(r.readVGPU())
	}
	return r.finish(index)
}

func nvmlStatus(ret nvml.Return) queryStatus {
	switch ret {
	case nvml.SUCCESS:
		return queryAnswered
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_DEPRECATED:
		return queryUnsupported
	case nvml.ERROR_NO_PERMISSION:
		return queryDenied
	case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
		return queryLost
	default:
		return queryFailed
	}
}

// ok records a call that a working GPU answers, and reports whether it succeeded.
func (r *deviceReader) ok(what string, ret nvml.Return) bool {
	return ret == nvml.SUCCESS || r.require(what, nvmlStatus(ret), r.lib.describe(ret))
}

func (r *deviceReader) readIdentity() {
	if r.lib.has("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo") {
		if info, ret := r.handle.GetPciInfo(); r.ok("address", ret) {
			var id []byte
			for _, c := range info.BusId {
				id = append(id, byte(c))
			}
			// Only the text has the function, and only version 3 has this text.
			r.gpu.PCI = cmp.Or(pciAddress(string(id)), fmt.Sprintf("%04x:%02x:%02x.0", info.Domain, info.Bus, info.Device))
		}
	}
	if r.lib.has("nvmlDeviceGetName") {
		if name, ret := r.handle.GetName(); r.ok("name", ret) {
			r.gpu.Model = strings.TrimSpace(name)
		}
	}
	if r.lib.has("nvmlDeviceGetUUID") {
		if uuid, ret := r.handle.GetUUID(); r.ok("UUID", ret) {
			r.gpu.UUID = uuid
		}
	}
}

func (r *deviceReader) readCapacity() {
	if r.lib.has("nvmlDeviceGetMemoryInfo") {
		if memory, ret := r.handle.GetMemoryInfo(); r.ok("memory", ret) {
			r.gpu.MemoryMiB = memory.Total >> 20
		}
	}
	if r.lib.has("nvmlDeviceGetCudaComputeCapability") {
		if major, minor, ret := r.handle.GetCudaComputeCapability(); r.ok("compute capability", ret) {
			r.gpu.ComputeCapability = fmt.Sprintf("%d.%d", major, minor)
		}
	}
}

func (r *deviceReader) readRecoveryAction() {
	if !r.lib.has("nvmlDeviceGetFieldValues") {
		return
	}
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	ret := r.handle.GetFieldValues(fields)
	if ret == nvml.SUCCESS {
		ret = nvml.Return(fields[0].NvmlReturn)
	}
	if ret == nvml.ERROR_NO_PERMISSION {
		r.okForHealth("recovery action", ret)
		return
	}
	// A driver that is older than the field calls it an invalid argument.
	if ret == nvml.ERROR_INVALID_ARGUMENT || !r.ok("recovery action", ret) {
		return
	}
	switch action := nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:])); action {
	case nvml.GPU_RECOVERY_ACTION_NONE:
	case nvml.GPU_RECOVERY_ACTION_DRAIN_P2P:
		r.degradeIf(true, needsP2PDrain)
	case nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN:
		r.degradeIf(true, needsIMEXRecovery)
	case nvml.GPU_RECOVERY_ACTION_GPU_RESET, nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET, nvml.GPU_RECOVERY_ACTION_BUS_RESET:
		r.gpu.Problem = needsReset
	case nvml.GPU_RECOVERY_ACTION_NODE_REBOOT, nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:
		r.gpu.Problem = needsReboot
	default:
		r.require("recovery action", queryFailed, unknownValue(action))
	}
}

func unknownValue[T ~int | ~int32 | ~uint8](value T) string {
	return fmt.Sprintf("unknown value %d", value)
}

func (r *deviceReader) readMIG() {
	if !r.lib.has("nvmlDeviceGetMigMode") {
		return
	}
	mode, _, ret := r.handle.GetMigMode()
	r.migCapable = ret == nvml.SUCCESS
	switch {
	case ret == nvml.ERROR_NOT_SUPPORTED, ret == nvml.SUCCESS && mode == nvml.DEVICE_MIG_DISABLE:
		r.gpu.MIGEnabled = new(false)
	case !r.ok("MIG mode", ret):
	case mode == nvml.DEVICE_MIG_ENABLE:
		r.gpu.MIGEnabled = new(true)
		r.gpu.MIGUnlisted = !r.readMIGDevices()
	default:
		r.require("MIG mode", queryFailed, unknownValue(mode))
	}
}

// readMIGDevices reports whether it has listed them all.
func (r *deviceReader) readMIGDevices() bool {
	if !r.lib.has("nvmlDeviceGetMaxMigDeviceCount") || !r.lib.has("nvmlDeviceGetMigDeviceHandleByIndex") {
		return false
	}
	limit, ret := r.handle.GetMaxMigDeviceCount()
	if !r.ok("MIG devices", ret) {
		return false
	}
	for index := range limit {
		mig, ret := r.handle.GetMigDeviceHandleByIndex(index)
		if ret == nvml.ERROR_NOT_FOUND { // no device has this index
			continue
		}
		if !r.ok("MIG devices", ret) {
			return false
		}
		r.gpu.MIGProfiles = append(r.gpu.MIGProfiles, r.migProfile(mig, index))
		if r.details {
			r.migAttributes = append(r.migAttributes, r.readMIGAttributes(mig))
		}
	}
	return true
}

// migProfile takes the end of a name like "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
func (r *deviceReader) migProfile(mig nvml.Device, index int) string {
	if !r.lib.has("nvmlDeviceGetName") {
		return UnknownProfile
	}
	name, ret := mig.GetName()
	if !r.optional(fmt.Sprintf("MIG device %d's name", index), nvmlStatus(ret), r.lib.describe(ret)) {
		return UnknownProfile
	}
	_, profile, _ := strings.Cut(name, "MIG ")
	return cmp.Or(strings.TrimSpace(profile), UnknownProfile)
}
