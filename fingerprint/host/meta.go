package host

import (
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Meta reports what the config says of this machine: meta.* and node.*.
func Meta(cfg *setting.All) fingerprint.Fingerprinter {
	return reading(cfg, func(_ *files.Tree, r *report) error {
		for key, value := range cfg.Client.Meta {
			r.Facts["meta."+key] = value // an empty one was written on purpose
		}
		r.set("node.class", cfg.Client.NodeClass)
		r.set("node.pool", cfg.Client.NodePool)
		r.set("node.datacenter", cfg.Datacenter)
		return nil
	})
}
