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
	lib    library
	device nvml.Device
	gpu    GPU
	gaps   []string
}

func readDevice(lib library, index int) (gpu GPU, warnings []string) {
	device, ret := lib.DeviceGetHandleByIndex(index)
	if ret != nvml.SUCCESS {
		return GPU{Problem: lib.describe(ret)}, nil
	}
	r := deviceReader{lib: lib, device: device}
	r.readIdentity()
	r.readCapacity()
	r.readMIG()
	r.readFabric()
	r.readRecoveryAction()
	if r.gpu.Problem != "" {
		return GPU{Problem: r.gpu.Problem, PCI: r.gpu.PCI, Model: r.gpu.Model, UUID: r.gpu.UUID}, nil
	}
	for _, gap := range r.gaps {
		warnings = append(warnings, fmt.Sprintf("GPU %s: NVML cannot read its %s", cmp.Or(r.gpu.PCI, fmt.Sprint(index)), gap))
	}
	r.gpu.Usable = true
	return r.gpu, warnings
}

// ok reports whether a call succeeded, and notes a failure that is not normal.
func (r *deviceReader) ok(what string, ret nvml.Return) bool {
	switch ret {
	case nvml.SUCCESS:
		return true
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND, nvml.ERROR_NOT_FOUND:
	case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
		r.gpu.Problem = r.lib.describe(ret)
	default:
		r.gaps = append(r.gaps, what+": "+r.lib.describe(ret))
	}
	return false
}

func (r *deviceReader) readIdentity() {
	if r.lib.has("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2", "nvmlDeviceGetPciInfo") {
		if info, ret := r.device.GetPciInfo(); r.ok("address", ret) {
			var id []byte
			for _, c := range info.BusId {
				id = append(id, byte(c))
			}
			// Only the text has the function, and only version 3 has this text.
			r.gpu.PCI = cmp.Or(pciAddress(string(id)), fmt.Sprintf("%04x:%02x:%02x.0", info.Domain, info.Bus, info.Device))
		}
	}
	if r.lib.has("nvmlDeviceGetName") {
		if name, ret := r.device.GetName(); r.ok("name", ret) {
			r.gpu.Model = strings.TrimSpace(name)
		}
	}
	if r.lib.has("nvmlDeviceGetUUID") {
		if uuid, ret := r.device.GetUUID(); r.ok("UUID", ret) {
			r.gpu.UUID = uuid
		}
	}
}

func (r *deviceReader) readCapacity() {
	if r.lib.has("nvmlDeviceGetMemoryInfo") {
		if memory, ret := r.device.GetMemoryInfo(); r.ok("memory", ret) {
			r.gpu.MemoryMiB = memory.Total >> 20
		}
	}
	if r.lib.has("nvmlDeviceGetCudaComputeCapability") {
		if major, minor, ret := r.device.GetCudaComputeCapability(); r.ok("compute capability", ret) {
			r.gpu.ComputeCapability = fmt.Sprintf("%d.%d", major, minor)
		}
	}
}

// readRecoveryAction warns of no failure, since older drivers refuse the field.
func (r *deviceReader) readRecoveryAction() {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !r.lib.has("nvmlDeviceGetFieldValues") || r.device.GetFieldValues(fields) != nvml.SUCCESS ||
		nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return
	}
	switch nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:])) {
	case nvml.GPU_RECOVERY_ACTION_GPU_RESET, nvml.GPU_RECOVERY_ACTION_DRAIN_AND_RESET, nvml.GPU_RECOVERY_ACTION_BUS_RESET:
		r.gpu.Problem = needsReset
	case nvml.GPU_RECOVERY_ACTION_NODE_REBOOT, nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:
		r.gpu.Problem = needsReboot
	default:
	}
}

func (r *deviceReader) readMIG() {
	if !r.lib.has("nvmlDeviceGetMigMode") {
		return
	}
	mode, _, ret := r.device.GetMigMode()
	if ret != nvml.ERROR_NOT_SUPPORTED && !r.ok("MIG mode", ret) {
		return
	}
	r.gpu.MIGEnabled = new(ret == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE)
	if !*r.gpu.MIGEnabled || !r.lib.has("nvmlDeviceGetMaxMigDeviceCount") || !r.lib.has("nvmlDeviceGetMigDeviceHandleByIndex") {
		return
	}
	limit, ret := r.device.GetMaxMigDeviceCount()
	if !r.ok("MIG devices", ret) {
		return
	}
	for index := range limit {
		if mig, ret := r.device.GetMigDeviceHandleByIndex(index); r.ok(fmt.Sprint("MIG device ", index), ret) {
			r.gpu.MIGProfiles = append(r.gpu.MIGProfiles, r.migProfile(mig))
		}
	}
}

// migProfile takes the end of a name like "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
func (r *deviceReader) migProfile(mig nvml.Device) string {
	if r.lib.has("nvmlDeviceGetName") {
		name, ret := mig.GetName()
		if _, profile, found := strings.Cut(name, "MIG "); found && ret == nvml.SUCCESS {
			return cmp.Or(strings.TrimSpace(profile), unknownProfile)
		}
	}
	return unknownProfile
}
