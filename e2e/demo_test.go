package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// startDemo runs the script of "make demo" in a process group of its own, as a shell
// would. The shell code in before runs ahead of each whorl command. Call expectClean
// once the demo has ended.
func startDemo(t *testing.T, before string) (demo *process, expectClean func()) {
	dir, tmp := t.TempDir(), t.TempDir()
	whorl := testenv.Script(t, dir+"/whorl", `[ "$1" != agent ] || echo $$ >"$AGENT_PID"`+"\n"+before+"\n"+`exec "$WHORL" "$@"`)
	// A test run in the background ignores SIGINT, and the demo would inherit that.
	cmd := exec.Command("env", "--default-signal=INT", filepath.Join(testenv.Repo(), "scripts", "demo"), whorl)
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp, "WHORL="+os.Getenv(binaryVariable), "AGENT_PID="+dir+"/pid")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return startProcess(t, cmd), func() {
		t.Helper()
		if left, err := os.ReadDir(tmp); err != nil || len(left) > 0 {
			t.Errorf("the demo left %v (error %v)", left, err)
		}
		if testenv.Alive(testenv.Read(t, dir+"/pid")) {
			t.Error("the agent outlived the demo")
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	demo, expectClean := startDemo(t, "")
	demo.exits(0).prints("cni absent", "sighup", "+ cni.network.demo.ready true",
		"condition NetworkReady is failing", "cni.network.demo.ready is missing, was true", "demo.conf: is not valid JSON at line 1",
		"Nothing that whorl knows of keeps work off", "Stopped the agent")
	if n := strings.Count(demo.stdout.String(), "is not valid JSON"); n != 1 {
		t.Errorf("the cause is given %d times:\n%s", n, &demo.stdout)
	}
	if complaints := demo.stderr.String(); complaints != "" || strings.Contains(demo.stdout.String(), "warning") {
		t.Errorf("the demo complained:\n%s%s", &demo.stdout, complaints)
	}
	expectClean()
}

func TestDemoCleansUpAfterCtrlC(t *testing.T) {
	t.Parallel()
	paused := t.TempDir() + "/paused"
	demo, expectClean := startDemo(t, `[ "$1" != history ] || { : >'`+paused+`'; exec sleep 600; }`)
	testenv.Eventually(t, "the demo is half way", func() bool { _, err := os.Stat(paused); return err == nil })
	testenv.Must(t, syscall.Kill(-demo.cmd.Process.Pid, syscall.SIGINT))
	demo.exits(130)
	expectClean()
}

func TestDemoCleansUpAfterAFailure(t *testing.T) {
	t.Parallel()
	demo, expectClean := startDemo(t, `[ "$1" != history ] || exit 1`)
	demo.exits(1).logs("The demo failed", "agent stopping")
	expectClean()
}
