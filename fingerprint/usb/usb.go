// Package usb fingerprints the USB devices that a workload may ask for, by vendor.
package usb

import (
	"fmt"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "usb", Blocks: []string{"usb"}, Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		ignored := defaultIgnored()
		err := s.Decode(hclfile.Fields{"usb": func(block hclfile.Value) {
			block.Decode(hclfile.Fields{"ignore_classes": hclfile.List(&ignored, parseClass)})
		}})
		return fingerprint.WithHints(newFingerprinter(s.Root(), ignored), fingerprint.Hints{Subsystems: []string{"usb"}}), err
	}}
}

// defaultIgnored are input devices, storage and hubs. A server's remote console plugs those in.
func defaultIgnored() []string { return []string{"03", "08", "09"} }

func parseClass(text string) (string, error) {
	class := strings.ToLower(text)
	if len(class) != 2 || !setting.MadeOf(class, "0123456789abcdef") {
		return "", fmt.Errorf(`%q is not a USB class; write two hex digits, such as "09"`, text)
	}
	return class, nil
}

func newFingerprinter(root string, ignored []string) fingerprint.Fingerprinter {
	return collect.Under(root, func(tree *files.Tree, r *collect.Report) error {
		byVendor, count := map[string][]string{}, 0
		for _, device := range machine.USBDevices(tree) {
			if !slices.ContainsFunc(device.Classes(), func(class string) bool { return !slices.Contains(ignored, class) }) {
				continue
			}
			if vendor, product := device.IDs(); vendor != "" && product != "" {
				byVendor[vendor] = append(byVendor[vendor], product)
				count++
			}
		}
		if count > 0 {
			r.SetInt("usb.count", count)
		}
		for vendor, products := range byVendor {
			r.SetInt("usb."+vendor+".count", len(products))
			r.Set("usb."+vendor+".devices", strings.Join(collect.SortedSet(products), ","))
		}
		// A device that could not be read would make a count too low.
		return tree.Unreadable()
	})
}
