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

// Lookup is [exec.Command], but gives up when a bare name is looked up on a PATH that holds
// a mount that does not answer. ctx bounds only that.
func Lookup(ctx context.Context, argv []string) (*exec.Cmd, error) {
	return lookup(ctx, argv[0], func() *exec.Cmd { return exec.Command(argv[0], argv[1:]...) })
}

func lookup(ctx context.Context, name string, command func() *exec.Cmd) (*exec.Cmd, error) {
	cmd, err := files.Bounded(ctx, name, func() (*exec.Cmd, error) { return command(), nil })
	if err != nil {
		return nil, fmt.Errorf("cannot run %w", err)
	}
	return cmd, nil
}

// Start runs cmd as the leader of a new process group, and has the kernel kill it if
// the agent dies. The same goroutine must call reaped once cmd has been waited for.
// ctx ends only the wait for the program's mount.
func Start(ctx context.Context, cmd *exec.Cmd) (reaped func(), err error) {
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
		if missing, ok := errors.AsType[*exec.Error](err); ok {
			err = missing.Err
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
