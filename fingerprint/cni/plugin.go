package cni

import (
	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source and its block, cni_network "NAME" { ... }.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "cni",
		Prefixes: []string{"cni.", "plugins.cni."},
		Blocks:   []string{"cni_network"},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			f := &fingerprinter{cache: newCache(), wake: make(chan struct{}, 1)}
			return f, f.Reload(s)
		},
	}
}

// Reload keeps only the cache of what binaries answered.
func (f *fingerprinter) Reload(s fingerprint.Settings) error {
	networks := setting.Drafts[*setting.Probe]{}
	err := s.Decode(hclfile.Fields{"cni_network": hclfile.Labelled(func(block hclfile.Value) {
		if name := block.Key; !setting.MadeOf(name, setting.Alphanumerics+"_.-") || !setting.MadeOf(name[:1], setting.Alphanumerics) {
			block.Errorf(`cni_network %q is not a CNI network's name; use the "name" in the network's file`, name)
		}
		block.Decode(hclfile.Fields{"ready": setting.Ready(networks.Open(block, nil))})
	})})
	probes := map[string]setting.Probe{}
	for _, name := range networks.Labels() {
		if network := networks[name]; network.Value == nil {
			network.At.Errorf(`cni_network %q has no probe; add ready { socket = "..." }, or command, tcp or http`, name)
		} else {
			probes[name] = *network.Value
		}
	}
	f.configure(setting.Of(s), probes)
	return err
}

func (f *fingerprinter) configure(cfg *setting.All, probes map[string]setting.Probe) {
	f.root, f.configDirs, f.path = cfg.Root, cfg.Client.CNIConfigDirs, cfg.Client.CNIPath
	f.grace, f.checker = grace{}, newChecker(probes, f.wake)
}

// Persist keeps the cache in stateDir until Release.
func (f *fingerprinter) Persist(stateDir string, log hclog.Logger) error {
	return f.cache.Persist(stateDir, log)
}

// Release stops writing in stateDir.
func (f *fingerprinter) Release() { f.cache.Release() }
