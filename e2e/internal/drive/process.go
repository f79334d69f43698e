// Package drive starts programs for tests, and waits on what they print and on an
// agent's facts. The project's scenarios and the public harness both use it.
package drive

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// RaceOptions is a value of GORACE with which a race ends the program, and other
// exits are not delayed.
const RaceOptions = "halt_on_error=1 atexit_sleep_ms=0"

// Build runs go build in dir. It adds the race detector if the test has it, so that
// the packages compiled for the test are used again.
func Build(dir, binary string, args ...string) error {
	race := fmt.Sprintf("-race=%t", testenv.RaceDetector)
	cmd := exec.Command("go", append([]string{"build", race, "-o", binary}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Output collects what a process prints.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Process is a program that a test started.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	stdout *Output
	exited chan struct{}
}

// Start starts a program that is killed when the test ends. It collects standard
// error only if cmd has no place for it yet.
func Start(t testing.TB, cmd *exec.Cmd, stdout, stderr *Output) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, stdout: stdout, exited: make(chan struct{})}
	cmd.Stdout, cmd.WaitDelay = stdout, time.Second
	if cmd.Stderr == nil {
		cmd.Stderr = stderr
	}
	testenv.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		CheckLog(t, cmd.String(), stderr.String())
	})
	return p
}

// CheckLog fails the test if a program's log reports a data race, and shows the end
// of the log if the test has failed.
func CheckLog(t testing.TB, program, log string) {
	if strings.Contains(log, "DATA RACE") {
		t.Error("the race detector fired")
	}
	if t.Failed() && log != "" {
		t.Logf("log of %s:\n%s", program, log[max(0, len(log)-12_000):])
	}
}

// Exited closes once the process has ended and its output is complete.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// HasExited is Exited without the wait.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill returns once the process has ended.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// AwaitExit waits for the process to exit, which it must do with the given status.
func (p *Process) AwaitExit(status int) {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testenv.WaitTimeout):
		p.t.Fatalf("%s did not exit", p.cmd)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s: %s, want exit status %d\n%s", p.cmd, p.cmd.ProcessState, status, p.stdout)
	}
}

// AwaitText waits for each text in one of the process's outputs. A run of spaces in
// the output counts as one.
func (p *Process) AwaitText(from *Output, texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		searched := -1
		testenv.Eventually(p.t, fmt.Sprintf("%s says %q", p.cmd, text), func() bool {
			exited, all := p.HasExited(), from.String()
			found := len(all) > searched && strings.Contains(strings.Join(strings.Fields(all), " "), text)
			searched = len(all)
			if exited && !found {
				p.t.Fatalf("%s ended without saying %q:\n%s", p.cmd, text, from)
			}
			return found
		})
	}
}
