package subprocess

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestRun(t *testing.T) {
	for name, c := range map[string]struct {
		script, stdout, failure string
		timeout                 time.Duration
	}{
		"passes text as it is":   {script: `cat; printf %s "$1"`, stdout: "in$(false) 'x'"},
		"quotes standard error":  {script: "echo why >&2; exit 3", failure: "exit status 3: why"},
		"ends a hang":            {script: "sleep 600", failure: "no answer within 50ms", timeout: 50 * time.Millisecond},
		"ends a flood":           {script: "yes", failure: "more than the limit of 1 MiB"},
		"ends a flood of errors": {script: "yes >&2", failure: "more than the limit of 1 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := Run(t.Context(), Command{Argv: []string{"sh", "-c", c.script, "sh", "$(false) 'x'"}, Stdin: []byte("in"), Timeout: c.timeout})
			if c.failure == "" && (err != nil || string(out.Stdout) != c.stdout) {
				t.Errorf("output %q, error %v", out.Stdout, err)
			}
			if c.failure != "" && (err == nil || !strings.Contains(err.Error(), c.failure)) {
				t.Errorf("error = %v, want %q", err, c.failure)
			}
		})
	}
}

func TestTheGroupDiesWithItsLeader(t *testing.T) {
	out, err := Run(context.Background(), Command{Argv: []string{"sh", "-c", "sleep 600 & echo $!"}})
	testenv.Must(t, err)
	testenv.Eventually(t, "the child is dead", func() bool { return !testenv.Alive(string(out.Stdout)) })
}

func TestAScriptThatCannotRunIsExplained(t *testing.T) {
	for text, want := range map[string]string{
		"#!/bin/sh\r\ntrue\r\n":   "CRLF",
		"\ufeff#!/bin/sh\ntrue\n": "byte-order mark",
		"#! /no/such -x\n":        `interpreter "/no/such"`,
		"true\n":                  "start a script with",
	} {
		path := testenv.Executable(t, filepath.Join(t.TempDir(), "script"), text)
		if _, err := Run(t.Context(), Command{Argv: []string{path}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAMissingProgramIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent")
	if _, err := Run(t.Context(), Command{Argv: []string{path}}); err == nil || err.Error() != "cannot run "+path+": no such file or directory" {
		t.Errorf("error = %v", err)
	}
}

func TestAGroupIsNotMistakenForAStranger(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testenv.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	g := GroupOf(cmd.Process.Pid)
	for what, other := range map[string]Group{
		"start":   {g.ID, g.Session, g.Started - 1, g.Boot},
		"session": {g.ID, g.Session + 1, g.Started, g.Boot},
		"boot":    {g.ID, g.Session, g.Started, "earlier"},
		"nothing": {},
	} {
		if other.Alive() {
			t.Errorf("a record with another %s matches", what)
		}
	}
	if !g.Alive() {
		t.Error("the group's own record does not match")
	}
}

func TestWhatSystemdToldTheAgentIsNotPassedOn(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/run/notify")
	t.Setenv("KEPT", "yes")
	for _, env := range [][]string{nil, os.Environ()} {
		out, err := Run(t.Context(), Command{Argv: []string{"sh", "-c", `printf %s "$NOTIFY_SOCKET$KEPT"`}, Env: env})
		if err != nil || string(out.Stdout) != "yes" {
			t.Errorf("output %q, error %v", out.Stdout, err)
		}
	}
}
