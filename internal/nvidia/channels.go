package nvidia

import (
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// Channels returns the numbers of the IMEX channels that have a device file, in
// order. It starts no child.
func (q *Query) Channels() ([]int, error) {
	tree := files.NewTree(q.root)
	var channels []int
	for _, name := range tree.Names("dev/nvidia-caps-imex-channels") {
		digits, isChannel := strings.CutPrefix(name, "channel")
		if n, err := strconv.ParseUint(digits, 10, 31); isChannel && err == nil {
			channels = append(channels, int(n))
		}
	}
	slices.Sort(channels)
	return channels, tree.Err()
}
