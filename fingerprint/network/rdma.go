package network

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
)

const rdmaDir = "sys/class/infiniband"

func (r *report) addRDMA(tree *files.Tree) {
	var devices []string
	r.Reading(tree, func() { devices = tree.Names(rdmaDir) }, "rdma.", "unique.rdma.")
	if len(devices) == 0 {
		return
	}
	r.Set("rdma.count", strconv.Itoa(len(devices)))
	for _, device := range devices {
		r.Reading(tree, func() { r.addRDMADevice(tree, device) }, "rdma."+device+".", "unique.rdma."+device+".")
	}
}

func (r *report) addRDMADevice(tree *files.Tree, device string) {
	prefix := "rdma." + device + "."
	r.Set(prefix+"driver", tree.LinkName(rdmaDir, device, "device/driver"))
	r.Set(prefix+"firmware", tree.Value(rdmaDir, device, "fw_ver"))
	ports := tree.Names(rdmaDir, device, "ports")
	r.Set(prefix+"links", strings.Join(rdmaLinks(tree, device, ports), ","))
	if node := tree.Value(rdmaDir, device, "device/numa_node"); node != "-1" {
		r.Set(prefix+"numa_node", node)
	}
	if guid := tree.Value(rdmaDir, device, "node_guid"); strings.Trim(guid, "0:") != "" {
		r.Set("unique."+prefix+"guid", guid)
	}
	for _, port := range ports {
		r.addRDMAPort(tree, device, port)
	}
}

// rdmaLinks returns the network links that carry a device's traffic. Soft-RoCE names its
// link in "parent". Soft-iWARP names it only in the first entry of each port's GID table.
func rdmaLinks(tree *files.Tree, device string, ports []string) []string {
	if parent := tree.Value(rdmaDir, device, "parent"); parent != "" {
		return []string{parent}
	}
	links := tree.Names(rdmaDir, device, "device/net")
	if len(links) > 0 {
		return links
	}
	for _, port := range ports {
		if name := tree.Value(rdmaDir, device, "ports", port, "gid_attrs/ndevs/0"); name != "" {
			links = append(links, name)
		}
	}
	return collect.SortedSet(links)
}

func (r *report) addRDMAPort(tree *files.Tree, device, port string) {
	value := func(file string) string { return tree.Value(rdmaDir, device, "ports", port, file) }
	prefix := "rdma." + device + ".port." + port + "."
	_, state, _ := strings.Cut(value("state"), ": ") // "4: ACTIVE"
	r.Set(prefix+"state", strings.ToLower(state))
	if layer := strings.ToLower(value("link_layer")); layer != "unknown" {
		r.Set(prefix+"link_layer", layer)
	}
	// A port that is down reports a default rate.
	if state != "DOWN" {
		rate, _, _ := strings.Cut(value("rate"), " ") // "400 Gb/sec (4X NDR)"
		r.Set(prefix+"rate_gbps", rate)
	}
}
