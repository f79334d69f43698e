package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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

// procField returns the rest of the first line that starts with name, or "unknown".
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, name); found {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return "unknown"
}
