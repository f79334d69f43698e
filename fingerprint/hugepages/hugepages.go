// Package hugepages fingerprints the pools of huge pages.
package hugepages

import (
	"path/filepath"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "hugepages", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		var hints fingerprint.Hints
		for _, path := range machine.HugePageSettings() {
			hints.Paths = append(hints.Paths, filepath.Join(s.Root(), path))
		}
		return fingerprint.WithHints(collect.Under(s.Root(), read), hints), nil
	}}
}

func read(tree *files.Tree, r *collect.Report) error {
	pools := machine.HugePagePools(tree)
	total, allKnown := int64(0), len(pools) > 0
	for _, pool := range pools {
		key := "hugepages." + pool.Size + ".count"
		pages, known := pool.PersistentPages()
		if !known {
			r.CannotTell(key, "hugepages.totalbytes")
			allKnown = false
			continue
		}
		r.SetInt(key, pages)
		total += int64(pages) * int64(pool.KiB) * 1024
	}
	if allKnown {
		r.Set("hugepages.totalbytes", strconv.FormatInt(total, 10))
	}
	return tree.Unreadable()
}
