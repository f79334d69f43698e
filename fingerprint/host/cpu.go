package host

import (
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// CPU reports cpu.* and numa.*. Offline CPUs count nowhere.
func CPU(cfg *setting.All) fingerprint.Fingerprinter {
	return reading(cfg, func(tree *files.Tree, r *report) error {
		info := parseCPUInfo(tree.Value("proc/cpuinfo"))
		r.set("cpu.arch", runtime.GOARCH)
		r.set("cpu.modelname", info.fields["model name"])
		r.set("cpu.vendor", info.fields["vendor_id"])
		r.set("cpu.type", info.coreType())
		r.set("cpu.features", strings.Join(info.features(), ","))

		online := parseCPUList(tree.Value(cpuDir, "online"))
		if len(online) == 0 {
			online = info.ids
		}
		if len(online) == 0 {
			r.warn("%s: lists no CPUs; check that /proc and /sys are mounted", tree.Path("proc/cpuinfo"))
			return nil
		}
		cores := readCores(tree, online, info)
		reportCores(r, cores)
		reportCompute(r, cores, &cfg.Client)
		reportNUMA(r, tree, online)
		return nil
	})
}

func reportCores(r *report, cores []core) {
	r.setInt("cpu.numcores", len(cores))
	var performance, efficiency []core
	for _, c := range cores {
		if c.efficiency {
			efficiency = append(efficiency, c)
		} else {
			performance = append(performance, c)
		}
	}
	if len(performance) == 0 || len(efficiency) == 0 {
		reportFrequency(r, "cpu.frequency", cores)
		return
	}
	r.setInt("cpu.numcores.performance", len(performance))
	r.setInt("cpu.numcores.efficiency", len(efficiency))
	reportFrequency(r, "cpu.frequency.performance", performance)
	reportFrequency(r, "cpu.frequency.efficiency", efficiency)
}

func reportFrequency(r *report, key string, cores []core) {
	if fastest := slices.MaxFunc(cores, func(a, b core) int { return a.mhz - b.mhz }); fastest.mhz > 0 {
		r.setInt(key, fastest.mhz)
	}
}

func reportCompute(r *report, cores []core, client *setting.Client) {
	var reservable, totalMHz, usableMHz int
	speedsKnown := true
	for _, c := range cores {
		speedsKnown = speedsKnown && c.mhz > 0
		totalMHz += c.mhz
		allowed := len(client.ReservableCores) == 0 || listed(client.ReservableCores, c.id)
		if allowed && !listed(client.ReservedCores, c.id) {
			reservable++
			usableMHz += c.mhz
		}
	}
	r.setInt("cpu.reservablecores", reservable)
	switch {
	case client.CPUTotalCompute > 0:
		r.setInt("cpu.totalcompute", client.CPUTotalCompute)
		r.setInt("cpu.usablecompute", client.CPUTotalCompute)
	case speedsKnown:
		r.setInt("cpu.totalcompute", totalMHz)
		r.setInt("cpu.usablecompute", max(usableMHz-client.ReservedCPU, 0))
	}
}

func reportNUMA(r *report, tree *files.Tree, online []int) {
	const nodeDir = "sys/devices/system/node"
	nodes := parseCPUList(tree.Value(nodeDir, "online"))
	if len(nodes) == 0 {
		// A kernel built without NUMA has CPUs in sysfs but no nodes.
		if tree.Exists(cpuDir) && !tree.Exists(nodeDir) {
			r.setInt("numa.node.count", 1)
			r.set("numa.node0.cores", formatCPUList(online))
		}
		return
	}
	r.setInt("numa.node.count", len(nodes))
	for _, node := range nodes {
		name := "node" + strconv.Itoa(node)
		ids := parseCPUList(tree.Value(nodeDir, name, "cpulist"))
		ids = slices.DeleteFunc(ids, func(id int) bool { return !listed(online, id) })
		r.set("numa."+name+".cores", formatCPUList(ids))
	}
}
