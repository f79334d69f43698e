package host

import (
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// PCI reports pci.*: for each kind of device that a workload may ask for, how
// many each vendor has here, and their device IDs.
func PCI(cfg *setting.All) fingerprint.Fingerprinter {
	const dir = "sys/bus/pci/devices"
	return reading(cfg, func(tree *files.Tree, r *report) error {
		addresses := tree.Names(dir)
		if len(addresses) == 0 {
			return nil
		}
		r.setInt("pci.count", len(addresses))
		groups := map[string][]string{}
		for _, address := range addresses {
			id := func(file string) string { return strings.TrimPrefix(tree.Value(dir, address, file), "0x") }
			kind := pciKind(id("class"))
			if kind == "" {
				continue
			}
			if vendor, device := id("vendor"), id("device"); vendor != "" && device != "" {
				group := "pci." + kind + "." + vendor
				groups[group] = append(groups[group], device)
			}
		}
		for group, devices := range groups {
			r.setInt(group+".count", len(devices))
			r.set(group+".devices", strings.Join(sortedSet(devices), ","))
		}
		return nil
	})
}

// pciKind returns "" for bridges and the other chipset functions, of which a
// server has hundreds.
func pciKind(class string) string {
	switch {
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
