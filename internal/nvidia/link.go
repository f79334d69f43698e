package nvidia

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	maxLanes = 32
	// qemuVendor's ports are emulated, so their width says nothing about the real slot.
	qemuVendor = "0x1b36"
)

// narrowedLink says how a card's PCIe link is narrower than both of its ends allow, or
// returns "". Without the upstream port there is no verdict, since many cards of 16
// lanes sit in slots of 8 by design. The speed is no evidence: it falls when idle.
func narrowedLink(tree *files.Tree, pci string) string {
	dir, err := filepath.EvalSymlinks(tree.Path(pciDevices, pci))
	if err != nil {
		return ""
	}
	device, port := files.NewTree(dir), files.NewTree(filepath.Dir(dir))
	current := lanes(device, "current_link_width")
	possible := min(lanes(device, "max_link_width"), lanes(port, "max_link_width"))
	if current == 0 || current >= possible || port.Value("vendor") == qemuVendor {
		return ""
	}
	return fmt.Sprintf("its PCIe link has %d of %d lanes; reseat it", current, possible)
}

// lanes returns 0 for a width that is unknown, which a lost card shows as 63 or 255.
func lanes(dir *files.Tree, name string) int {
	if n, err := strconv.Atoi(dir.Value(name)); err == nil && n > 0 && n <= maxLanes {
		return n
	}
	return 0
}
