package main

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/rules"
)

// leaseTTL is the default. A member renews three times in it.
const leaseTTL = 30 * time.Second

// setFacts gives a simulated node its facts.
func setFacts(manager *client.FingerprintManager, facts map[string]string) {
	source := fingerprint.Func(func(context.Context) (fingerprint.Result, error) { return fingerprint.Result{Facts: facts}, nil })
	manager.Reload("bench", client.Plan{Sources: []client.Source{{Name: "machine", Fingerprinter: source}}})
}

// countedStore counts what a simulated node's watches bring.
type countedStore struct {
	kv.Store
	updates *atomic.Int64
}

func (c countedStore) Follow(ctx context.Context, prefix string, update func([]kv.Entry)) error {
	return c.Store.Follow(ctx, prefix, func(entries []kv.Entry) {
		c.updates.Add(1)
		update(entries)
	})
}

// stoppedDaemon needs no signals, which etcd would not see anyway.
type stoppedDaemon struct{}

func (stoppedDaemon) Admit(string) {}
func (stoppedDaemon) Status(string) (daemon.Status, <-chan struct{}) {
	return daemon.Status{State: daemon.Stopped}, nil
}
func (stoppedDaemon) Signal(context.Context, string, syscall.Signal) error { return nil }
func (stoppedDaemon) Restart(context.Context, string, func(string)) error  { return nil }
func (stoppedDaemon) Reread(context.Context) error                         { return nil }
func (stoppedDaemon) Conditions() ([]rules.Status, <-chan struct{})        { return nil, nil }
