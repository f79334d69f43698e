package worker

import (
	"time"

	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

// maxAge bounds how long a change that has no event, such as an IOMMU group's type, is hidden.
const maxAge = 10 * time.Minute

// A cache spares a read most of its files. A server has thousands for its CPUs and PCI
// functions, and every container's link causes a read.
type cache struct {
	processor    *processor
	kernelConfig machine.KernelConfig
	texts        map[string]map[string]string // of the users' files, by directory and path
	rules        map[userFile][]rule.Rule

	since   time.Time // of those below
	cpus    *cpuScan
	pci     map[pciKey]nfd.Instance
	isSysfs func(*reading) bool
}

// pciKey differs for a function that has taken the address of another.
type pciKey struct {
	address string
	inode   uint64
}

func newCache() *cache {
	return &cache{
		texts:   map[string]map[string]string{},
		isSysfs: func(r *reading) bool { return machine.IsSysfs(r.tree, "sys/devices") },
	}
}

// expire keeps nothing of a tree of plain files, in which any file may change.
func (c *cache) expire(r *reading) {
	if r.now.Sub(c.since) > maxAge || !c.isSysfs(r) {
		c.forgetDevices()
		c.since = r.now
	}
}

func (c *cache) forgetDevices() { c.cpus, c.pci = nil, nil }
