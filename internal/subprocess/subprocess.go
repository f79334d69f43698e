// Package subprocess runs other people's programs with a deadline and an output
// cap, and kills their process group afterwards.
package subprocess

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// MaxOutput is the default cap on each of standard output and error.
	MaxOutput = 1 << 20

	// stderrTail is how much of standard error an error message quotes.
	stderrTail = 512
)

// Command is a program to run. No shell is involved.
type Command struct {
	Argv      []string
	Env       []string // nil inherits the agent's
	Dir       string
	Stdin     []byte
	Timeout   time.Duration // 0 leaves it to the context
	MaxOutput int           // in whole MiB; 0 is the default
	// Stream, if set, takes both outputs as they come, with no cap.
	Stream io.Writer
	// Started, if set, is given the group, whose other members can outlive a killed agent.
	Started func(Group)
}

// Output is what a program printed.
type Output struct {
	Stdout, Stderr []byte
}

// Run returns the output even with an error. For a non-zero exit the error wraps
// an [exec.ExitError] and ends with the end of standard error.
func Run(ctx context.Context, c Command) (Output, error) {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("no answer within %s", c.Timeout))
		defer cancel()
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	if c.MaxOutput == 0 {
		c.MaxOutput = MaxOutput
	}
	stdout, stderr := &capped{limit: c.MaxOutput, abort: abort}, &capped{limit: c.MaxOutput, abort: abort}

	err := run(ctx, c, stdout, stderr)

	out := Output{stdout.data, stderr.data}
	switch {
	case stdout.full || stderr.full, err != nil && ctx.Err() != nil:
		return out, context.Cause(ctx)
	case err == nil:
		return out, nil
	}
	if tail := Tail(out.Stderr); tail != "" {
		err = fmt.Errorf("%w: %s", err, tail)
	}
	return out, err
}

func run(ctx context.Context, c Command, stdout, stderr io.Writer) (err error) {
	cmd, err := lookup(ctx, c.Argv[0], func() *exec.Cmd { return exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...) })
	if err != nil {
		return err
	}
	cmd.Env, cmd.Dir, cmd.WaitDelay = c.Env, c.Dir, pipeGrace
	if c.Stdin != nil {
		cmd.Stdin = bytes.NewReader(c.Stdin)
	}

	outputs := []io.Writer{stdout, stderr}
	if c.Stream != nil {
		outputs = []io.Writer{c.Stream}
	}
	var pipes []*outputPipe
	defer func() {
		deadline := time.Now().Add(pipeGrace)
		for _, pipe := range pipes {
			err = cmp.Or(err, pipe.finish(deadline))
		}
	}()
	for _, output := range outputs {
		pipe, err := newOutputPipe(output)
		if err != nil {
			return fmt.Errorf("cannot run %s: %w", c.Argv[0], err)
		}
		pipes = append(pipes, pipe)
	}
	cmd.Stdout, cmd.Stderr = pipes[0].writer, pipes[len(pipes)-1].writer

	reaped, err := Start(ctx, cmd)
	if err != nil {
		return err
	}
	defer reaped()
	for _, pipe := range pipes {
		_ = pipe.writer.Close()
	}
	if c.Started != nil {
		c.Started(GroupOf(cmd.Process.Pid))
	}
	killGroupAfterExit(cmd.Process.Pid)
	// The delay is now only about input, which a program need not read.
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}

// Tail returns the end of a program's output as one line for a message.
func Tail(output []byte) string {
	output = bytes.TrimSpace(output)
	text := string(output[max(0, len(output)-stderrTail):])
	return strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
}

// killGroupAfterExit leaves the leader unreaped while it kills, so that the
// group's id cannot have passed to another process.
func killGroupAfterExit(pid int) {
	var info unix.Siginfo
	for errors.Is(unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_ = unix.Kill(-pid, unix.SIGKILL)
}

// capped collects output, and aborts the run when there is too much.
type capped struct {
	data  []byte
	limit int
	full  bool
	abort context.CancelCauseFunc
}

func (c *capped) Write(p []byte) (int, error) {
	if len(c.data)+len(p) > c.limit {
		c.full = true
		err := fmt.Errorf("printed more than the limit of %d MiB", c.limit>>20)
		c.abort(err)
		return 0, err
	}
	c.data = append(c.data, p...)
	return len(p), nil
}
