package machine

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

// A USBDevice is named by its port, such as "1-2.3". A root hub is named like "usb1".
type USBDevice struct{ Device }

// USBDevices lists them in name order.
func USBDevices(tree *files.Tree) []USBDevice {
	devices, _ := list[USBDevice](tree, "sys/bus/usb/devices")
	return slices.DeleteFunc(devices, func(d USBDevice) bool { return isUSBInterface(d.Name) })
}

func isUSBInterface(name string) bool { return strings.Contains(name, ":") }

// IDs returns four hex digits each. They are empty for a device that is being removed.
func (d USBDevice) IDs() (vendor, product string) { return d.Value("idVendor"), d.Value("idProduct") }

// Classes returns the device's class. If it leaves that to its interfaces, it returns the
// class of each of those.
func (d USBDevice) Classes() (classes []string) {
	if class := d.Value("bDeviceClass"); class != "00" {
		return []string{class}
	}
	for _, entry := range d.tree.Names(d.dir, d.Name) {
		if !isUSBInterface(entry) {
			continue
		}
		if class, found := d.Find(entry + "/bInterfaceClass"); found {
			classes = append(classes, class)
		}
	}
	return classes
}
