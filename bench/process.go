package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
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

// terminate returns the time from SIGTERM to a clean exit.
func (p *process) terminate() (time.Duration, error) {
	began := time.Now()
	if err := p.command.Process.Signal(syscall.SIGTERM); err != nil {
		return 0, p.explain(err)
	}
	select {
	case <-p.exited:
	case <-time.After(waitTimeout):
		return 0, p.explain(errors.New("it outlived SIGTERM"))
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

// cpuTime is that of every thread to the nanosecond, and of ended children to the tick.
func (p *process) cpuTime() (time.Duration, error) {
	pid := p.command.Process.Pid
	var own unix.Timespec
	clock := int32(^pid<<3 | 2) // what clock_getcpuclockid(3) returns
	if err := unix.ClockGettime(clock, &own); err != nil {
		return 0, err
	}
	fields, err := statFields(pid)
	if err != nil {
		return 0, err
	}
	const cutime, cstime, tick = 13, 14, 10 * time.Millisecond
	user, errUser := strconv.Atoi(fields[cutime])
	system, errSystem := strconv.Atoi(fields[cstime])
	return time.Duration(own.Nano()) + time.Duration(user+system)*tick, errors.Join(errUser, errSystem)
}

// statFields returns /proc/PID/stat from the state on.
func statFields(pid int) ([]string, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])), err
}

func (p *process) residentMB() (float64, error) {
	size, err := p.memory("VmRSS")
	return size / 1e6, err
}

// memory returns a field of /proc/PID/status in bytes.
func (p *process) memory(field string) (float64, error) {
	var kibibytes float64
	if _, err := fmt.Sscan(procField(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid), field), &kibibytes); err != nil {
		return 0, p.explain(errors.New("it has no " + field))
	}
	return kibibytes * 1024, nil
}

// logTap keeps the end of a log, and tells when an awaited text arrives.
type logTap struct {
	mu      sync.Mutex
	text    []byte
	awaited []byte
	arrived chan time.Time
}

func (l *logTap) Write(chunk []byte) (int, error) {
	const kept = 2000
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, chunk...)
	if l.arrived != nil && bytes.Contains(l.text, l.awaited) {
		l.arrived <- now
		l.arrived = nil
	}
	l.text = l.text[max(0, len(l.text)-kept):]
	return len(chunk), nil
}

func (l *logTap) expect(text string) <-chan time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited, l.arrived = []byte(text), make(chan time.Time, 1)
	return l.arrived
}

func (l *logTap) tail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
