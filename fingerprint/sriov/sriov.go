// Package sriov fingerprints SR-IOV virtual functions. It counts them on the PCI bus, since
// their network links move into containers.
package sriov

import (
	"cmp"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "sriov", Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(collect.Under(s.Root(), read), fingerprint.Hints{Subsystems: []string{"pci"}}), nil
	}}
}

func read(tree *files.Tree, r *collect.Report) error {
	functions, _ := machine.PCIFunctions(tree)
	sums := map[string]int{}
	for _, function := range functions {
		possible := collect.Number(function.Value("sriov_totalvfs"))
		if possible == 0 {
			continue
		}
		vendor := function.ID("vendor")
		if vendor == "" { // it is being removed
			continue
		}
		made := function.Value("sriov_numvfs")
		if function.IsLosingVFs(".", made) {
			r.RecheckAfter = machine.VFRecheck
		}
		for _, prefix := range []string{"sriov.", "sriov." + cmp.Or(function.Kind(), "other") + "." + vendor + "."} {
			sums[prefix+"totalvfs"] += possible
			sums[prefix+"numvfs"] += collect.Number(made)
		}
	}
	for key, sum := range sums {
		r.SetInt(key, sum)
	}
	// A device that could not be read would make a sum too low.
	return tree.Unreadable()
}
