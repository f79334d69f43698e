package cni

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// The runtimes whose rules whorl knows.
const (
	containerd = "containerd"
	crio       = "crio"
	nomad      = "nomad"
)

const (
	nomadConfigDir      = "/opt/cni/config"
	kubernetesConfigDir = "/etc/cni/net.d"

	everyNetwork          = "*"
	defaultInterval       = 10 * time.Second
	defaultAttachInterval = 10 * time.Minute
)

// settings are what one config says to this source.
type settings struct {
	runtime    string
	host       host
	configDirs []string
	path       []string
	stateDir   string
	watching   bool                       // the source runs between reloads
	blocks     map[string]networkSettings // by label
}

// networkSettings are a cni_network block. What it does not set is zero.
type networkSettings struct {
	probe          *setting.Probe
	interval       time.Duration
	attachTest     *bool
	attachInterval time.Duration
	ignorePlugins  []string
}

func decodeSettings(s fingerprint.Settings) (settings, error) {
	var runtime string
	drafts := setting.Drafts[networkSettings]{}
	err := s.Decode(hclfile.Fields{
		"cni": func(block hclfile.Value) {
			block.Decode(hclfile.Fields{"runtime": hclfile.OneOf(&runtime, containerd, crio, nomad)})
		},
		"cni_network": hclfile.Labelled(func(block hclfile.Value) { decodeNetwork(block, drafts.Open(block, networkSettings{})) }),
	})
	blocks := map[string]networkSettings{}
	for label, draft := range drafts {
		blocks[label] = draft.Value
	}
	return newSettings(setting.Of(s), runtime, blocks), err
}

func decodeNetwork(block hclfile.Value, into *networkSettings) {
	if block.Key != everyNetwork && checkName(block.Key) != nil {
		block.Errorf(`cni_network %q is not a CNI network's name; use the "name" in the network's file, or "*" for every network`, block.Key)
	}
	block.Decode(hclfile.Fields{
		"ready":    setting.Ready(&into.probe),
		"interval": hclfile.PositiveDuration(&into.interval),
		"attach_test": func(v hclfile.Value) {
			into.attachTest = new(bool)
			hclfile.Bool(into.attachTest)(v)
		},
		"attach_interval": hclfile.PositiveDuration(&into.attachInterval),
		"ignore_plugins": hclfile.List(&into.ignorePlugins, func(name string) (string, error) {
			if name == "" || !isFileName(name) {
				return "", fmt.Errorf(`cannot hold %q; write the "type" that the network's file gives`, name)
			}
			return name, nil
		}),
	})
}

func newSettings(all *setting.All, runtime string, blocks map[string]networkSettings) settings {
	s := settings{
		runtime: runtime, host: newHost(all.Root), stateDir: all.StateDir, watching: all.Watch.Enabled, blocks: blocks,
		configDirs: all.Client.CNIConfigDirs, path: all.Client.CNIPath,
	}
	if runtime == "" {
		if s.runtime = containerd; all.BesideNomad {
			s.runtime = nomad
		}
	}
	// The default directories were chosen before the runtime was known.
	if forNomad := s.runtime == nomad; forNomad != all.BesideNomad {
		assumedConfig, assumedPath := setting.DefaultCNIDirs(all.Root, all.BesideNomad)
		configDirs, path := setting.DefaultCNIDirs(all.Root, forNomad)
		if slices.Equal(s.configDirs, assumedConfig) {
			s.configDirs = configDirs
		}
		if slices.Equal(s.path, assumedPath) {
			s.path = path
		}
	}
	return s
}

// forNetwork lays a network's own block over the one for every network, and the defaults.
func (s settings) forNetwork(name string) networkSettings {
	own, every := s.blocks[name], s.blocks[everyNetwork]
	return networkSettings{
		probe:          cmp.Or(own.probe, every.probe),
		interval:       cmp.Or(own.interval, every.interval, defaultInterval),
		attachTest:     cmp.Or(own.attachTest, every.attachTest),
		attachInterval: cmp.Or(own.attachInterval, every.attachInterval, defaultAttachInterval),
		ignorePlugins:  slices.Concat(own.ignorePlugins, every.ignorePlugins),
	}
}

func (s networkSettings) attaches() bool { return s.attachTest != nil && *s.attachTest }

func (s networkSettings) ignores(plugin string) bool { return slices.Contains(s.ignorePlugins, plugin) }
