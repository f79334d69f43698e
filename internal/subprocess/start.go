package subprocess

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/whorl-agent/whorl/internal/files"
)

// Start runs cmd as the leader of a new process group, and has the kernel kill it if
// the agent dies. The same goroutine must call reaped once cmd has been waited for.
func Start(cmd *exec.Cmd) (reaped func(), err error) { return start(context.Background(), cmd) }

func start(ctx context.Context, cmd *exec.Cmd) (reaped func(), err error) {
	name := cmd.Args[0]
	cmd.Env = slices.DeleteFunc(cmd.Environ(), isForAgentOnly)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	program, err := inspect(ctx, cmd.Path, cmd.Dir)
	if err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", name, err)
	}
	if program.remote {
		execThroughShell(cmd)
	}

	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	if err := cmd.Start(); err != nil {
		runtime.UnlockOSThread()
		if lookup, ok := errors.AsType[*exec.Error](err); ok {
			err = lookup.Err
		}
		if problem := scriptProblem(program.firstLine, err); program.readable && problem != "" {
			return nil, fmt.Errorf("cannot run %s: %w: %s", name, files.Cause(err), problem)
		}
		return nil, fmt.Errorf("cannot run %s: %w", name, files.Cause(err))
	}
	return runtime.UnlockOSThread, nil
}

// isForAgentOnly picks what systemd told the agent about the agent's own unit.
func isForAgentOnly(variable string) bool {
	return slices.ContainsFunc([]string{"NOTIFY_SOCKET=", "WATCHDOG_", "LISTEN_PID=", "LISTEN_FD", "JOURNAL_STREAM="},
		func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}
