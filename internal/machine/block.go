package machine

import "github.com/whorl-agent/whorl/internal/files"

// A BlockDevice is a whole disk, not a partition.
type BlockDevice struct{ Device }

// BlockDevices lists them in name order, virtual ones too.
func BlockDevices(tree *files.Tree) (devices []BlockDevice, found bool) {
	return list[BlockDevice](tree, "sys/block")
}
