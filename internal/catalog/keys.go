package catalog

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
)

// knownKeys are those of whorl's own sources, so that a slip in an expression shows with no
// machine to read. A * is a name, and the first may have dots. A test holds the list to the
// facts that the agent gives.
const knownKeys = `
	block.*.present block.device.*.dax block.device.*.kind block.device.*.model block.device.*.totalbytes block.device.*.zoned
	check.*.ok check.*.reason check.*.value
	cni.default_network cni.invalid_files cni.ready cni.reason cni.plugin.*.protocols plugins.cni.version.*
	cni.network.*.delegates cni.network.*.digest cni.network.*.file cni.network.*.plugins cni.network.*.ready
	cni.network.*.reason cni.network.*.version cni.network.*.versions
	cpu.arch cpu.features cpu.frequency cpu.frequency.efficiency cpu.frequency.performance cpu.modelname cpu.numcores
	cpu.numcores.efficiency cpu.numcores.performance cpu.reservablecores cpu.totalcompute cpu.type cpu.usablecompute cpu.vendor
	daemon.*.state dra.driver.*.healthy dra.driver.*.instances dra.driver.*.reason
	gpu.count gpu.cuda_version gpu.detected gpu.driver_version gpu.healthy gpu.mig.*.count gpu.model gpu.source
	gpu.*.compute_capability gpu.*.health gpu.*.memory_mib gpu.*.mig_enabled gpu.*.model gpu.*.numa_node gpu.*.pci gpu.*.reason gpu.*.usable
	hugepages.totalbytes hugepages.*.count iommu.enabled iommu.type kernel.config.* kernel.module.*.loaded
	imex.channels imex.clique imex.fabric_health imex.fabric_state imex.peers imex.ready
	kernel.arch kernel.landlock kernel.name kernel.version memory.totalbytes meta.*
	network.interface network.link.*.driver network.link.*.mtu network.link.*.speed_mbps network.link.*.up
	node.class node.datacenter node.pool numa.node.count numa.*.cores
	nomad.driver.*.healthy nomad.eligible nomad.network.*.loaded nomad.version
	os.cgroups.controllers os.cgroups.version os.name os.signals os.version
	package.*.stage package.*.state package.*.version pci.count pci.*.*.count pci.*.*.devices
	platform.aws.instance-type platform.cloud platform.product platform.vendor
	rdma.count rdma.*.driver rdma.*.firmware rdma.*.links rdma.*.numa_node
	rdma.*.port.*.link_layer rdma.*.port.*.rate_gbps rdma.*.port.*.state
	sriov.numvfs sriov.totalvfs sriov.*.*.numvfs sriov.*.*.totalvfs usb.count usb.*.count usb.*.devices
	unique.gpu.*.uuid unique.hostname unique.network.host_network.*.address unique.network.ip-address
	unique.network.link.*.addresses unique.network.link.*.mac unique.rdma.*.guid unique.storage.bytestotal unique.storage.volume
	whorl.version`

// candidates returns the known keys, with the names of a key in place of each *.
func candidates(key string) (keys []string) {
	for pattern := range strings.FieldsSeq(knownKeys) {
		parts, segments := strings.Split(pattern, "."), strings.Split(key, ".")
		extra, star := len(segments)-len(parts), slices.Index(parts, "*")
		if star >= 0 && extra < 0 {
			continue
		}
		for i, part := range parts {
			if i == star {
				parts[i] = strings.Join(segments[i:i+extra+1], ".")
			} else if part == "*" {
				parts[i] = segments[i+extra]
			}
		}
		keys = append(keys, strings.Join(parts, "."))
	}
	return keys
}

// IsKnownKey reports whether one of whorl's own sources may give a key.
func IsKnownKey(key string) bool { return slices.Contains(candidates(key), key) }

// NearKnownKey returns the key of whorl's own that an unknown one is a slip for.
func NearKnownKey(key string) (string, bool) {
	switch {
	case IsKnownKey(key):
		return "", false
	case IsKnownKey("unique." + key):
		return "unique." + key, true
	}
	return hclfile.NearMiss(key, candidates(key))
}

// NearKnownGlob returns the glob that one which matches none of whorl's own keys is a slip for.
func NearKnownGlob(pattern string) (string, bool) {
	known := strings.Fields(knownKeys)
	matches := func(pattern string) bool {
		return slices.ContainsFunc(append(candidates(pattern), known...), func(key string) bool { return glob.Any([]string{pattern}, key) })
	}
	if matches(pattern) {
		return "", false
	}
	if matches("unique." + pattern) {
		return "unique." + pattern, true
	}
	words := slices.Compact(slices.Sorted(slices.Values(strings.Split(strings.Join(known, "."), "."))))
	segments := strings.Split(pattern, ".")
	for i, segment := range segments {
		for _, word := range words {
			if _, near := hclfile.NearMiss(segment, []string{word}); !near || strings.Contains(segment, "*") {
				continue
			}
			if corrected := strings.Join(slices.Concat(segments[:i], []string{word}, segments[i+1:]), "."); matches(corrected) {
				return corrected, true
			}
		}
	}
	return "", false
}

// IsSibling reports whether two keys are whorl's own facts about one thing, such as a
// network's version and versions. Neither is then a slip for the other.
func IsSibling(a, b string) bool { return IsKnownKey(a) && slices.Contains(candidates(a), b) }
