package cni

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/containernetworking/cni/libcni"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/probe"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// checker runs the checks that depend on a daemon: STATUS, and the
// network's cni_network probe. A run waits for a network's first check. Later ones
// go on in the background, so that a hung daemon does not delay file changes.
type checker struct {
	wake    chan struct{} // a background check changed its result
	running chan struct{}

	mu     sync.Mutex
	checks map[string]*checkState      // by the candidate's key
	due    map[time.Duration]time.Time // by interval, so that networks share a round
}

type checkState struct {
	inputs   string
	reason   string
	checking bool
}

func newChecker(wake chan struct{}) *checker {
	return &checker{wake: wake, running: make(chan struct{}, maxRunning)}
}

// apply adds the checks' results to the targets' verdicts, and returns when to ask again.
func (l *checker) apply(ctx context.Context, targets []target) (time.Duration, error) {
	var first sync.WaitGroup
	var failures []error
	current, due, now := map[string]*checkState{}, map[time.Duration]time.Time{}, time.Now()

	l.mu.Lock()
	for _, t := range targets {
		interval := t.settings.interval
		isDue := !now.Before(l.due[interval])
		if due[interval] = l.due[interval]; isDue {
			due[interval] = now.Add(interval)
		}
		state, inputs := l.checks[t.key], t.inputs()
		switch {
		case state == nil || state.inputs != inputs:
			state = &checkState{inputs: inputs}
			first.Go(func() {
				reason, err := l.check(ctx, t)
				l.mu.Lock()
				defer l.mu.Unlock()
				state.reason, failures = reason, append(failures, err)
			})
		case isDue && !state.checking:
			state.checking = true
			go l.checkAgain(context.WithoutCancel(ctx), t, state)
		}
		current[t.key] = state
	}
	l.mu.Unlock()
	first.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := errors.Join(failures...); err != nil {
		return 0, err
	}
	l.checks, l.due = current, due
	for _, t := range targets {
		t.verdict = t.verdict.and(verdict{reason: current[t.key].reason})
	}
	var next time.Duration
	for _, at := range due {
		next = soonest(next, max(time.Until(at), time.Millisecond))
	}
	return next, nil
}

func (l *checker) checkAgain(ctx context.Context, t target, state *checkState) {
	reason, err := l.check(ctx, t)
	// A plugin that is being replaced proves nothing. It gets a first check once it is whole.
	if !t.isUnchanged() {
		err = syscall.ETXTBSY
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	state.checking = false
	// While a network stays down its first reason stays too: a plugin's own words
	// may include a time or a pid, and facts must not drift.
	if err == nil && (reason == "") != (state.reason == "") {
		state.reason = reason
		notify(l.wake)
	}
}

// check returns an error if it could not tell.
func (l *checker) check(ctx context.Context, t target) (string, error) {
	l.running <- struct{}{}
	defer func() { <-l.running }()

	limited, cancel := context.WithTimeoutCause(ctx, runTimeout, fmt.Errorf("no answer within %s", runTimeout))
	defer cancel()
	what, err := "STATUS failed: ", libcni.NewCNIConfig(t.path, &pluginExec{binaries: t.binaries}).GetStatusNetworkList(limited, t.runnable())
	isAgentError := cannotSpawn
	if ready := t.settings.probe; err == nil && ready != nil {
		what, err = "its cni_network probe failed: ", probe.Probe(*ready).Check(ctx)
		if len(ready.Command) == 0 {
			isAgentError = files.Exhausted // from a socket, EAGAIN is a daemon that has stopped accepting
		}
	}
	switch {
	case err == nil:
		return "", nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case isAgentError(err):
		return "", err
	}
	return what + subprocess.Tail([]byte(err.Error())), nil
}
