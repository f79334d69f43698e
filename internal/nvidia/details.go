package nvidia

import "cmp"

// Details say what a GPU is, whatever its health. They keep what it does not have, which
// is a zero value, apart from what the driver failed to say.
type Details struct {
	Model             Reply[string]
	MemoryMiB         Reply[uint64]
	ComputeCapability Reply[string]
	MIGMode           Reply[MIGMode]
	MIGDevices        Reply[[]MIGDevice]
	VGPU              Reply[bool] // it is a virtual GPU, seen from its guest
}

// Reply is a value, or why the driver did not give it.
type Reply[T any] struct {
	Value   T
	Failure string
}

// MIGMode says whether a GPU has MIG, and whether that is on.
type MIGMode struct{ Capable, Enabled bool }

// MIGDevice is one part of a GPU that has MIG on.
type MIGDevice struct {
	Profile    string // or UnknownProfile
	Attributes Reply[MIGAttributes]
}

// MIGAttributes are a MIG device's share of its GPU.
type MIGAttributes struct {
	MemoryMiB, Multiprocessors                         uint64
	GPUSlices, ComputeSlices                           uint64
	CopyEngines, Decoders, Encoders, JPEG, OpticalFlow uint64
}

// recordDetails is called after the last query, since finish keeps little of a GPU that has failed.
func (d *device) recordDetails(vgpu Reply[bool]) {
	if d.gpu.Unreachable {
		return
	}
	details := &Details{
		Model:             Reply[string]{d.gpu.Model, d.failures["name"]},
		MemoryMiB:         Reply[uint64]{d.gpu.MemoryMiB, d.failures["memory"]},
		ComputeCapability: Reply[string]{d.gpu.ComputeCapability, d.failures["compute capability"]},
		MIGMode:           Reply[MIGMode]{MIGMode{d.migCapable, d.gpu.MIGEnabled != nil && *d.gpu.MIGEnabled}, d.failures["MIG mode"]},
		VGPU:              vgpu,
	}
	if d.gpu.Model == "" {
		details.Model.Failure = cmp.Or(details.Model.Failure, d.cannotRead("name", "it gives none"))
	}
	if d.gpu.MIGUnlisted {
		details.MIGDevices.Failure = cmp.Or(d.failures["MIG devices"], d.cannotRead("MIG devices", "it does not list them"))
	}
	for i, profile := range d.gpu.MIGProfiles {
		details.MIGDevices.Value = append(details.MIGDevices.Value, MIGDevice{profile, d.migAttributes[i]})
	}
	d.gpu.Details = details
}
