package machine

import (
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
)

// A PCIFunction is named by its address.
type PCIFunction struct{ Device }

// PCIFunctions lists them in the order of their addresses.
func PCIFunctions(tree *files.Tree) (functions []PCIFunction, found bool) {
	return list[PCIFunction](tree, "sys/bus/pci/devices")
}

// ID returns the hex digits in a file such as "vendor". For "class" they are the four of the
// class and subclass.
func (f PCIFunction) ID(file string) string {
	id := strings.TrimPrefix(f.Value(file), "0x")
	if file == "class" {
		return id[:min(len(id), 4)]
	}
	return id
}

// IsVirtual reports whether this is an SR-IOV virtual function. One lacks the link to its
// device while it is added or removed, but since Linux 5.13 it has a file of its own too.
func (f PCIFunction) IsVirtual() bool {
	return f.tree.HasEntry(f.dir, f.Name, "physfn") || f.tree.HasEntry(f.dir, f.Name, "sriov_vf_msix_count")
}

// VFRecheck is when to read sriov_numvfs again while [Device.IsLosingVFs].
const VFRecheck = time.Second

// IsLosingVFs reports whether the PCI function in a subdirectory, or in ".", still counts virtual
// functions that are gone. The kernel lowers the number a second after their last uevent.
func (d Device) IsLosingVFs(function, numVFs string) bool {
	return numVFs != "" && numVFs != "0" && !d.tree.HasEntry(d.dir, d.Name, function, "virtfn0")
}

// Kind returns "" for bridges and the other chipset functions, of which a
// server has hundreds.
func (f PCIFunction) Kind() string {
	switch class := f.ID("class"); {
	case strings.HasPrefix(class, "01"):
		return "storage"
	case strings.HasPrefix(class, "02"), strings.HasPrefix(class, "0c06"): // the latter is older InfiniBand
		return "network"
	case strings.HasPrefix(class, "03"):
		return "display"
	case strings.HasPrefix(class, "12"), strings.HasPrefix(class, "0b40"): // the latter is co-processors
		return "accelerator"
	}
	return ""
}

// IOMMUs names the units that the kernel has in use, such as "dmar0".
func IOMMUs(tree *files.Tree) []string { return tree.Names("sys/class/iommu") }
