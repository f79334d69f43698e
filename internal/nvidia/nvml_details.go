//go:build cgo

package nvidia

import "github.com/NVIDIA/go-nvml/pkg/nvml"

// A failure of these queries is no verdict on the GPU, so that asking for details changes no other fact.

func (r *deviceReader) readVGPU() Reply[bool] {
	if !r.lib.has("nvmlDeviceGetVirtualizationMode") {
		return Reply[bool]{}
	}
	switch mode, ret := r.handle.GetVirtualizationMode(); nvmlStatus(ret) {
	case queryAnswered:
		return Reply[bool]{Value: mode == nvml.GPU_VIRTUALIZATION_MODE_VGPU}
	case queryUnsupported:
		return Reply[bool]{}
	default:
		return Reply[bool]{Failure: r.cannotRead("virtualization mode", r.lib.describe(ret))}
	}
}

func (r *deviceReader) readMIGAttributes(mig nvml.Device) Reply[MIGAttributes] {
	const what = "MIG devices' attributes"
	// The first version has no memory or slices.
	if !r.lib.has("nvmlDeviceGetAttributes_v2") {
		return Reply[MIGAttributes]{Failure: r.cannotRead(what, "the driver is too old")}
	}
	a, ret := mig.GetAttributes()
	if ret != nvml.SUCCESS {
		return Reply[MIGAttributes]{Failure: r.cannotRead(what, r.lib.describe(ret))}
	}
	return Reply[MIGAttributes]{Value: MIGAttributes{
		MemoryMiB: a.MemorySizeMB, Multiprocessors: uint64(a.MultiprocessorCount),
		GPUSlices: uint64(a.GpuInstanceSliceCount), ComputeSlices: uint64(a.ComputeInstanceSliceCount),
		CopyEngines: uint64(a.SharedCopyEngineCount), Decoders: uint64(a.SharedDecoderCount), Encoders: uint64(a.SharedEncoderCount),
		JPEG: uint64(a.SharedJpegCount), OpticalFlow: uint64(a.SharedOfaCount),
	}}
}
