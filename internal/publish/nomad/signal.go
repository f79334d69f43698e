package nomad

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/ratelimit"
	"github.com/whorl-agent/whorl/internal/retry"
)

// Every SIGHUP adds all networks to Nomad's record of the node again, so signals are few.
const (
	// signalDebounce outlasts the pauses of an installer that writes several files.
	signalDebounce = 500 * time.Millisecond
	// loadWait outlasts the 10 s that a client takes to tell its servers of a network.
	loadWait = 30 * time.Second
	// maxSignals is for one network, until something changes that could make Nomad load it.
	maxSignals = 2
	// forgetAfter keeps a network that comes and goes from starting afresh each time.
	forgetAfter = time.Hour
	// After signalBurst signals in quick succession there is one in each signalInterval.
	signalBurst    = 5
	signalInterval = time.Minute
	// registerWait is when a new process counts as registered, whatever the servers' clocks say.
	registerWait = time.Minute
)

// Daemons is the agent's supervisor, as an [Observer] sees it.
type Daemons interface {
	// Process is zero unless the daemon is known to run. The channel closes when that may have changed.
	Process(name string) (Process, <-chan struct{})
	Signal(ctx context.Context, name string, sig syscall.Signal) error
}

// Process is one run of a daemon.
type Process struct {
	Invocation string
	Started    time.Time
}

// signals are those sent for each network that Nomad lacks.
type signals map[string]*networkSignals

type networkSignals struct {
	// cause is what decides whether Nomad can load the network: its process, the network's
	// config, and the number of invalid files beside it.
	cause [3]string
	count int
	last  time.Time
}

// plan returns the networks that are due a signal, those that have had their last in vain,
// and how soon that may change by itself, or zero.
func (s signals) plan(facts map[string]string, node *nomadapi.Node, process Process) (due, abandoned []string, wait time.Duration) {
	if node == nil || process == (Process{}) {
		return nil, nil, 0
	}
	// Until a new process has registered, the record is that of the one before.
	if wait = registerWait - time.Since(process.Started); wait > 0 && node.StatusUpdatedAt < process.Started.Unix() {
		return nil, nil, wait
	}
	wait = 0
	networks, loaded := cniNetworks(facts), loadedNetworks(node)
	maps.DeleteFunc(s, func(name string, sent *networkSignals) bool {
		_, exists := networks[name]
		return loaded[name] || !exists && time.Since(sent.last) > forgetAfter
	})
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		if !networks[name] || loaded[name] {
			continue
		}
		if cause := [3]string{process.Invocation, facts["cni.network."+name+".digest"], facts["cni.invalid_files"]}; s[name] == nil || s[name].cause != cause {
			s[name] = &networkSignals{cause: cause}
		}
		switch left := loadWait - time.Since(s[name].last); {
		case s[name].count > 0 && left > 0:
			wait = max(wait, left)
		case s[name].count < maxSignals:
			due = append(due, name)
		default:
			abandoned = append(abandoned, name)
		}
	}
	return due, abandoned, wait
}

// signalForNetworks sends the daemon SIGHUP while Nomad lacks a ready network.
func (o *Observer) signalForNetworks(ctx context.Context, name string) {
	var limiter ratelimit.Limiter
	var failure error
	for sent, debounced := (signals{}), false; ctx.Err() == nil; {
		snapshot, factsChanged := o.store.Watch()
		process, processChanged := o.daemons.Process(name)
		o.mu.Lock()
		node, nodeChanged := o.node, o.changed.Wait()
		o.mu.Unlock()
		facts := snapshot.Attributes
		if snapshot.Fingerprinters["cni"].Unread {
			facts = nil // saved facts change nothing
		}
		due, abandoned, wait := sent.plan(facts, node, process)
		o.warnOfNetworks(ctx, abandoned, failure)

		switch debounced = len(due) > 0 && !debounced; {
		case debounced:
			retry.Sleep(ctx, signalDebounce)
		case len(due) > 0:
			o.log.Info("sending SIGHUP, since Nomad lacks a ready network", "daemon", name, "networks", due)
			if failure = o.daemons.Signal(ctx, name, syscall.SIGHUP); failure != nil && ctx.Err() == nil {
				o.log.Warn("cannot signal Nomad", "error", failure.Error())
			}
			for _, network := range due {
				sent[network].count, sent[network].last = sent[network].count+1, time.Now()
			}
			retry.Sleep(ctx, limiter.Delay(signalInterval, signalBurst-1))
		default:
			var later <-chan time.Time
			if wait > 0 {
				later = time.After(wait)
			}
			select {
			case <-factsChanged:
			case <-processChanged:
			case <-nodeChanged:
			case <-later:
			case <-ctx.Done():
			}
		}
	}
}

func (o *Observer) warnOfNetworks(ctx context.Context, abandoned []string, failure error) {
	var warnings []string
	for _, network := range abandoned {
		cause := fmt.Sprintf("%d signals did not make it; see its log, and check that it has the same cni_config_dir and no invalid file there", maxSignals)
		if failure != nil {
			cause = fmt.Sprintf("whorl cannot signal it: %v; send it SIGHUP yourself", failure)
		}
		warnings = append(warnings, fmt.Sprintf("Nomad has not loaded the network %q, and %s", network, cause))
	}
	o.update(ctx, func() bool {
		differs := !slices.Equal(warnings, o.warnings)
		o.warnings = warnings
		return differs
	})
}
