package network

import (
	"net/netip"
	"slices"
	"strings"
)

// forContainers reports whether a link comes and goes with workloads, or has a
// carrier or addresses that do. Hardware never counts, whatever its name.
func (l *link) forContainers() bool {
	if l.kind == "" && !l.fromFixture {
		return false
	}
	// The host's end of a pair has no address of its own. A container's end has,
	// and belongs to the machine when whorl runs in that container.
	routable := func(address netip.Prefix) bool { return !address.Addr().IsLinkLocalUnicast() }
	if (l.kind == "veth" || l.kind == "netkit") && l.peerElsewhere && !slices.ContainsFunc(l.addresses, routable) {
		return true
	}
	return containerName(l.name)
}

func containerName(name string) bool {
	switch name {
	case "nomad", "cbr0", "weave", "tunl0", "nodelocaldns", "vxlan.calico", "vxlan-v6.calico":
		return true
	}
	for _, prefix := range [...]string{"veth", "cali", "lxc", "cilium_", "docker", "podman", "cni", "flannel", "kube-", "vnet"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	// These also begin names that people choose, such as br-storage, so they
	// count only before a generated ID.
	for _, prefix := range [...]string{"br-", "eni", "azv", "gke", "bwp", "tap", "tmp"} {
		if id, found := strings.CutPrefix(name, prefix); found {
			return len(id) >= 5 && strings.Trim(id, "0123456789abcdef-") == ""
		}
	}
	return false
}
