package gfd

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nvidia"
)

// profile is the MIG devices of one kind. The first stands for all.
type profile struct {
	name       string
	count      uint64
	parent     gpu
	attributes nvidia.Reply[nvidia.MIGAttributes]
}

// listProfiles also reports whether the driver listed and named every MIG device.
func (l *labels) listProfiles(gpus []gpu) (profiles []profile, complete bool) {
	complete = answered(l, gpus, func(g gpu) nvidia.Reply[[]nvidia.MIGDevice] { return g.MIGDevices })
	for _, g := range gpus {
		for _, device := range g.MIGDevices.Value {
			name := strings.ReplaceAll(device.Profile, "+", ".")
			switch i := slices.IndexFunc(profiles, func(p profile) bool { return p.name == name }); {
			case name == nvidia.UnknownProfile:
				l.failFor(g, "the driver does not name the profile of a MIG device")
				complete = false
			case i >= 0:
				profiles[i].count++
			default:
				profiles = append(profiles, profile{name, 1, g, device.Attributes})
			}
		}
	}
	return profiles, complete
}

func (l *labels) addMixedMIG(gpus []gpu) {
	if profiles, complete := l.listProfiles(gpus); complete {
		for _, p := range profiles {
			l.addProfile("mig-"+p.name, p)
		}
	}
}

// addSingleMIG is for a machine on which some GPU has MIG on.
func (l *labels) addSingleMIG(gpus []gpu) {
	profiles, complete := l.listProfiles(gpus)
	switch {
	case !complete:
	case len(profiles) == 1 && !slices.ContainsFunc(gpus, func(g gpu) bool { return len(g.MIGDevices.Value) == 0 }):
		l.addProfile("gpu", profiles[0])
	default:
		l.addResource("gpu", clean(gpus[slices.IndexFunc(gpus, gpu.hasMIGOn)].Model.Value)+"-MIG-INVALID", 0, 0)
		l.set("gpu.sharing-strategy", "")
		l.set("gpu.memory", "0")
		l.warnings = append(l.warnings, `mig_strategy "single" needs MIG devices of one profile on every GPU, so gpu.count is 0; split the GPUs alike, or use "mixed"`)
	}
}

func (l *labels) addProfile(resource string, p profile) {
	l.addResource(resource, clean(p.parent.Model.Value)+"-MIG-"+clean(p.name), p.count, 1)
	if l.failFor(p.parent, p.attributes.Failure) {
		return
	}
	a := p.attributes.Value
	l.setNumber(resource+".memory", a.MemoryMiB)
	l.setNumber(resource+".multiprocessors", a.Multiprocessors)
	l.setNumber(resource+".slices.gi", a.GPUSlices)
	l.setNumber(resource+".slices.ci", a.ComputeSlices)
	l.setNumber(resource+".engines.copy", a.CopyEngines)
	l.setNumber(resource+".engines.decoder", a.Decoders)
	l.setNumber(resource+".engines.encoder", a.Encoders)
	l.setNumber(resource+".engines.jpeg", a.JPEG)
	l.setNumber(resource+".engines.ofa", a.OpticalFlow)
}
