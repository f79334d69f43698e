// Package meta fingerprints what the config says about the machine.
package meta

import (
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "meta",
		Prefixes: []string{"meta.", "node."},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return newFingerprinter(setting.Of(s)), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(_ *files.Tree, r *collect.Report) error {
		for key, value := range cfg.Client.Meta {
			r.Facts["meta."+key] = value // an empty one was written on purpose
		}
		r.Set("node.class", cfg.Client.NodeClass)
		r.Set("node.pool", cfg.Client.NodePool)
		r.Set("node.datacenter", cfg.Datacenter)
		return nil
	})
}
