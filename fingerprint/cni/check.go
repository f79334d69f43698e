package cni

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/whorl-agent/whorl/internal/files"
	readiness "github.com/whorl-agent/whorl/internal/probe"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

const checkInterval = 10 * time.Second

// checker runs the checks that depend on a daemon: STATUS, and the
// network's cni_network probe. A run waits for a network's first check. Later ones
// go on in the background, so that a hung daemon does not delay file changes.
type checker struct {
	probes  map[string]setting.Probe
	wake    chan struct{} // a background check changed its verdict
	running chan struct{}

	mu       sync.Mutex
	verdicts map[string]*verdict // by network name
	due      time.Time           // of the next round of background checks
}

type verdict struct {
	inputs   string // the config and binaries that were checked
	reason   string
	checking bool
}

func newChecker(probes map[string]setting.Probe, wake chan struct{}) *checker {
	return &checker{probes: probes, wake: wake, running: make(chan struct{}, maxRunning)}
}

// results returns the reasons of those networks that fail, and when to ask again.
func (l *checker) results(ctx context.Context, networks []network, path []string, binaries map[string]*binary) (map[string]string, time.Duration, error) {
	var first sync.WaitGroup
	var failures []error
	current := map[string]*verdict{}

	l.mu.Lock()
	due := !time.Now().Before(l.due)
	if due {
		l.due = time.Now().Add(checkInterval)
	}
	for _, n := range networks {
		if _, probed := l.probes[n.Name]; !probed && !hasStatus(n) {
			continue
		}
		v, inputs := l.verdicts[n.Name], inputsOf(n, binaries)
		switch {
		case v == nil || v.inputs != inputs:
			v = &verdict{inputs: inputs}
			first.Go(func() {
				reason, err := l.check(ctx, n, path)
				l.mu.Lock()
				defer l.mu.Unlock()
				v.reason, failures = reason, append(failures, err)
			})
		case due && !v.checking:
			v.checking = true
			go l.checkAgain(context.WithoutCancel(ctx), n, path, binaries, v)
		}
		current[n.Name] = v
	}
	l.mu.Unlock()
	first.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := errors.Join(failures...); err != nil {
		return nil, 0, err
	}
	l.verdicts = current
	if len(current) == 0 {
		return nil, 0, nil
	}
	reasons := map[string]string{}
	for name, v := range current {
		reasons[name] = v.reason
	}
	return reasons, max(time.Until(l.due), time.Millisecond), nil
}

func (l *checker) checkAgain(ctx context.Context, n network, path []string, binaries map[string]*binary, v *verdict) {
	reason, err := l.check(ctx, n, path)
	// A plugin that is being replaced proves nothing. It gets a first check once it is whole.
	for _, need := range n.needs() {
		if b := binaries[need.name]; !unchanged(b.path, b.id) {
			err = syscall.ETXTBSY
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v.checking = false
	// While a network stays down its first reason stays too: a plugin's own words
	// may include a time or a pid, and facts must not drift.
	if err == nil && (reason == "") != (v.reason == "") {
		v.reason = reason
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// check returns an error if it could not tell.
func (l *checker) check(ctx context.Context, n network, path []string) (string, error) {
	l.running <- struct{}{}
	defer func() { <-l.running }()

	limited, cancel := context.WithTimeoutCause(ctx, runTimeout, fmt.Errorf("no answer within %s", runTimeout))
	defer cancel()
	what, err := "STATUS failed: ", libcni.NewCNIConfig(path, &boundedExec{}).GetStatusNetworkList(limited, n.NetworkConfigList)
	isAgentError := cannotSpawn
	if err == nil {
		probe := readiness.Probe(l.probes[n.Name])
		what, err = "its cni_network probe failed: ", probe.Check(ctx)
		if len(probe.Command) == 0 {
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

func hasStatus(n network) bool {
	newEnough, _ := version.GreaterThanOrEqualTo(n.version, "1.1.0")
	return newEnough
}

func inputsOf(n network, binaries map[string]*binary) string {
	var inputs strings.Builder
	inputs.WriteString(n.version)
	for _, plugin := range n.Plugins {
		fmt.Fprintf(&inputs, "%s%v", plugin.Bytes, binaries[plugin.Network.Type].id)
	}
	return inputs.String()
}
