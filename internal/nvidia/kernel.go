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
	procDir       string // its directory in procfs, which gives the rest
	model, uuid   string
	excluded      bool
	narrowedLink  string
}

// readKernel lists the cards. It opens no file that makes the driver ask a card, so it
// returns also while the driver hangs.
func readKernel(root string) (kernel, error) {
	tree := files.NewTree(root)
	version, _, _ := strings.Cut(tree.Value(procDriver, "version"), "\n")
	k := kernel{
		driverLoaded:  driverLoaded(tree, root),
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
			k.card(pci).procDir = name
		}
	}
	slices.SortFunc(k.cards, func(a, b card) int { return comparePCI(a.pci, b.pci) })
	return k, tree.Err()
}

func driverLoaded(tree *files.Tree, root string) bool {
	return tree.Exists(procDriver) || tree.Exists("dev/nvidiactl") ||
		tree.Exists("dev/nvgpu") || tree.Exists("dev/nvhost-gpu") || // Jetson
		tree.Exists("dev/dxg") && findLibrary(root) != "" // WSL, which has no kernel module
}

// readInformation adds each card's link, and what the kernel module says of those that it lists.
func (k *kernel) readInformation(root string) error {
	tree := files.NewTree(root)
	for i := range k.cards {
		c := &k.cards[i]
		if !c.setAside() {
			c.narrowedLink = narrowedLink(tree, c.pci)
		}
		if c.listed() {
			c.readInformation(tree.Value(procDriver, "gpus", c.procDir, "information"))
		}
	}
	return tree.Err()
}

// report has the cards, with no verdict on any.
func (k *kernel) report() Report {
	report := Report{DriverVersion: k.driverVersion, OnBus: k.onBus}
	for _, c := range k.cards {
		report.GPUs = append(report.GPUs, c.gpu())
	}
	return report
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

// listed reports whether NVIDIA's kernel module knows the card.
func (c *card) listed() bool { return c.procDir != "" }

func (c *card) gpu() GPU {
	return GPU{PCI: c.pci, NUMANode: c.numaNode, Model: c.model, UUID: c.uuid, SetAside: c.setAsideOnPurpose()}
}

// judge completes the health of the card's GPU. One that has no verdict yet is not usable.
func (c *card) judge(gpu *GPU) {
	switch gpu.SetAside = c.setAsideOnPurpose() && !gpu.Usable; {
	case gpu.SetAside:
		gpu.Health, gpu.Reason = HealthUnknown, c.whyUnusable()
	case gpu.Health == "":
		gpu.Health, gpu.Reason = Failed, gpu.Problem
	}
	if c.narrowedLink != "" && !gpu.SetAside {
		gpu.degrade(c.narrowedLink)
	}
}

// setAsideOnPurpose leaves out a card that nouveau holds, which is usually a mistake.
func (c *card) setAsideOnPurpose() bool {
	return c.excluded || strings.Contains(c.driver, "vfio") || c.driver == "pci-stub" || c.driver == "pciback"
}

// setAside reports whether the card is kept from NVIDIA's driver.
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
