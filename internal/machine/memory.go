package machine

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// A HugePagePool is the huge pages of one size.
type HugePagePool struct {
	Size  string // as Kubernetes spells it, such as "2Mi"
	Pages string // how many are set aside; empty if unknown
}

// HugePagePools returns one for each size that the kernel offers.
func HugePagePools(tree *files.Tree) (pools []HugePagePool) {
	const dir = "sys/kernel/mm/hugepages"
	for _, name := range tree.Names(dir) {
		size, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(name, "hugepages-"), "kB"))
		if err != nil || size <= 0 {
			continue
		}
		units := []string{"Ki", "Mi", "Gi", "Ti"}
		for size%1024 == 0 && len(units) > 1 {
			size, units = size/1024, units[1:]
		}
		pools = append(pools, HugePagePool{strconv.Itoa(size) + units[0], tree.Value(dir, name, "nr_hugepages")})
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
