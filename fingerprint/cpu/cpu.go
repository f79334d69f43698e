// Package cpu fingerprints the CPUs and NUMA nodes. Offline CPUs count nowhere.
package cpu

import (
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "cpu",
		Prefixes: []string{"cpu.", "numa."},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Subsystems: []string{"cpu", "node"}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		info := parseCPUInfo(tree.Value("proc/cpuinfo"))
		r.Set("cpu.arch", runtime.GOARCH)
		r.Set("cpu.modelname", info.fields["model name"])
		r.Set("cpu.vendor", info.fields["vendor_id"])
		r.Set("cpu.type", info.coreType())
		r.Set("cpu.features", strings.Join(info.features(), ","))

		online := parseCPUList(tree.Value(cpuDir, "online"))
		if len(online) == 0 {
			online = info.ids
		}
		if len(online) == 0 {
			r.Warn("%s: lists no CPUs; check that /proc and /sys are mounted", tree.Path("proc/cpuinfo"))
			return nil
		}
		cores := readCores(tree, online, info)
		reportCores(r, cores)
		reportCompute(r, cores, &cfg.Client)
		reportNUMA(r, tree, online)
		return nil
	})
}

func reportCores(r *collect.Report, cores []core) {
	r.SetInt("cpu.numcores", len(cores))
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
	r.SetInt("cpu.numcores.performance", len(performance))
	r.SetInt("cpu.numcores.efficiency", len(efficiency))
	reportFrequency(r, "cpu.frequency.performance", performance)
	reportFrequency(r, "cpu.frequency.efficiency", efficiency)
}

func reportFrequency(r *collect.Report, key string, cores []core) {
	if fastest := slices.MaxFunc(cores, func(a, b core) int { return a.mhz - b.mhz }); fastest.mhz > 0 {
		r.SetInt(key, fastest.mhz)
	}
}

func reportCompute(r *collect.Report, cores []core, client *setting.Client) {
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
	r.SetInt("cpu.reservablecores", reservable)
	switch {
	case client.CPUTotalCompute > 0:
		r.SetInt("cpu.totalcompute", client.CPUTotalCompute)
		r.SetInt("cpu.usablecompute", client.CPUTotalCompute)
	case speedsKnown:
		r.SetInt("cpu.totalcompute", totalMHz)
		r.SetInt("cpu.usablecompute", max(usableMHz-client.ReservedCPU, 0))
	}
}

func reportNUMA(r *collect.Report, tree *files.Tree, online []int) {
	const nodeDir = "sys/devices/system/node"
	nodes := parseCPUList(tree.Value(nodeDir, "online"))
	if len(nodes) == 0 {
		// A kernel built without NUMA has CPUs in sysfs but no nodes.
		if tree.Exists(cpuDir) && !tree.Exists(nodeDir) {
			r.SetInt("numa.node.count", 1)
			r.Set("numa.node0.cores", formatCPUList(online))
		}
		return
	}
	r.SetInt("numa.node.count", len(nodes))
	for _, node := range nodes {
		name := "node" + strconv.Itoa(node)
		ids := parseCPUList(tree.Value(nodeDir, name, "cpulist"))
		ids = slices.DeleteFunc(ids, func(id int) bool { return !listed(online, id) })
		r.Set("numa."+name+".cores", formatCPUList(ids))
	}
}
