package cpu

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// Offsets in SMBIOS's processor record, type 4.
const (
	recordLength  = 0x01
	externalClock = 0x12
	maxSpeed      = 0x14
	currentSpeed  = 0x16
	l1CacheHandle = 0x1a
)

// processorRecord is the fixed fields of that record, and then its strings.
type processorRecord []byte

func (p processorRecord) word(offset int) int {
	if len(p) < offset+2 {
		return 0
	}
	return int(binary.LittleEndian.Uint16(p[offset:]))
}

func (p processorRecord) text() string {
	fixed := max(int(p[recordLength]), currentSpeed+2)
	return strings.Trim(string(p[min(fixed, len(p)):]), "\x00")
}

// firmwareMHz returns the speed at boot from SMBIOS, or 0. It is all that an arm64
// virtual machine has, and only root may read it.
func firmwareMHz(tree *files.Tree, info cpuInfo) (int, error) {
	data, err := files.Read(tree.Path("sys/firmware/dmi/entries/4-0/raw"))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if record := processorRecord(data); err == nil && !record.isPlaceholder(tree, info) {
		return record.word(currentSpeed), nil
	}
	return 0, err
}

// isPlaceholder reports whether the speed is one that a hypervisor writes for every CPU.
// Real CPUs run at these speeds too, so the number alone does not decide.
func (p processorRecord) isPlaceholder(tree *files.Tree, info cpuInfo) bool {
	const qemuMHz, virtualBoxMHz, noCache = 2000, 3000, 0xffff
	speed := p.word(currentSpeed)
	if speed != qemuMHz && speed != virtualBoxMHz {
		return false
	}
	names := strings.ToLower(p.text() + tree.Value("sys/class/dmi/id/sys_vendor") + tree.Value("sys/class/dmi/id/product_name"))
	named := func(hypervisors ...string) bool {
		return slices.ContainsFunc(hypervisors, func(name string) bool { return strings.Contains(names, name) })
	}
	if speed == virtualBoxMHz {
		return named("virtualbox", "innotek")
	}
	// Clouds put their own names on QEMU's record, but leave its other fields.
	shapedByQEMU := p.word(maxSpeed) == qemuMHz && p.word(externalClock) == 0 && p.word(l1CacheHandle) == noCache
	return shapedByQEMU || names == "" || slices.Contains(info.features(), "hypervisor") ||
		named("qemu", "bochs", "kvm", "red hat", "openstack", "virtual", "vmware", "parallels", "bhyve", "google")
}
