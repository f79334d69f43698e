// Package block fingerprints the disks.
package block

import (
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/machine"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "block", Blocks: []string{"block"}, Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		var chosen []string
		err := s.Decode(hclfile.Fields{"block": func(block hclfile.Value) { block.Decode(hclfile.Fields{"devices": hclfile.Strings(&chosen)}) }})
		return fingerprint.WithHints(newFingerprinter(s.Root(), chosen), fingerprint.Hints{Subsystems: []string{"block"}}), err
	}}
}

// newFingerprinter counts no disks, since a cloud attaches each container's volume as one.
func newFingerprinter(root string, chosen []string) fingerprint.Fingerprinter {
	return collect.Under(root, func(tree *files.Tree, r *collect.Report) error {
		devices, found := machine.BlockDevices(tree)
		if !found {
			return nil
		}
		present := map[string]bool{}
		for _, device := range devices {
			kind := device.Kind()
			present[kind] = true
			if kind != "" && glob.Any(chosen, device.Name) {
				describe(r, device, kind)
			}
		}
		for _, kind := range []string{"nvme", "ssd", "hdd", "pmem"} {
			r.Set("block."+kind+".present", strconv.FormatBool(present[kind]))
		}
		// A disk that could not be read would look absent.
		return tree.Unreadable()
	})
}

func describe(r *collect.Report, device machine.BlockDevice, kind string) {
	const sectorSize = 512 // in sysfs, whatever the disk's own
	prefix := "block.device." + device.Name + "."
	r.Set(prefix+"kind", kind)
	r.Set(prefix+"model", device.Value("device/model"))
	r.Set(prefix+"zoned", device.Value("queue/zoned"))
	if dax, found := device.Find("queue/dax"); found {
		r.Set(prefix+"dax", strconv.FormatBool(dax == "1"))
	}
	if sectors, err := strconv.ParseUint(device.Value("size"), 10, 54); err == nil {
		r.Set(prefix+"totalbytes", strconv.FormatUint(sectors*sectorSize, 10))
	}
}
