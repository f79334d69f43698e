// Package iommu fingerprints the IOMMU, which a device needs to be passed to a guest.
package iommu

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "iommu", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(collect.Under(s.Root(), read), fingerprint.Hints{Subsystems: []string{"iommu"}}), nil
	}}
}

func read(tree *files.Tree, r *collect.Report) error {
	if !tree.Exists("sys/class") {
		r.CannotTell("iommu.")
		return nil
	}
	units := machine.IOMMUs(tree)
	r.Set("iommu.enabled", strconv.FormatBool(len(units) > 0))
	for _, unit := range units {
		switch {
		case strings.HasPrefix(unit, "dmar"):
			r.Set("iommu.type", "intel")
		case strings.HasPrefix(unit, "ivhd"):
			r.Set("iommu.type", "amd")
		case strings.HasPrefix(unit, "smmu"):
			r.Set("iommu.type", "arm")
		}
	}
	return tree.Unreadable()
}
