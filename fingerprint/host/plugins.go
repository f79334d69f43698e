package host

import (
	"path/filepath"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
)

// CPUPlugin declares the source cpu.
func CPUPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "cpu", Prefixes: []string{"cpu.", "numa."}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(CPU(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"cpu", "node"}}), nil
	}}
}

// MemoryPlugin declares the source memory.
func MemoryPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "memory", New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(Memory(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"memory"}}), nil
	}}
}

// Plugin declares the source host.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "host", Prefixes: []string{"os.", "kernel.", "hostname"}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		var hints fingerprint.Hints
		for _, path := range []string{"etc/os-release", "usr/lib/os-release", "etc/hostname"} {
			hints.Paths = append(hints.Paths, filepath.Join(s.Root(), path))
		}
		return fingerprint.WithHints(System(setting.Of(s)), hints), nil
	}}
}

// StoragePlugin declares the source storage.
func StoragePlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "storage", New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(Storage(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"block"}}), nil
	}}
}

// CgroupPlugin declares the source cgroup.
func CgroupPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "cgroup", Prefixes: []string{"cgroup.", "os.cgroups."}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return Cgroup(setting.Of(s)), nil
	}}
}

// PCIPlugin declares the source pci.
func PCIPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "pci", New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return fingerprint.WithHints(PCI(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"pci"}}), nil
	}}
}

// PlatformPlugin declares the source platform.
func PlatformPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "platform", New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return Platform(setting.Of(s)), nil
	}}
}

// MetaPlugin declares the source meta.
func MetaPlugin() fingerprint.Plugin {
	return fingerprint.Plugin{Name: "meta", Prefixes: []string{"meta.", "node."}, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		return Meta(setting.Of(s)), nil
	}}
}
