package agent

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/fingerprint/cni"
	"github.com/whorl-agent/whorl/fingerprint/dra"
	"github.com/whorl-agent/whorl/fingerprint/external"
	"github.com/whorl-agent/whorl/fingerprint/gpu"
	"github.com/whorl-agent/whorl/fingerprint/host"
	"github.com/whorl-agent/whorl/fingerprint/imex"
	"github.com/whorl-agent/whorl/fingerprint/network"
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

// builtIn lists whorl's own fingerprinters, and what makes each look again.
func (s *sources) builtIn(cfg *config.Config) []client.Source {
	onUevents := func(f fingerprint.Fingerprinter, subsystems ...string) fingerprint.Fingerprinter {
		return fingerprint.WithHints(f, fingerprint.Hints{Subsystems: subsystems})
	}
	under := func(paths ...string) []string {
		for i, path := range paths {
			paths[i] = filepath.Join(cfg.Root, path)
		}
		return paths
	}
	// The driver sends no uevents of its own, but makes these files as it changes.
	nvidiaHints := fingerprint.Hints{Subsystems: []string{"pci"}, Paths: under("dev/nvidiactl", "dev/nvidia-caps", "dev/nvidia-caps-imex-channels")}
	networkHints := fingerprint.Hints{Network: true, Subsystems: []string{"infiniband"}}
	hostHints := fingerprint.Hints{Paths: under("etc/os-release", "usr/lib/os-release", "etc/hostname")}

	return []client.Source{
		{Name: "cni", Fingerprinter: cni.New(cfg, s.plugins)},
		{Name: "network", Fingerprinter: fingerprint.WithHints(network.New(cfg), networkHints)},
		{Name: "gpu", Fingerprinter: fingerprint.WithHints(gpu.New(s.nvidia), nvidiaHints), Slow: true},
		{Name: "imex", Fingerprinter: fingerprint.WithHints(imex.New(s.nvidia), nvidiaHints), Slow: true},
		{Name: "dra", Fingerprinter: dra.New(cfg), Slow: true},
		{Name: "cpu", Fingerprinter: onUevents(host.CPU(cfg), "cpu", "node")},
		{Name: "memory", Fingerprinter: onUevents(host.Memory(cfg), "memory")},
		{Name: "host", Fingerprinter: fingerprint.WithHints(host.System(cfg), hostHints)},
		{Name: "storage", Fingerprinter: onUevents(host.Storage(cfg), "block")},
		{Name: "cgroup", Fingerprinter: host.Cgroup(cfg)},
		{Name: "pci", Fingerprinter: onUevents(host.PCI(cfg), "pci")},
		{Name: "platform", Fingerprinter: host.Platform(cfg)},
		{Name: "meta", Fingerprinter: host.Meta(cfg)},
	}
}

// watchHints returns what to watch for each source that runs.
func watchHints(plan client.Plan) map[string]fingerprint.Hints {
	hints := map[string]fingerprint.Hints{}
	for _, source := range plan.Sources {
		if plan.ReloadOnly || source.Fingerprinter == nil {
			continue
		}
		hints[source.Name] = fingerprint.Hints{}
		if watcher, ok := source.Fingerprinter.(fingerprint.Watcher); ok {
			hints[source.Name] = watcher.Watch()
		}
	}
	return hints
}

// plan applies the allow and deny lists to all but the given sources.
func (s *sources) plan(cfg *config.Config, always []client.Source) (client.Plan, error) {
	all := s.builtIn(cfg)
	for _, settings := range cfg.Externals {
		all = append(all, client.Source{Name: settings.Name, Fingerprinter: external.New(settings, cfg.Root), Timeout: settings.Timeout, Slow: true})
	}
	for _, name := range slices.Sorted(maps.Keys(s.extra)) {
		all = append(all, client.Source{Name: name, Fingerprinter: s.extra[name]})
	}
	for i, source := range all {
		allowed := len(cfg.Client.Allowlist) == 0 || slices.Contains(cfg.Client.Allowlist, source.Name)
		if !allowed || slices.Contains(cfg.Client.Denylist, source.Name) {
			all[i].Fingerprinter = nil
		}
	}
	for i, source := range all {
		reserved := slices.Contains([]string{daemonSource, peersSource, packageSource}, source.Name)
		if reserved || slices.ContainsFunc(all[:i], func(other client.Source) bool { return other.Name == source.Name }) {
			return client.Plan{}, fmt.Errorf("two fingerprinters are named %q; rename one", source.Name)
		}
	}
	return client.Plan{NodeName: cfg.Name, Sources: append(all, always...), StaleAfter: cfg.StaleAfter, ReloadOnly: !cfg.Watch.Enabled}, nil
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
	plan, err := a.sources.plan(a.config, nil)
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
