package subprocess

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pipeGrace bounds the wait for a pipe held by a child that left the group.
const pipeGrace = 250 * time.Millisecond

// outputPipe copies a program's output. Package exec's own copying drops what is unread
// when its WaitDelay ends, and on a busy machine that can be most of the output.
type outputPipe struct {
	reader, writer *os.File
	copied         chan error
}

func newOutputPipe(into io.Writer) (*outputPipe, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &outputPipe{reader, writer, make(chan error, 1)}
	go func() {
		defer reader.Close()
		_, err := io.Copy(into, reader)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = p.drain(into)
		}
		p.copied <- err
	}()
	return p, nil
}

// drain copies what is in the pipe now, which includes all that the program wrote.
func (p *outputPipe) drain(into io.Writer) error {
	conn, err := p.reader.SyscallConn()
	if err != nil {
		return err
	}
	var unread int
	var sizeErr error
	controlErr := conn.Control(func(fd uintptr) { unread, sizeErr = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	if err := errors.Join(controlErr, sizeErr, p.reader.SetReadDeadline(time.Time{})); err != nil {
		return err
	}
	_, err = io.CopyN(into, p.reader, int64(unread))
	return err
}

// finish is for when the program has exited, or has failed to start.
func (p *outputPipe) finish(deadline time.Time) error {
	_ = p.writer.Close()
	_ = p.reader.SetReadDeadline(deadline) // it may be closed already
	return <-p.copied
}
