package machine

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// A HugePagePool is the huge pages of one size.
type HugePagePool struct {
	Device
	Size string // as Kubernetes spells it, such as "2Mi"
	KiB  int    // of one page
}

const hugePagesDir = "sys/kernel/mm/hugepages"

// HugePageSettings are the paths that a program writes to resize a pool. The kernel sends no
// uevent for that.
func HugePageSettings() []string { return []string{hugePagesDir, "proc/sys/vm/nr_hugepages"} }

// Pages includes those that were made on demand. It is empty if unknown.
func (p HugePagePool) Pages() string { return p.Value("nr_hugepages") }

// PersistentPages leaves out those made on demand, which come and go with the workloads.
func (p HugePagePool) PersistentPages() (pages int, known bool) {
	// The two numbers are in two files, so a page may be made between the reads.
	for range 10 {
		before := p.Value("surplus_hugepages")
		all, err := strconv.Atoi(p.Pages())
		if err != nil {
			break
		}
		if p.Value("surplus_hugepages") == before {
			surplus, _ := strconv.Atoi(before)
			return max(all-surplus, 0), true
		}
	}
	return 0, false
}

// HugePagePools returns one for each size that the kernel offers.
func HugePagePools(tree *files.Tree) (pools []HugePagePool) {
	for _, name := range tree.Names(hugePagesDir) {
		kib, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(name, "hugepages-"), "kB"))
		if err != nil || kib <= 0 {
			continue
		}
		size, units := kib, []string{"Ki", "Mi", "Gi", "Ti"}
		for size%1024 == 0 && len(units) > 1 {
			size, units = size/1024, units[1:]
		}
		pools = append(pools, HugePagePool{Device{name, tree, hugePagesDir}, strconv.Itoa(size) + units[0], kib})
	}
	return pools
}

// An NVDIMM is any device on the bus of non-volatile memory, such as a region.
type NVDIMM struct{ Device }

// NVDIMMs lists them in name order.
func NVDIMMs(tree *files.Tree) []NVDIMM {
	devices, _ := list[NVDIMM](tree, "sys/bus/nd/devices")
	return devices
}
