package machine

import (
	"os"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// A BlockDevice is a whole disk, not a partition.
type BlockDevice struct{ Device }

// BlockDevices lists them in name order, virtual ones too.
func BlockDevices(tree *files.Tree) (devices []BlockDevice, found bool) {
	return list[BlockDevice](tree, "sys/block")
}

// Kind is nvme, pmem, ssd or hdd for a disk inside the machine, and otherwise virtual,
// remote or removable. It is empty for a disk that is being added or removed.
func (d BlockDevice) Kind() string {
	// Its place among the devices tells how it is attached.
	place, _ := os.Readlink(d.tree.Path(d.dir, d.Name))
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(place, part) })
	}
	switch {
	case has("/session", "/rport-", "/nvme-fabrics/", "/rbd/") || has("/nvme-subsystem/") && !d.hasPCIController():
		return "remote"
	case has("/virtual/block/") || place == "" && d.IsVirtual():
		return "virtual"
	case has("/usb") || d.Value("removable") == "1":
		return "removable"
	case strings.HasPrefix(d.Name, "nvme"):
		return "nvme"
	case strings.HasPrefix(d.Name, "pmem"):
		return "pmem"
	}
	return map[string]string{"0": "ssd", "1": "hdd"}[d.Value("queue/rotational")]
}

// hasPCIController is for an NVMe disk that may have several paths. Its device is the
// subsystem, which has a link to each controller.
func (d BlockDevice) hasPCIController() bool {
	return slices.ContainsFunc(d.tree.Names(d.dir, d.Name, "device"), func(entry string) bool {
		return strings.HasPrefix(entry, "nvme") && d.Value("device/"+entry+"/transport") == "pcie"
	})
}
