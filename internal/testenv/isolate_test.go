package testenv

import (
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

func TestIsolateGivesNamespacesOfItsOwn(t *testing.T) {
	kinds := []string{"net", "mnt", "pid", "uts"}
	for _, kind := range kinds {
		namespace, err := os.Readlink("/proc/self/ns/" + kind)
		Must(t, err)
		variable := "WHORL_TEST_OUTER_" + kind
		if os.Getenv(isolatedVariable) == "" {
			t.Setenv(variable, namespace)
		} else if outer := os.Getenv(variable); outer == "" || outer == namespace {
			t.Fatalf("the copy is in %s, and the original in %q", namespace, outer)
		}
	}
	if !Isolate(t) {
		return
	}
	Must(t, syscall.Sethostname([]byte("isolated")))
	dir := t.TempDir()
	Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
	Must(t, syscall.Unmount(dir, 0))

	IP(t, "link add a0 type veth peer name a1")
	Read(t, "/sys/class/net/a0/mtu")
	links, err := net.Interfaces()
	Must(t, err)
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("link %s is %s", link.Name, link.Flags)
		}
	}
}

func TestIsolateRepeatsTheOutcomesOfSubtests(t *testing.T) {
	const subjectVariable = "WHORL_TEST_SUBJECT"
	if os.Getenv(subjectVariable) != "" {
		if Isolate(t) {
			t.Run("passes", func(t *testing.T) { t.Parallel(); t.Log("no reason") })
			t.Run("skips", func(t *testing.T) { t.Parallel(); t.Log("not this"); t.Skip("no oven; buy one") })
			t.Run("fails", func(t *testing.T) { t.Parallel(); t.Fail() })
		}
		return
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), subjectVariable+"=1")
	out, err := cmd.CombinedOutput()
	got := parseResults(string(out))
	if len(got) == 1 && got[0].verdict == "SKIP" {
		Skip(t, got[0].lastLog)
	}
	if err == nil {
		t.Error("a failure in the copy did not fail the original")
	}
	for _, want := range []testResult{
		{t.Name() + "/passes", "PASS", ""},
		{t.Name() + "/skips", "SKIP", "no oven; buy one"},
		{t.Name() + "/fails", "FAIL", "failed in the isolated copy"},
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not in %q", want, got)
		}
	}
}
