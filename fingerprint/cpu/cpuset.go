package cpu

import (
	"path/filepath"

	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
)

const cgroupDir = "sys/fs/cgroup"

// cpusetSettings returns the files that a container's manager writes to change its CPUs.
// inotify reports such a write, but not the kernel's own update of the effective list.
func cpusetSettings(root string) []string {
	return []string{filepath.Join(root, cgroupDir, "cpuset.cpus"), filepath.Join(root, cgroupDir, "cpuset/cpuset.cpus")}
}

// readCPUSet returns the CPUs that the root cgroup may use, or nil if no cpuset limits
// it. In a system container they are fewer than the online ones.
func readCPUSet(tree *files.Tree, r *collect.Report) (ids []int, known bool) {
	for _, file := range []string{
		"cpuset.cpus.effective",        // version 2
		"cpuset/cpuset.effective_cpus", // version 1
		"cpuset/cpuset.cpus",           // version 1 before Linux 3.17
	} {
		if ids, known = readCPUList(tree, r, cgroupDir, file); len(ids) > 0 || !known {
			break
		}
	}
	return ids, known
}
