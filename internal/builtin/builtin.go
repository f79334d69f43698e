// Package builtin lists whorl's own sources and publishers.
package builtin

import (
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/fingerprint/block"
	"github.com/whorl-agent/whorl/fingerprint/cgroup"
	"github.com/whorl-agent/whorl/fingerprint/check"
	"github.com/whorl-agent/whorl/fingerprint/cni"
	"github.com/whorl-agent/whorl/fingerprint/cpu"
	"github.com/whorl-agent/whorl/fingerprint/dra"
	"github.com/whorl-agent/whorl/fingerprint/gfd"
	"github.com/whorl-agent/whorl/fingerprint/gpu"
	"github.com/whorl-agent/whorl/fingerprint/host"
	"github.com/whorl-agent/whorl/fingerprint/hugepages"
	"github.com/whorl-agent/whorl/fingerprint/imex"
	"github.com/whorl-agent/whorl/fingerprint/iommu"
	"github.com/whorl-agent/whorl/fingerprint/kernel"
	"github.com/whorl-agent/whorl/fingerprint/memory"
	"github.com/whorl-agent/whorl/fingerprint/meta"
	"github.com/whorl-agent/whorl/fingerprint/network"
	"github.com/whorl-agent/whorl/fingerprint/nfd"
	"github.com/whorl-agent/whorl/fingerprint/pci"
	"github.com/whorl-agent/whorl/fingerprint/platform"
	"github.com/whorl-agent/whorl/fingerprint/sriov"
	"github.com/whorl-agent/whorl/fingerprint/storage"
	"github.com/whorl-agent/whorl/fingerprint/usb"
	"github.com/whorl-agent/whorl/fingerprint/whorl"
	"github.com/whorl-agent/whorl/internal/nvidia"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/file"
	"github.com/whorl-agent/whorl/internal/publish/kubernetes"
	featurefile "github.com/whorl-agent/whorl/internal/publish/nfd"
	"github.com/whorl-agent/whorl/internal/publish/nomad"
)

// Sources returns the built-in sources, for one reading of the config. nvmlHelper is
// the command line of "whorl nvml-helper", or nil.
func Sources(nvmlHelper []string) []fingerprint.Plugin {
	driver := nvidia.Shared(nvmlHelper)
	return []fingerprint.Plugin{
		cni.Plugin(),
		network.Plugin(),
		gpu.Plugin(driver),
		imex.Plugin(driver),
		dra.Plugin(),
		cpu.Plugin(),
		memory.Plugin(),
		host.Plugin(),
		storage.Plugin(),
		cgroup.Plugin(),
		pci.Plugin(),
		platform.Plugin(),
		meta.Plugin(),
		whorl.Plugin(),
		check.Plugin(),
		gfd.Plugin(driver),
		block.Plugin(),
		hugepages.Plugin(),
		iommu.Plugin(),
		kernel.Plugin(),
		sriov.Plugin(),
		usb.Plugin(),
		nfd.Plugin(kubernetes.WatchRules),
	}
}

// Publishers returns every kind of publish block.
func Publishers() []publish.Kind {
	return []publish.Kind{
		file.Kind(),
		kubernetes.Kind(),
		featurefile.Kind(),
		nomad.Kind(),
	}
}
