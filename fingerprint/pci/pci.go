// Package pci fingerprints the PCI devices that a workload may ask for, by kind and vendor.
package pci

import (
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "pci",
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"pci"}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	const dir = "sys/bus/pci/devices"
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		addresses := tree.Names(dir)
		if len(addresses) == 0 {
			return nil
		}
		r.SetInt("pci.count", len(addresses))
		groups := map[string][]string{}
		for _, address := range addresses {
			id := func(file string) string { return strings.TrimPrefix(tree.Value(dir, address, file), "0x") }
			kind := pciKind(id("class"))
			// A virtual function is a share of another device. It lacks the link to that device
			// while it is added or removed, but since Linux 5.13 it has a file of its own too.
			if kind == "" || tree.HasEntry(dir, address, "physfn") || tree.HasEntry(dir, address, "sriov_vf_msix_count") {
				continue
			}
			if vendor, device := id("vendor"), id("device"); vendor != "" && device != "" {
				group := "pci." + kind + "." + vendor
				groups[group] = append(groups[group], device)
			}
		}
		for group, devices := range groups {
			r.SetInt(group+".count", len(devices))
			r.Set(group+".devices", strings.Join(collect.SortedSet(devices), ","))
		}
		// A device that could not be read would make a count too low.
		return tree.Unreadable()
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
