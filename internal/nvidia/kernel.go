package nvidia

import (
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	pciDevices = "sys/bus/pci/devices"
	procDriver = "proc/driver/nvidia"
)

// kernel is what sysfs and procfs say.
type kernel struct {
	driverLoaded  bool
	driverVersion string
	onBus         *int // nil where the bus is hidden, as in a sandbox
	cards         []card
}

// card is a GPU that the PCI bus or the kernel module knows.
type card struct {
	pci, numaNode string
	driver        string // the kernel driver that holds it
	listed        bool   // by NVIDIA's kernel module, which gives the rest
	model, uuid   string
	excluded      bool
}

func readKernel(root string) (kernel, error) {
	tree := files.NewTree(root)
	version, _, _ := strings.Cut(tree.Value(procDriver, "version"), "\n")
	k := kernel{
		// WSL has /dev/dxg and no kernel module.
		driverLoaded:  tree.Exists(procDriver) || tree.Exists("dev/nvidiactl") || tree.Exists("dev/dxg") && findLibrary(root) != "",
		driverVersion: versionIn(version),
	}

	devices := tree.Names(pciDevices)
	for _, pci := range devices {
		if isGPU(tree, pci) {
			k.cards = append(k.cards, readBusCard(tree, pci))
		}
	}
	if len(devices) > 0 {
		k.onBus = new(len(k.cards))
	}

	for _, name := range tree.Names(procDriver, "gpus") {
		if pci := pciAddress(name); pci != "" {
			k.card(pci).readInformation(tree.Value(procDriver, "gpus", name, "information"))
		}
	}
	slices.SortFunc(k.cards, func(a, b card) int { return comparePCI(a.pci, b.pci) })
	return k, tree.Err()
}

// card finds or adds the card at an address.
func (k *kernel) card(pci string) *card {
	i := slices.IndexFunc(k.cards, func(c card) bool { return c.pci == pci })
	if i < 0 {
		i, k.cards = len(k.cards), append(k.cards, card{pci: pci})
	}
	return &k.cards[i]
}

// isGPU leaves out NVSwitches, a card's audio function and its virtual functions.
func isGPU(tree *files.Tree, pci string) bool {
	if tree.Value(pciDevices, pci, "vendor") != "0x10de" {
		return false
	}
	class := tree.Value(pciDevices, pci, "class")
	return (strings.HasPrefix(class, "0x0300") || strings.HasPrefix(class, "0x0302")) &&
		tree.LinkName(pciDevices, pci, "physfn") == ""
}

func readBusCard(tree *files.Tree, pci string) card {
	c := card{pci: pci, driver: tree.LinkName(pciDevices, pci, "driver")}
	if node, err := strconv.Atoi(tree.Value(pciDevices, pci, "numa_node")); err == nil && node >= 0 {
		c.numaNode = strconv.Itoa(node)
	}
	return c
}

func (c *card) readInformation(text string) {
	c.listed = true
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		// The module prints these for what it has not read from the card.
		if value == "Unknown" || strings.Contains(value, "??") {
			continue
		}
		switch strings.TrimSpace(key) {
		case "Model":
			c.model = value
		case "GPU UUID":
			c.uuid = value
		case "GPU Excluded":
			c.excluded = value == "Yes"
		}
	}
}

func (c *card) gpu() GPU {
	return GPU{PCI: c.pci, NUMANode: c.numaNode, Model: c.model, UUID: c.uuid}
}

// setAside reports whether the card is kept from NVIDIA's driver on purpose.
func (c *card) setAside() bool {
	return c.excluded || c.driver != "" && c.driver != "nvidia"
}

// whyUnusable explains a card that the driver does not offer.
func (c *card) whyUnusable() string {
	switch {
	case c.excluded:
		return "the driver's NVreg_ExcludedGpus option excludes it"
	case c.setAside():
		return "it is bound to " + c.driver + ", not to the NVIDIA driver"
	default:
		return "the driver does not offer it; it has failed (see the kernel log) or is hidden from this container"
	}
}
