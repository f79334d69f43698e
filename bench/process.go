package main

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// waitTimeout bounds a wait that should end at once.
const waitTimeout = 20 * time.Second

// process is a running agent. Its log goes through a pipe, as it would to a journal.
type process struct {
	command *exec.Cmd
	log     *logTap
	began   time.Time
	exited  chan struct{}
}

func launch(program string, args ...string) (*process, error) {
	p := &process{command: exec.Command(program, args...), log: &logTap{}, exited: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = p.log, p.log
	p.began = time.Now()
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.command.Wait() // ProcessState has the exit status
		close(p.exited)
	}()
	return p, nil
}

func (p *process) hangUp() error { return p.command.Process.Signal(syscall.SIGHUP) }

// stop sends SIGTERM, and waits for an exit of any kind.
func (p *process) stop() error {
	if err := p.command.Process.Signal(syscall.SIGTERM); err != nil {
		return p.explain(err)
	}
	select {
	case <-p.exited:
		return nil
	case <-time.After(waitTimeout):
		return p.explain(errors.New("it outlived SIGTERM"))
	}
}

// terminate returns the time from SIGTERM to a clean exit.
func (p *process) terminate() (time.Duration, error) {
	began := time.Now()
	if err := p.stop(); err != nil {
		return 0, err
	}
	if !p.command.ProcessState.Success() {
		return 0, p.explain(fmt.Errorf("SIGTERM gave %s", p.command.ProcessState))
	}
	return time.Since(began), nil
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

func (p *process) explain(err error) error {
	return fmt.Errorf("%s: %w; its log ends:\n%s", p.command.Path, err, p.log.tail())
}

// until polls a condition, and gives its last error if it never holds.
func (p *process) until(check func() error) error {
	for deadline := time.Now().Add(waitTimeout); ; {
		err := check()
		if err == nil {
			return nil
		}
		if p.hasExited() || time.Now().After(deadline) {
			return p.explain(err)
		}
		// time.Sleep would round this up to a millisecond.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(500*time.Microsecond))), nil)
	}
}

// untilServing waits for a URL to answer 200.
func (p *process) untilServing(url string) error {
	web := &http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	return p.until(func() error {
		response, err := web.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// settle waits until the process stops working, so that the rest of one sample's
// work does not slow the next.
func (p *process) settle() error {
	return p.until(func() error {
		before, errBefore := p.cpuTime()
		time.Sleep(20 * time.Millisecond)
		after, errAfter := p.cpuTime()
		if after-before > 100*time.Microsecond {
			return errors.New("it is still busy")
		}
		return errors.Join(errBefore, errAfter)
	})
}
