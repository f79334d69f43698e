// Package gpu reports a machine's NVIDIA GPUs, and their health as the driver, sysfs and
// the kernel log show it.
//
// These always hold:
//
//   - A fault in the kernel log reaches the facts without waiting for the driver.
//   - Such a fault never changes usable or gpu.count.
//   - On a machine with no GPU the kernel log is not opened, and nothing is saved.
package gpu

import (
	"errors"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source and its block, gpu { ... }. It shares the driver's answers
// with the source imex.
func Plugin(driver func(root string) *nvidia.Query) fingerprint.Plugin {
	return fingerprint.Plugin{Name: "gpu", Blocks: []string{"gpu"}, Slow: true, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		classes, err := decodeClasses(s)
		return newFingerprinter(config{query: driver(s.Root()), classes: classes, agent: setting.Of(s)}), err
	}}
}

// config is what one reading of the config gives the source.
type config struct {
	query   *nvidia.Query
	classes classes
	agent   *setting.All
}

// Reload takes over the config of the fingerprinter that New made from s, because the
// source imex has that one's query.
func (f *fingerprinter) Reload(s fingerprint.Settings) error {
	f.configure(s.(*setting.Source).Fingerprinter.(*fingerprinter).config)
	return nil
}

func decodeClasses(s fingerprint.Settings) (classes, error) {
	var c classes
	var last hclfile.Value
	err := s.Decode(hclfile.Fields{"gpu": func(block hclfile.Value) {
		last = block
		block.Decode(hclfile.Fields{"ignore_xids": hclfile.List(&c.ignored, parseXid), "fatal_xids": hclfile.List(&c.fatal, parseXid)})
	}})
	for _, xid := range c.ignored {
		if slices.Contains(c.fatal, xid) {
			last.Errorf("Xid %d is in both ignore_xids and fatal_xids; remove it from one", xid)
			return c, setting.ErrReported
		}
	}
	return c, err
}

func parseXid(text string) (int, error) {
	xid, err := strconv.Atoi(text)
	if err != nil || xid < 1 || xid > maxCode {
		return 0, errors.New("must be numbers of Xids or SXids, from 1 to 99999; write a list such as [31, 119]")
	}
	return xid, nil
}
