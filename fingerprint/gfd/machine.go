package gfd

import (
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

const pciDevices = "sys/bus/pci/devices"

// addMachine gives the labels that need no driver. The tree keeps each failed read.
func (l *labels) addMachine(tree *files.Tree) {
	const productName = "sys/class/dmi/id/product_name"
	switch name, known := tree.Lookup(productName); {
	case !known:
	case name == "" && !tree.Exists(productName):
		l.set("gpu.machine", "unknown")
	default:
		l.set("gpu.machine", clean(name))
	}
	// The time of the boot, since that of the run would make every run write to the Node.
	for line := range strings.Lines(tree.Value("proc/stat")) {
		if seconds, found := strings.CutPrefix(line, "btime "); found {
			l.set("gfd.timestamp", strings.TrimSpace(seconds))
		}
	}
}

func (l *labels) addSettings(strategy string) {
	l.set("mps.capable", "false")
	if strategy != strategyNone {
		l.set("mig.strategy", strategy)
	}
}

func (l *labels) addMode(tree *files.Tree, gpus []gpu) {
	mode := ""
	for _, g := range gpus {
		class, known := tree.Lookup(pciDevices, g.pci, "class")
		if !known {
			return
		}
		own := "unknown"
		switch class {
		case "0x030000":
			own = "graphics"
		case "0x030200":
			own = "compute"
		}
		if mode != "" && mode != own {
			own = "unknown"
		}
		mode = own
	}
	l.set("gpu.mode", mode)
}
