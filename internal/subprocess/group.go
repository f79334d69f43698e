package subprocess

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/whorl-agent/whorl/internal/retry"
)

// Group is a child's process group, with enough to tell it from a later one that
// got the same number.
type Group struct {
	ID      int    `json:"id"`
	Session int    `json:"session"`
	Started uint64 `json:"started"` // the leader's, in ticks since the boot
	Boot    string `json:"boot"`
}

// GroupOf takes a leader that has not been reaped.
func GroupOf(pid int) Group {
	leader := statOf(pid)
	return Group{ID: pid, Session: leader.Session, Started: leader.Starttime, Boot: bootID()}
}

// bootID includes the start of process 1, since a new container numbers its
// processes afresh within one boot.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%s/%d", strings.TrimSpace(string(id)), statOf(1).Starttime)
}

// statOf is zero for a process that is gone.
func statOf(pid int) (stat procfs.ProcStat) {
	if process, err := procfs.NewProc(pid); err == nil {
		stat, _ = process.Stat()
	}
	return stat
}

// Alive reports whether the group has a member that runs and can be signalled.
func (g Group) Alive() bool {
	if g.ID <= 1 || syscall.Kill(-g.ID, 0) != nil || g.Boot != bootID() {
		return false
	}
	if leader := statOf(g.ID); leader.Starttime != 0 && leader.Starttime != g.Started {
		return false
	}
	all, _ := procfs.AllProcs()
	return slices.ContainsFunc(all, func(process procfs.Proc) bool {
		stat, err := process.Stat()
		// A zombie's other threads may still hold its files and ports.
		return err == nil && stat.PGRP == g.ID && stat.Session == g.Session && stat.Starttime >= g.Started &&
			(stat.State != "Z" || stat.NumThreads > 1) && syscall.Kill(stat.PID, 0) == nil
	})
}

// Signal reaches every member.
func (g Group) Signal(sig syscall.Signal) { _ = syscall.Kill(-g.ID, sig) }

// End kills the group from the deadline on, and returns when it is gone or ctx ends.
// Its members are not the agent's children, so there is no event to wait for.
func (g Group) End(ctx context.Context, deadline time.Time) {
	backoff := retry.Backoff{First: 2 * time.Millisecond, Max: 250 * time.Millisecond}
	for g.Alive() {
		if !time.Now().Before(deadline) {
			g.Signal(syscall.SIGKILL)
		}
		if !retry.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}
