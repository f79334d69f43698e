package host

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Cgroup reports os.cgroups.*. A hybrid layout is version 1, because that is
// where its controllers are.
func Cgroup(cfg *setting.All) fingerprint.Fingerprinter {
	const dir = "sys/fs/cgroup"
	return reading(cfg, func(tree *files.Tree, r *report) error {
		if tree.Exists(dir, "cgroup.controllers") {
			r.set("os.cgroups.version", "2")
			r.set("os.cgroups.controllers", strings.Join(sortedSet(strings.Fields(tree.Value(dir, "cgroup.controllers"))), ","))
			return nil
		}
		if controllers := slices.DeleteFunc(tree.Names(dir), notController); len(controllers) > 0 {
			r.set("os.cgroups.version", "1")
			r.set("os.cgroups.controllers", strings.Join(controllers, ","))
		}
		return nil
	})
}

// notController also rejects joint mounts such as "cpu,cpuacct", whose members
// each have a link of their own.
func notController(name string) bool {
	switch name {
	case "blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "hugetlb", "memory",
		"misc", "net_cls", "net_prio", "perf_event", "pids", "rdma":
		return false
	}
	return true
}
