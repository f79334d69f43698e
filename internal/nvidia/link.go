package nvidia

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	maxLanes = 32
	// qemuVendor's ports are emulated, so their width says nothing about the real slot.
	qemuVendor = "0x1b36"
)

// narrowedLink says how a card's PCIe link is narrower than both of its ends allow, or
// returns "". Without the upstream port there is no verdict, since many cards of 16
// lanes sit in slots of 8 by design. A low speed is no fault: it falls when idle.
func narrowedLink(tree *files.Tree, pci string) string {
	dir, err := filepath.EvalSymlinks(tree.Path(pciDevices, pci))
	if err != nil {
		return ""
	}
	device, port := files.NewTree(dir), files.NewTree(filepath.Dir(dir))
	current := lanes(device, "current_link_width")
	possible := min(lanes(device, "max_link_width"), lanes(port, "max_link_width"))
	if current == 0 || current >= possible || port.Value("vendor") == qemuVendor || isIdle(device) {
		return ""
	}
	return fmt.Sprintf("its PCIe link has %d of %d lanes; reseat it", current, possible)
}

// isIdle reports whether a link runs at PCIe's lowest speed, as that of an idle GPU does.
// NVIDIA documents that such a GPU may drop lanes too.
func isIdle(device *files.Tree) bool {
	return strings.HasPrefix(device.Value("current_link_speed"), "2.5 ")
}

// lanes returns 0 for a width that is unknown, which a lost card shows as 63 or 255.
func lanes(dir *files.Tree, name string) int {
	if n, err := strconv.Atoi(dir.Value(name)); err == nil && n > 0 && n <= maxLanes {
		return n
	}
	return 0
}
