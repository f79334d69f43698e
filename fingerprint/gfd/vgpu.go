package gfd

import (
	"bytes"
	"errors"
	"io/fs"
	"strconv"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

const (
	hostVersionLabel = "vgpu.host-driver-version"
	hostBranchLabel  = "vgpu.host-driver-branch"
)

// addVGPU also takes the driver's word, since only CAP_SYS_ADMIN may read a device's capabilities.
func (l *labels) addVGPU(tree *files.Tree, gpus []gpu) {
	present := false
	for _, g := range gpus {
		config, err := files.Read(tree.Path(pciDevices, g.pci, "config"))
		if !errors.Is(err, fs.ErrNotExist) && l.fail(err) {
			return
		}
		records, virtual := bytes.CutPrefix(vendorCapability(config), []byte("VF"))
		if version, branch, found := hostDriver(records); virtual && found {
			l.set("vgpu.present", "true")
			l.set(hostVersionLabel, version)
			l.set(hostBranchLabel, branch)
			return
		}
		present = present || virtual || g.VGPU.Value
	}
	if present {
		l.setUnknown("the vGPU's PCI configuration does not show its host's driver; whorl needs CAP_SYS_ADMIN to read it", hostVersionLabel, hostBranchLabel)
	} else if !answered(l, gpus, func(g gpu) nvidia.Reply[bool] { return g.VGPU }) {
		return
	}
	l.set("vgpu.present", strconv.FormatBool(present))
}

// vendorCapability returns the body of the first vendor-specific capability in a PCI configuration space.
func vendorCapability(config []byte) []byte {
	const (
		size           = 256
		status         = 0x06
		hasList        = 0x10
		firstPointer   = 0x34
		vendorSpecific = 0x09
		header         = 3 // its id, the next one's offset and its length
	)
	if len(config) < size || config[status]&hasList == 0 {
		return nil
	}
	// The count ends a list that loops.
	for at, n := int(config[firstPointer]), 0; at != 0 && at+header <= size && n < size; at, n = int(config[at+1]), n+1 {
		if end := at + int(config[at+2]); config[at] == vendorSpecific && end >= at+header && end <= size {
			return config[at+header : end]
		}
	}
	return nil
}

// hostDriver finds record 0. Each record starts with its id and its whole length.
func hostDriver(records []byte) (version, branch string, found bool) {
	const header, field = 2, 10
	for len(records) >= header+2*field {
		if records[0] == 0 {
			text := func(at int) string { return string(bytes.Trim(records[at:at+field], "\x00")) }
			return text(header), text(header + field), true
		}
		records = records[min(max(int(records[1]), header), len(records)):]
	}
	return "", "", false
}
