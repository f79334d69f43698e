package worker

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
)

// A cpuScan is what takes a read of every CPU. It holds while the same ones are online.
type cpuScan struct {
	online        string
	topology, sst map[string]string
}

func readCPU(r *reading) {
	c := r.config.cache
	if c.processor == nil {
		c.processor = thisProcessor()
	}
	p := c.processor
	// A CPU is online a moment before it has a topology.
	if online := r.tree.Value(machine.CPUDir, "online"); c.cpus == nil || c.cpus.online != online || len(c.cpus.topology) == 0 {
		c.cpus = scanCPUs(r.tree, p)
		c.cpus.online = online
	}
	r.setFlags("cpu.cpuid", p.flags)
	r.setAttributes("cpu.cpuid", p.attributes)
	r.setAttributes("cpu.model", p.model)
	r.setAttributes("cpu.topology", c.cpus.topology)
	r.setAttributes("cpu.sst", c.cpus.sst)
	r.setAttributes("cpu.coprocessor", map[string]string{})
	cstate, pstate, rdt, security := map[string]string{}, map[string]string{}, map[string]string{}, map[string]string{}
	if p.x86 {
		cstate, pstate, rdt, security = readCState(r.tree), readPState(r.tree), readRDT(r.tree, p), readSecurity(r.tree, p)
	}
	r.setAttributes("cpu.cstate", cstate)
	r.setAttributes("cpu.pstate", pstate)
	r.setAttributes("cpu.rdt", rdt)
	r.setAttributes("cpu.security", security)
}

func scanCPUs(tree *files.Tree, p *processor) *cpuScan {
	scan := &cpuScan{topology: map[string]string{}, sst: map[string]string{}}
	cpus, found := machine.CPUs(tree)
	if found {
		scan.topology = readTopology(cpus)
	}
	if p.x86 {
		// Speed Select gives some cores a base speed above the rated one.
		setIf(scan.sst, "bf.enabled", p.nominalMHz > 0 &&
			slices.ContainsFunc(cpus, func(c machine.CPU) bool { return c.BaseMHz() > p.nominalMHz }))
	}
	return scan
}

// readTopology gives nothing if a CPU is offline, as NFD does.
func readTopology(cpus []machine.CPU) map[string]string {
	sockets, threads := map[string]bool{}, false
	for _, cpu := range cpus {
		socket, sharesCore, found := cpu.Topology()
		if !found {
			return map[string]string{}
		}
		sockets[socket], threads = true, threads || sharesCore
	}
	return map[string]string{"hardware_multithreading": strconv.FormatBool(threads), "socket_count": strconv.Itoa(len(sockets))}
}

func readCState(tree *files.Tree) map[string]string {
	driver, found := tree.Find(machine.CPUDir, "cpuidle/current_driver")
	if !found && (!tree.Exists(machine.CPUDir) || tree.Exists(machine.CPUDir, "cpuidle")) {
		return nil
	}
	if driver != "intel_idle" {
		return map[string]string{}
	}
	deepest, err := strconv.Atoi(tree.Value("sys/module/intel_idle/parameters/max_cstate"))
	if err != nil {
		return nil
	}
	return map[string]string{"enabled": strconv.FormatBool(deepest > 0)}
}

func readPState(tree *files.Tree) map[string]string {
	status, found := tree.Find(machine.CPUDir, "intel_pstate/status")
	if !found || status == "off" {
		return map[string]string{}
	}
	pstate := map[string]string{"status": status}
	if noTurbo, found := tree.Find(machine.CPUDir, "intel_pstate/no_turbo"); found {
		pstate["turbo"] = strconv.FormatBool(noTurbo == "0")
	}
	if status != "active" {
		return pstate
	}
	if governor := commonGovernor(tree); governor != "" {
		pstate["scaling_governor"] = governor
	}
	return pstate
}

// commonGovernor returns that of all the policies that have CPUs, or "".
func commonGovernor(tree *files.Tree) (common string) {
	value := func(policy, file string) string {
		data, err := files.Read(tree.Path(machine.CPUDir, "cpufreq", policy, file))
		// A policy whose CPUs are offline answers EBUSY, or on older kernels lists none.
		if errors.Is(err, unix.EBUSY) || tree.Note(err) {
			return ""
		}
		return string(bytes.TrimSpace(data))
	}
	for _, policy := range tree.Names(machine.CPUDir, "cpufreq") {
		switch governor := value(policy, "scaling_governor"); {
		case governor == "" || governor == common || value(policy, "affected_cpus") == "":
		case common != "":
			return ""
		default:
			common = governor
		}
	}
	return common
}

func readRDT(tree *files.Tree, p *processor) map[string]string {
	rdt := maps.Clone(p.rdt)
	if rdt["RDTL3CA"] != "" {
		// The kernel keeps one class of service for itself.
		if classes := collect.Number(tree.Value("sys/fs/resctrl/info/L3/num_closids")); classes > 0 {
			rdt["RDTL3CA_NUM_CLOSID"] = strconv.Itoa(classes - 1)
		}
	}
	return rdt
}

func readSecurity(tree *files.Tree, p *processor) map[string]string {
	security := maps.Clone(p.security)
	for _, kind := range []struct{ module, parameter, element, capacity string }{
		{"kvm_intel", "tdx", "tdx.enabled", "tdx.total_keys"},
		{"kvm_amd", "sev", "sev.enabled", "sev.asids"},
		{"kvm_amd", "sev_es", "sev.es.enabled", "sev.encrypted_state_ids"},
		{"kvm_amd", "sev_snp", "sev.snp.enabled", ""},
	} {
		if value := tree.Value("sys/module", kind.module, "parameters", kind.parameter); value != "Y" && value != "1" {
			continue
		}
		security[kind.element] = "true"
		if capacity := miscCapacity(tree, kind.parameter); kind.capacity != "" && capacity != "" {
			security[kind.capacity] = capacity
		}
	}
	return security
}

// miscCapacity returns how much of a resource the misc cgroup controller has, or "".
func miscCapacity(tree *files.Tree, resource string) string {
	table, found := tree.Find("sys/fs/cgroup/misc.capacity")
	if !found {
		table = tree.Value("sys/fs/cgroup/misc/misc.capacity")
	}
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] == resource {
			return fields[1]
		}
	}
	return ""
}

func cpuLabels(r *reading) map[string]string {
	labels := map[string]string{}
	for flag := range r.Features.Flags["cpu.cpuid"].Elements {
		wanted := slices.Contains(r.config.cpuidWhitelist, flag) ||
			len(r.config.cpuidWhitelist) == 0 && !slices.Contains(r.config.cpuidBlacklist, flag)
		setIf(labels, "cpuid."+flag, wanted)
	}
	for _, feature := range []string{"cpuid", "model", "cstate", "pstate", "security"} {
		copyAs(labels, feature+".", r.attributes("cpu."+feature))
	}
	for _, amount := range []string{"sgx.epc", "tdx.total_keys", "sev.asids", "sev.encrypted_state_ids"} {
		delete(labels, "security."+amount)
	}
	copyAs(labels, "power.sst_", r.attributes("cpu.sst"))
	if threads, found := r.attributes("cpu.topology")["hardware_multithreading"]; found {
		labels["hardware_multithreading"] = threads
	}
	return labels
}
