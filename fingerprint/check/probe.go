package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/probe"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// listenDelay is how long a server gets between making its socket, which is an event, and
// listening on it, which is none.
const listenDelay = 250 * time.Millisecond

func (c *check) checkCommand(ctx context.Context) verdict {
	argv := c.probe.Command
	output, err := subprocess.Run(ctx, subprocess.Command{Argv: argv, Env: append(os.Environ(), "WHORL_ROOT="+c.root)})
	v := pass()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() == 1 {
		v = fail("%s: %v", argv[0], err)
	} else if err != nil {
		return cannotTell(fmt.Errorf("%s: %w", argv[0], err))
	}
	v.value = firstLine(output.Stdout)
	return v
}

func (c *check) checkSocket(ctx context.Context) verdict {
	// A path that does not answer, or is out of reach, says nothing about the server.
	if v := c.atPath(ctx, judgeFile); v.ok != "true" {
		c.refused = false
		return v
	}
	err := probe.Probe{Socket: c.resolved}.Run(ctx)
	v, refused := probeVerdict(err), errors.Is(err, unix.ECONNREFUSED)
	if refused && !c.refused {
		v.recheckAfter = listenDelay
	}
	c.refused = refused
	return v
}

// probeVerdict does not blame the server for whorl's own rights and limits.
func probeVerdict(err error) verdict {
	switch {
	case err == nil:
		return pass()
	case errors.Is(err, fs.ErrPermission), files.Exhausted(err):
		return cannotTell(err)
	}
	return fail("%v", err)
}
