package worker

import (
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/nfd"
)

// The attributes that can be part of a device's label, in the order in which they join.
func pciFields() []string {
	return []string{"class", "vendor", "device", "subsystem_vendor", "subsystem_device"}
}
func usbFields() []string { return []string{"class", "vendor", "device", "serial"} }

func readPCI(r *reading) {
	functions, found := machine.PCIFunctions(r.tree)
	if !found {
		return
	}
	hasIOMMU := len(machine.IOMMUs(r.tree)) > 0
	var instances []nfd.Instance
	kept := make(map[pciKey]nfd.Instance, len(functions))
	for _, function := range functions {
		key := pciKey{function.Name, function.Inode()}
		instance, known := r.config.cache.pci[key]
		if !known {
			if instance, found = readPCIFunction(function); !found {
				continue
			}
		}
		instances = append(instances, instance)
		// A driver may lower the number of virtual functions, and a new function is listed
		// before it has its IOMMU group. The rest stays as it is.
		_, hasVFs := instance.Attributes["sriov_totalvfs"]
		if _, hasGroup := instance.Attributes["iommu_group/type"]; !hasVFs && hasGroup == hasIOMMU {
			kept[key] = instance
		}
	}
	r.config.cache.pci = kept
	r.setInstances("pci.device", instances)
}

func readPCIFunction(function machine.PCIFunction) (instance nfd.Instance, found bool) {
	attributes := map[string]string{}
	for _, file := range pciFields() {
		if attributes[file] = function.ID(file); attributes[file] == "" {
			return nfd.Instance{}, false
		}
	}
	for _, file := range []string{"sriov_totalvfs", "iommu_group/type", "iommu/intel-iommu/version"} {
		if value, found := function.Find(file); found {
			attributes[file] = value
		}
	}
	return nfd.Instance{Attributes: attributes}, true
}

func readUSB(r *reading) {
	var instances []nfd.Instance
	for _, device := range machine.USBDevices(r.tree) {
		vendor, product := device.IDs()
		if product == "" {
			continue
		}
		serial := device.Value("serial")
		for _, class := range device.Classes() {
			attributes := map[string]string{"class": class, "vendor": vendor, "device": product, "serial": serial}
			maps.DeleteFunc(attributes, func(_, value string) bool { return value == "" })
			instances = append(instances, nfd.Instance{Attributes: attributes})
		}
	}
	r.setInstances("usb.device", instances)
}

func pciLabels(r *reading) map[string]string { return r.config.pci.labels(r.instances("pci.device")) }
func usbLabels(r *reading) map[string]string { return r.config.usb.labels(r.instances("usb.device")) }

// A busConfig says which devices get a label, and what its name is made of.
type busConfig struct{ classes, fields []string }

func (c busConfig) labels(devices []nfd.Instance) map[string]string {
	labels := map[string]string{}
	for _, device := range devices {
		isOf := func(class string) bool { return strings.HasPrefix(device.Attributes["class"], strings.ToLower(class)) }
		if !slices.ContainsFunc(c.classes, isOf) {
			continue
		}
		var parts []string
		for _, field := range c.fields {
			parts = append(parts, device.Attributes[field])
		}
		name := strings.Join(parts, "_")
		labels[name+".present"] = "true"
		_, hasVFs := device.Attributes["sriov_totalvfs"]
		setIf(labels, name+".sriov.capable", hasVFs)
	}
	return labels
}
