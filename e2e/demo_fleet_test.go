package e2e

import (
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestDemoFleet(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	tmp := t.TempDir()
	// A test run in the background ignores SIGINT, and the demo would inherit that.
	cmd := exec.Command("env", "--default-signal=INT", filepath.Join(testenv.Repo(), "scripts", "demo-fleet"), os.Getenv(binaryVariable), "6")
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp, "PATH="+os.Getenv("PATH")+":"+filepath.Dir(testenv.Program(t, "etcd")))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	demo := startProcess(t, cmd).prints("Starting 6 agents").prints("falls off the bus").prints("Press Ctrl-C")
	printed := func(pattern string) string {
		return regexp.MustCompile(pattern).FindStringSubmatch(demo.stdout.String())[1]
	}

	m, socket := newMachine(t), printed(`WHORL_ADDR=(\S+)`)
	ask := func(want string, args ...string) {
		t.Helper()
		testenv.Eventually(t, "whorl prints "+want, func() bool {
			return strings.Contains(strings.Join(strings.Fields(m.whorl(0, append(args, "-address", socket)...).stdout.String()), " "), want)
		})
	}
	ask("1 node: gpu-02 gpu.3.health failed", "fleet", "diff", "gpu.3.health")
	ask("1 node: gpu-03 gpu.driver_version 570.86.15 5 nodes", "fleet", "diff", "gpu.driver_version")
	ask("3 nodes: gpu-04, gpu-05, gpu-06 condition.NetworkReady.state failing", "fleet", "diff", "condition.NetworkReady.state")
	ask("580.95.05 -> 570.86.15", "fleet", "history", "gpu.driver_version")
	if history := m.whorl(0, "fleet", "history", "-address", socket).stdout.String(); strings.Contains(history, "+ gpu.count") {
		t.Errorf("a first start counts as a change:\n%s", history)
	}
	ask("has Xid 79", "fleet", "nodes")
	ask("of 6 complete", "rollout", "status", "tuning")
	testenv.Eventually(t, "the canary has the file", func() bool {
		found, _ := filepath.Glob(tmp + "/*/gpu-01/root/etc/99-tuning.conf")
		return len(found) == 1
	})

	jar, _ := cookiejar.New(nil)
	page, err := (&http.Client{Jar: jar}).Get(printed(`Open (\S+)`))
	testenv.Must(t, err)
	if page.Body.Close(); page.StatusCode != http.StatusOK {
		t.Errorf("the page answers %s", page.Status)
	}

	testenv.Must(t, syscall.Kill(-demo.cmd.Process.Pid, syscall.SIGINT))
	demo.exits(0).prints("Stopped the fleet")
	if left, err := os.ReadDir(tmp); err != nil || len(left) > 0 || demo.stderr.String() != "" {
		t.Errorf("the demo left %v (error %v), and complained: %s", left, err, &demo.stderr)
	}
	if syscall.Kill(-demo.cmd.Process.Pid, 0) == nil {
		t.Error("a process outlived the demo")
	}
}
