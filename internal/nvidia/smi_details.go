package nvidia

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

type smiMIGDevice struct {
	Memory          string `xml:"fb_memory_usage>total"`
	Multiprocessors string `xml:"device_attributes>shared>multiprocessor_count"`
	CopyEngines     string `xml:"device_attributes>shared>copy_engine_count"`
	Decoders        string `xml:"device_attributes>shared>decoder_count"`
	Encoders        string `xml:"device_attributes>shared>encoder_count"`
	JPEG            string `xml:"device_attributes>shared>jpg_count"`
	OpticalFlow     string `xml:"device_attributes>shared>ofa_count"`
}

func (d *smiDevice) readDetails(g smiGPU) {
	for _, mig := range g.MIG.Devices {
		d.migAttributes = append(d.migAttributes, d.readMIGAttributes(mig))
	}
	mode, status := smiStatus(g.Virtualization, notAnError)
	vgpu := Reply[bool]{Value: snakeCase(mode) == "vgpu"}
	if status != queryAnswered && status != queryUnsupported {
		vgpu.Failure = d.cannotRead("virtualization mode", mode)
	}
	if d.recordDetails(vgpu); d.gpu.Details != nil {
		// The XML lacks it, so this holds until another query answers.
		d.gpu.Details.ComputeCapability.Failure = d.cannotRead("compute capability", "--query-gpu gives none")
	}
}

// readMIGAttributes leaves the slices to setProfile.
func (d *smiDevice) readMIGAttributes(mig smiMIGDevice) (reply Reply[MIGAttributes]) {
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimSpace(text), " MiB"), 10, 64)
		if err != nil {
			reply.Failure = d.cannotRead("MIG devices' attributes", cmp.Or(strings.TrimSpace(text), "one is missing"))
		}
		return n
	}
	reply.Value = MIGAttributes{
		MemoryMiB: number(mig.Memory), Multiprocessors: number(mig.Multiprocessors), CopyEngines: number(mig.CopyEngines),
		Decoders: number(mig.Decoders), Encoders: number(mig.Encoders), JPEG: number(mig.JPEG), OpticalFlow: number(mig.OpticalFlow),
	}
	return reply
}

// setProfile also takes the slices, which nvidia-smi shows only in the profile: 3g.40gb
// has three of each kind, and 1c.3g.40gb one compute slice.
func (m *MIGDevice) setProfile(profile string) {
	m.Profile = profile
	a := &m.Attributes.Value
	if _, err := fmt.Sscanf(profile, "%dc.%dg.", &a.ComputeSlices, &a.GPUSlices); err == nil {
		return
	}
	if _, err := fmt.Sscanf(profile, "%dg.", &a.GPUSlices); err != nil {
		m.Attributes.Failure = fmt.Sprintf("nvidia-smi gives the MIG profile %q, which names no slices", profile)
	}
	a.ComputeSlices = a.GPUSlices
}

// readDetailedCapabilities takes the output of --query-gpu.
func readDetailedCapabilities(text string, gpus []GPU) {
	for _, gpu := range gpus {
		if gpu.Details != nil && strings.Contains(text, "is not a valid field") { // a driver before 510
			gpu.Details.ComputeCapability = Reply[string]{}
		}
	}
	for line := range strings.Lines(text) {
		address, capability, _ := strings.Cut(line, ",")
		_, status := smiStatus(capability, func(text string) bool { return versionIn(text) != "" })
		if strings.TrimSpace(capability) == "" || status != queryAnswered && status != queryUnsupported {
			continue
		}
		for _, gpu := range gpus {
			if gpu.Details != nil && gpu.PCI != "" && gpu.PCI == pciAddress(address) {
				gpu.Details.ComputeCapability = Reply[string]{Value: versionIn(capability)}
			}
		}
	}
}
