// Package harness tests a build of whorl from outside, with real files and real signals.
// It is for the authors of plugins, in Go or as programs:
//
//	func TestLicence(t *testing.T) {
//		agent := harness.New(t, harness.Build(t, "."))
//		agent.Configure(`fingerprinter "licence" { config { path = "$DIR/key" } }`)
//		agent.Start()
//		agent.Expect("licence.present=false")
//
//		agent.Write("key", "gold")
//		agent.HangUp()
//		agent.Expect("licence.present=true")
//	}
//
// It needs no root. In contents and arguments, $DIR stands for the agent's temporary
// directory. A step that goes wrong ends the test and shows the agent's log, and so does
// a wait that takes over a minute.
package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// Build compiles a main package, named as for go build, and returns the binary's path.
// The binary has the race detector if the test has. Linking takes seconds, so share
// one binary among subtests.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "whorl")
	testenv.Must(t, drive.Build(".", binary, pkg))
	return binary
}

// Agent is one agent, with its config, state and socket in a temporary directory.
type Agent struct {
	t      testing.TB
	binary string
	dir    string
	client *api.Client
}

// New prepares the directory for an agent of the given binary. It starts nothing.
func New(t testing.TB, binary string) *Agent {
	t.Helper()
	a := &Agent{t: t, binary: binary, dir: t.TempDir()}
	a.client = drive.Connect(t, a.Path("run/whorl.sock"))
	// The machine's own CNI plugins and DRA drivers are left alone.
	a.Write("whorl.d/00-base.hcl", `
		state_dir = "$DIR/state"
		run_dir   = "$DIR/run"
		client { cni_config_dir = "$DIR/net.d", cni_path = "$DIR/bin" }
		dra { kubelet_dir = "$DIR/kubelet" }`)
	return a
}

// Path returns the full path of a name in the agent's directory.
func (a *Agent) Path(name string) string { return filepath.Join(a.dir, name) }

// Write writes a file in the agent's directory, with any directories above it.
// Content that starts with "#!" makes it executable.
func (a *Agent) Write(name, content string) {
	a.t.Helper()
	write := testenv.Write
	if strings.HasPrefix(content, "#!") {
		write = testenv.Executable
	}
	write(a.t, a.Path(name), a.expand(content))
}

// Configure replaces the test's config file, whorl.d/test.hcl. A running agent reads
// it at the next reload.
func (a *Agent) Configure(settings string) {
	a.t.Helper()
	a.Write("whorl.d/test.hcl", settings)
}

// Start runs "whorl agent" with any more flags, and returns once it has fingerprinted
// the machine. The agent is stopped when the test ends.
func (a *Agent) Start(flags ...string) {
	a.t.Helper()
	// The log is a file, since a pipe would close on the successor after an upgrade.
	log, err := os.CreateTemp(a.dir, "agent-*.log")
	testenv.Must(a.t, err)
	defer log.Close()
	cmd := a.command(append([]string{"agent"}, flags...))
	cmd.Stderr = log
	a.t.Cleanup(func() { drive.CheckLog(a.t, cmd.String(), testenv.Read(a.t, log.Name())) })
	process := drive.Start(a.t, cmd, new(drive.Output), new(drive.Output))
	a.t.Cleanup(a.Stop)
	testenv.Eventually(a.t, "the agent is ready", func() bool {
		if process.HasExited() {
			a.t.Fatalf("%s ended before it was ready: %s", cmd, cmd.ProcessState)
		}
		return a.pid() == cmd.Process.Pid && a.client.Health(a.t.Context()) == nil
	})
}

// Stop sends SIGTERM to the agent, if it is running, and waits until it has ended.
// [Agent.Start] starts it again with the state that it left.
func (a *Agent) Stop() {
	a.t.Helper()
	if pid := a.pid(); a.runsAs(pid) {
		_ = syscall.Kill(pid, syscall.SIGTERM) // it may just have ended
		testenv.Eventually(a.t, "the agent has stopped", func() bool { return !a.runsAs(pid) })
	}
}

// HangUp sends SIGHUP to the agent, which after "whorl upgrade" is the successor.
// It does not wait for the reload.
func (a *Agent) HangUp() {
	a.t.Helper()
	pid := a.pid()
	if !a.runsAs(pid) {
		a.t.Fatal("the agent is not running")
	}
	testenv.Must(a.t, syscall.Kill(pid, syscall.SIGHUP))
}

// Run runs a whorl command that must exit with the given status. It adds -config with
// the agent's config, which also leads the command to the agent.
func (a *Agent) Run(status int, args ...string) (stdout, stderr string) {
	a.t.Helper()
	var out, log drive.Output
	drive.Start(a.t, a.command(args), &out, &log).AwaitExit(status)
	return out.String(), log.String()
}

// Expect waits for a snapshot in which every condition holds, and returns it. A condition
// is "key=value", "key~part of the value", or "!prefix" for no fact that starts so.
func (a *Agent) Expect(conditions ...string) *client.Node {
	a.t.Helper()
	return drive.AwaitFacts(a.t, a.client, conditions...)
}

// ExpectState waits until a fingerprinter has a state, with cause somewhere in its
// error or its warnings.
func (a *Agent) ExpectState(name string, state client.State, cause string) {
	a.t.Helper()
	drive.AwaitState(a.t, a.client, name, state, cause)
}

func (a *Agent) expand(text string) string { return strings.ReplaceAll(text, "$DIR", a.dir) }

// command passes on the test's environment, except what could lead to another agent
// or to the service manager.
func (a *Agent) command(args []string) *exec.Cmd {
	cmd := exec.Command(a.binary)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, a.expand(arg))
	}
	cmd.Args = append(cmd.Args, "-config", a.Path("whorl.d"))
	cmd.Env = slices.DeleteFunc(append(os.Environ(), "GORACE="+drive.RaceOptions), func(variable string) bool {
		return strings.HasPrefix(variable, "WHORL_") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	return cmd
}

// pid returns the active agent's process id, or 0.
func (a *Agent) pid() int {
	text, _ := os.ReadFile(a.Path("run/whorl.pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// runsAs reports whether a process is this agent. After a crash the pid file stays,
// and its id may belong to another process.
func (a *Agent) runsAs(pid int) bool {
	args, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), "cmdline"))
	return strings.Contains(string(args), a.Path("whorl.d"))
}
