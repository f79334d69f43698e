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
			hints := fingerprint.Hints{Paths: cpusetSettings(s.Root()), Subsystems: []string{"cpu", "node"}}
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), hints), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		online, _ := readCPUList(tree, r, cpuDir, "online")
		failures := tree.Failures()
		info := readCPUInfo(tree, len(online) == 0)
		r.Set("cpu.arch", runtime.GOARCH)
		r.Set("cpu.modelname", info.fields["model name"])
		r.Set("cpu.vendor", info.fields["vendor_id"])
		r.Set("cpu.type", info.coreType())
		r.Set("cpu.features", strings.Join(info.features(), ","))
		if tree.Failures() > failures {
			r.CannotTell("cpu.modelname", "cpu.vendor", "cpu.type", "cpu.features")
		}

		if len(online) == 0 {
			online = info.ids
		}
		if len(online) == 0 {
			r.Warn("%s: lists no CPUs; check that /proc and /sys are mounted", tree.Path("proc/cpuinfo"))
			r.CannotTell("cpu.", "numa.")
			return tree.Unreadable()
		}
		cores := readCores(tree, online, info)
		if err := addFirmwareSpeed(r, tree, cores, info, &cfg.Client); err != nil {
			return err
		}
		reportCores(r, cores)
		reportCompute(r, tree, cores, &cfg.Client)
		reportNUMA(r, tree, online)
		return nil
	})
}

// addFirmwareSpeed is the last resort for cores whose speed is unknown.
func addFirmwareSpeed(r *collect.Report, tree *files.Tree, cores []core, info cpuInfo, client *setting.Client) error {
	if client.CPUDisableDMIDecode || !slices.ContainsFunc(cores, func(c core) bool { return c.mhz <= 0 }) {
		return nil
	}
	mhz, err := firmwareMHz(tree, info)
	if files.Exhausted(err) {
		return err
	}
	if err != nil && client.CPUTotalCompute == 0 {
		r.Warn("%v, so the CPU's speed is unknown; run whorl as root, or set cpu_total_compute or cpu_disable_dmidecode", err)
	}
	for i := range cores {
		if cores[i].mhz <= 0 {
			cores[i].mhz = mhz
		}
	}
	return nil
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

func reportCompute(r *collect.Report, tree *files.Tree, cores []core, client *setting.Client) {
	cpuset, cpusetKnown := readCPUSet(tree, r)
	var reservable, totalMHz, usableMHz int
	speedsKnown := true
	for _, c := range cores {
		speedsKnown = speedsKnown && c.mhz > 0
		totalMHz += c.mhz
		allows := func(limit []int) bool { return len(limit) == 0 || listed(limit, c.id) }
		if allows(cpuset) && allows(client.ReservableCores) && !listed(client.ReservedCores, c.id) {
			reservable++
			usableMHz += c.mhz
		}
	}
	if cpusetKnown {
		r.SetInt("cpu.reservablecores", reservable)
	} else {
		r.CannotTell("cpu.reservablecores", "cpu.usablecompute")
	}
	if !speedsKnown {
		r.CannotTell("cpu.frequency", "cpu.totalcompute", "cpu.usablecompute")
	}
	switch {
	case client.CPUTotalCompute > 0:
		r.SetInt("cpu.totalcompute", client.CPUTotalCompute)
		r.SetInt("cpu.usablecompute", client.CPUTotalCompute)
	case speedsKnown:
		r.SetInt("cpu.totalcompute", totalMHz)
		if cpusetKnown {
			r.SetInt("cpu.usablecompute", max(usableMHz-client.ReservedCPU, 0))
		}
	}
}

func reportNUMA(r *collect.Report, tree *files.Tree, online []int) {
	const nodeDir = "sys/devices/system/node"
	nodes, known := readCPUList(tree, r, nodeDir, "online")
	if !known {
		r.CannotTell("numa.")
	}
	if len(nodes) == 0 {
		// A kernel built without NUMA has CPUs in sysfs but no nodes.
		if known && tree.Exists(cpuDir) && !tree.Exists(nodeDir) {
			r.SetInt("numa.node.count", 1)
			r.Set("numa.node0.cores", formatCPUList(online))
		}
		return
	}
	r.SetInt("numa.node.count", len(nodes))
	for _, node := range nodes {
		name := "node" + strconv.Itoa(node)
		ids, known := readCPUList(tree, r, nodeDir, name, "cpulist")
		if !known {
			r.CannotTell("numa." + name + ".cores")
		}
		ids = slices.DeleteFunc(ids, func(id int) bool { return !listed(online, id) })
		r.Set("numa."+name+".cores", formatCPUList(ids))
	}
}
