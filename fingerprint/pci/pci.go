// Package pci fingerprints the PCI devices that a workload may ask for, by kind and vendor.
package pci

import (
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "pci",
		Slow: true,
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"pci"}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		functions, _ := machine.PCIFunctions(tree)
		if len(functions) == 0 {
			return nil
		}
		r.SetInt("pci.count", len(functions))
		groups := map[string][]string{}
		for _, function := range functions {
			// A virtual function is a share of another device.
			kind := function.Kind()
			if kind == "" || function.IsVirtual() {
				continue
			}
			if vendor, device := function.ID("vendor"), function.ID("device"); vendor != "" && device != "" {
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
