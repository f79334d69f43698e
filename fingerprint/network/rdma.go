package network

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/files"
)

const rdmaDir = "sys/class/infiniband"

func (r *report) addRDMA(tree *files.Tree) {
	devices := tree.Names(rdmaDir)
	if len(devices) == 0 {
		return
	}
	r.set("rdma.count", strconv.Itoa(len(devices)))
	for _, device := range devices {
		prefix := "rdma." + device + "."
		r.set(prefix+"driver", tree.LinkName(rdmaDir, device, "device/driver"))
		r.set(prefix+"firmware", tree.Value(rdmaDir, device, "fw_ver"))
		r.set(prefix+"links", strings.Join(tree.Names(rdmaDir, device, "device/net"), ","))
		if node := tree.Value(rdmaDir, device, "device/numa_node"); node != "-1" {
			r.set(prefix+"numa_node", node)
		}
		if guid := tree.Value(rdmaDir, device, "node_guid"); strings.Trim(guid, "0:") != "" {
			r.set("unique."+prefix+"guid", guid)
		}
		for _, port := range tree.Names(rdmaDir, device, "ports") {
			r.addRDMAPort(tree, device, port)
		}
	}
}

func (r *report) addRDMAPort(tree *files.Tree, device, port string) {
	value := func(file string) string { return tree.Value(rdmaDir, device, "ports", port, file) }
	prefix := "rdma." + device + ".port." + port + "."
	_, state, _ := strings.Cut(value("state"), ": ") // "4: ACTIVE"
	r.set(prefix+"state", strings.ToLower(state))
	if layer := strings.ToLower(value("link_layer")); layer != "unknown" {
		r.set(prefix+"link_layer", layer)
	}
	// A port that is down reports a default rate.
	if state != "DOWN" {
		rate, _, _ := strings.Cut(value("rate"), " ") // "400 Gb/sec (4X NDR)"
		r.set(prefix+"rate_gbps", rate)
	}
}
