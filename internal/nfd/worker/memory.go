package worker

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/nfd"
)

func readMemory(r *reading) {
	if nodes, found := r.tree.List("sys/bus/node/devices"); found {
		r.setAttributes("memory.numa", map[string]string{"is_numa": strconv.FormatBool(len(nodes) > 1), "node_count": strconv.Itoa(len(nodes))})
	}
	if swaps, found := r.tree.Find("proc/swaps"); found {
		r.setAttributes("memory.swap", enabled(strings.Contains(swaps, "\n"))) // the first line is a heading
	}
	var devices []nfd.Instance
	for _, device := range machine.NVDIMMs(r.tree) {
		devices = append(devices, namedInstance(device.Device, "devtype", "mode"))
	}
	r.setInstances("memory.nv", devices)

	pages := enabled(false)
	for _, pool := range machine.HugePagePools(r.tree) {
		count := pool.Pages()
		pages["hugepages-"+pool.Size] = count
		setIf(pages, "enabled", collect.Number(count) > 0)
	}
	r.setAttributes("memory.hugepages", pages)
}

func memoryLabels(r *reading) map[string]string {
	labels := map[string]string{}
	setIf(labels, "numa", r.attributes("memory.numa")["is_numa"] == "true")
	setIf(labels, "swap", r.attributes("memory.swap")["enabled"] == "true")
	for _, device := range r.instances("memory.nv") {
		labels["nv.present"] = "true"
		setIf(labels, "nv.dax", device.Attributes["devtype"] == "nd_dax")
	}
	return labels
}
