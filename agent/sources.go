package agent

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/fingerprint/cni"
	"github.com/whorl-agent/whorl/internal/fingerprint/gpu"
	"github.com/whorl-agent/whorl/internal/fingerprint/host"
	"github.com/whorl-agent/whorl/internal/fingerprint/imex"
	"github.com/whorl-agent/whorl/internal/fingerprint/network"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// sources holds what outlives a reload. Built-in fingerprinters do not: they are
// made anew from each config.
type sources struct {
	plugins *cni.Cache
	nvidia  *nvidia.Query
	extra   map[string]fingerprint.Fingerprinter
}

func newSources(options Options, root string) *sources {
	return &sources{plugins: cni.NewCache(), nvidia: nvidia.NewQuery(root, options.NVMLHelper), extra: maps.Clone(options.Fingerprinters)}
}

// builtIn lists whorl's own fingerprinters.
func (s *sources) builtIn(cfg *config.Config) []client.Source {
	return []client.Source{
		{Name: "cni", Fingerprinter: cni.New(cfg, s.plugins)},
		{Name: "network", Fingerprinter: network.New(cfg)},
		{Name: "gpu", Fingerprinter: gpu.New(s.nvidia), Slow: true},
		{Name: "imex", Fingerprinter: imex.New(s.nvidia), Slow: true},
		{Name: "cpu", Fingerprinter: host.CPU(cfg)},
		{Name: "memory", Fingerprinter: host.Memory(cfg)},
		{Name: "host", Fingerprinter: host.System(cfg)},
		{Name: "storage", Fingerprinter: host.Storage(cfg)},
		{Name: "cgroup", Fingerprinter: host.Cgroup(cfg)},
		{Name: "pci", Fingerprinter: host.PCI(cfg)},
		{Name: "platform", Fingerprinter: host.Platform(cfg)},
		{Name: "meta", Fingerprinter: host.Meta(cfg)},
	}
}

func (s *sources) plan(cfg *config.Config) (client.Plan, error) {
	all := s.builtIn(cfg)
	for _, name := range slices.Sorted(maps.Keys(s.extra)) {
		if slices.ContainsFunc(all, func(other client.Source) bool { return other.Name == name }) {
			return client.Plan{}, fmt.Errorf("two fingerprinters are named %q; rename one", name)
		}
		all = append(all, client.Source{Name: name, Fingerprinter: s.extra[name]})
	}
	for i, source := range all {
		allowed := len(cfg.Client.Allowlist) == 0 || slices.Contains(cfg.Client.Allowlist, source.Name)
		if !allowed || slices.Contains(cfg.Client.Denylist, source.Name) {
			all[i].Fingerprinter = nil
		}
	}
	return client.Plan{NodeName: cfg.Name, Sources: all, StaleAfter: cfg.StaleAfter}, nil
}

func (s *sources) close(log hclog.Logger) {
	for name, fingerprinter := range s.extra {
		if closer, ok := fingerprinter.(io.Closer); ok {
			if err := closer.Close(); err != nil {
				log.Warn("closing a fingerprinter failed", "name", name, "error", err)
			}
		}
	}
}

// Fingerprint describes the machine once. It needs no running agent and writes no
// state. Problems are in the node's statuses; only the config's warnings are logged.
func Fingerprint(ctx context.Context, options Options) (*client.Node, error) {
	a, err := New(options)
	if err != nil {
		return nil, err
	}
	defer a.sources.close(a.log)
	a.logConfigWarnings(a.config)
	plan, err := a.sources.plan(a.config)
	if err != nil {
		return nil, err
	}
	manager := client.NewFingerprintManager(nil)
	defer manager.Close()
	if _, err := manager.Reload("start", plan).Wait(ctx); err != nil {
		return nil, err
	}
	node := *manager.Store().Node()
	node.Index = 1 // how many steps the facts arrived in is chance
	return &node, nil
}
