package cgroup

import (
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
}

func TestCgroup(t *testing.T) {
	const dir = "sys/fs/cgroup/"
	testenv.CheckExactly(t, runOn(t, facts{dir + "cgroup.controllers": "pids cpu\n"}),
		facts{"os.cgroups.version": "2", "os.cgroups.controllers": "cpu,pids"})
	testenv.CheckExactly(t, runOn(t, facts{
		dir + "unified/cgroup.controllers": "", dir + "cpu,cpuacct/tasks": "", dir + "cpu": "-> cpu,cpuacct", dir + "memory/tasks": "",
	}), facts{"os.cgroups.version": "1", "os.cgroups.controllers": "cpu,memory"})
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckExactly(t, runOn(t, nil), facts{})
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	root := testenv.Tree(t, map[string]string{"sys/fs/cgroup/cgroup.controllers/not a file": ""})
	result := testenv.ResultOf(t, newFingerprinter(&setting.All{Root: root}))
	testenv.CheckResult(t, result, map[string]string{"os.cgroups.version": "2"}, "cgroup.controllers")
	testenv.CheckUnknown(t, result, "os.cgroups.controllers")
}
