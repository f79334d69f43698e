package network

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// forContainers reports whether a link comes and goes with containers or guests, or has
// a carrier or addresses that do. Hardware does not count, whatever its name.
func (l *link) forContainers() bool {
	if l.kind == "" && !l.fromFixture {
		// Xen's backend links have no kind.
		return strings.HasPrefix(l.name, "vif") && guestName().MatchString(l.name)
	}
	// systemd-nspawn gives the host's end an address.
	if l.kind == "veth" && l.peerElsewhere && strings.HasPrefix(l.name, "ve-") {
		return true
	}
	// The host's end of a pair has no address of its own. A container's end has,
	// and belongs to the machine when whorl runs in that container.
	routable := func(a address) bool { return !a.Addr().IsLinkLocalUnicast() }
	if (l.kind == "veth" || l.kind == "netkit") && l.peerElsewhere && !slices.ContainsFunc(l.addresses, routable) {
		return true
	}
	return containerName(l.name) || guestName().MatchString(l.name)
}

// guestName matches the names that hypervisors generate.
var guestName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(` + strings.Join([]string{
		`(tap|fwbr|fwln)\d+i\d+|fwpr\d+p\d+`,   // Proxmox
		`(vif|tap)\d+\.\d+(-emu)?`,             // Xen
		`macvtap\d+|virbr\d+(-nic)?`,           // libvirt
		`(lxdbr|incusbr)\d+|mac[0-9a-f]{8}`,    // LXD and Incus
		`(qbr|qvb|qvo)[0-9a-f]{8}-[0-9a-f]{2}`, // OpenStack
		`one-\d+-\d+`,                          // OpenNebula
		`vmtap\d+`,                             // Cloud Hypervisor
		`gnt\.com\.\d+`,                        // Ganeti
	}, "|") + `)$`)
})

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
