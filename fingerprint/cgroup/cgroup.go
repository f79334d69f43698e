// Package cgroup fingerprints the version and controllers of the control groups.
package cgroup

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name:     "cgroup",
		Prefixes: []string{"os.cgroups."},
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return fingerprint.WithHints(newFingerprinter(setting.Of(s)), fingerprint.Hints{Paths: []string{collect.MountTable}}), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	const dir = "sys/fs/cgroup"
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		// A hybrid layout is version 1, because that is where its controllers are.
		if tree.Exists(dir, "cgroup.controllers") {
			r.Set("os.cgroups.version", "2")
			controllers, known := tree.Lookup(dir, "cgroup.controllers")
			if !known {
				r.CannotTell("os.cgroups.controllers")
			}
			r.Set("os.cgroups.controllers", strings.Join(collect.SortedSet(strings.Fields(controllers)), ","))
			return nil
		}
		if controllers := slices.DeleteFunc(tree.Names(dir), notController); len(controllers) > 0 {
			r.Set("os.cgroups.version", "1")
			r.Set("os.cgroups.controllers", strings.Join(controllers, ","))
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
