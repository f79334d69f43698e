// Package publish keeps Nomad, Kubernetes and files in step with the facts. It is
// the engine: each [Kind] of target is a package under it, which the agent hands to it.
//
// These always hold:
//
//   - A publisher touches only keys that it owns, and writes only when they differ.
//   - A fact that goes away is deleted at the target, even if it went while whorl
//     was stopped. So are all the keys of a block that is removed.
//   - Stopping withdraws nothing, and neither does a source that has yet to answer.
//   - One odd key never blocks the others, and no two facts share a name silently.
package publish

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/files"
)

const (
	recordName = "publishers.json"
	// closeWait gives up on a write to a dead mount, which no context can cancel.
	closeWait = 200 * time.Millisecond
)

// Publishers runs a loop for each destination.
type Publishers struct {
	log   hclog.Logger
	store *client.Store
	agent cordon.Agent
	file  *recordFile

	// saving orders writes of the record. Nothing that serves the API or a reload takes it.
	saving sync.Mutex
	onDisk record // nil if that is not known

	mu      sync.Mutex
	closed  bool
	saved   record                // is replaced whole
	running map[string]*publisher // by destination
}

// Open reads which destinations the last run had. The caller holds state_dir.
func Open(stateDir string, kinds []Kind, store *client.Store, agent cordon.Agent, log hclog.Logger) (*Publishers, error) {
	file := newRecordFile(stateDir, kinds, log)
	saved, err := file.load()
	return &Publishers{log: log, store: store, agent: agent, file: file, saved: saved, onDisk: saved, running: map[string]*publisher{}}, err
}

// Configure starts, changes and withdraws publishers, and has the rest check their
// targets now. It does not wait for any target.
func (ps *Publishers) Configure(publishers []Settings) {
	ps.mu.Lock()
	known := ps.saved
	ps.mu.Unlock()
	blocks, all := configured(publishers, known), record{}

	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.closed {
		return
	}
	maps.Copy(all, ps.saved)
	maps.Copy(all, blocks)
	ps.saved = all

	for destination, settings := range all {
		_, kept := blocks[destination]
		if p := ps.running[destination]; p != nil && p.withdrawing != kept && reflect.DeepEqual(p.settings, settings) {
			p.trigger()
		} else {
			ps.start(destination, settings, !kept)
		}
	}
}

func (ps *Publishers) start(destination string, settings Settings, withdrawing bool) {
	ctx, stop := context.WithCancel(context.Background())
	p, previous := newPublisher(settings, ps.log), ps.running[destination]
	p.stop, p.withdrawing, ps.running[destination] = stop, withdrawing, p

	p.loop.Apply = func(ctx context.Context, want wanted) error {
		ps.save() // before the first write, or a crash could orphan keys
		return p.apply(ctx, want)
	}
	p.loop.Want = func() (wanted, <-chan struct{}) {
		node, changed := ps.store.Watch()
		return p.selectFrom(node), changed
	}
	if provider, ok := settings.Block.(cordon.Provider); ok && !withdrawing {
		if shared, ok := p.target.(cordon.Provider); ok { // so that both use one watch
			provider = shared
		}
		p.cordons = cordon.New(settings.Name, provider, ps.agent, p.loop.Log)
	}
	if withdrawing {
		h := &handover{publisher: p, all: ps, deadline: time.Now().Add(handoverLimit)}
		p.loop.Want = h.want
		p.loop.Apply = func(ctx context.Context, want wanted) error {
			done, err := h.withdraw(ctx, want)
			if done {
				ps.forget(destination, p)
			}
			return err
		}
	}
	go func() {
		defer close(p.stopped)
		defer p.closeTarget()
		if previous != nil {
			// One writer at a time, unless the last is stuck on a file that the new settings may not name.
			previous.stop()
			select {
			case <-previous.stopped:
			case <-time.After(files.HangLimit):
			}
		}
		var loops sync.WaitGroup
		if p.node != nil && !withdrawing {
			loops.Go(func() { p.loop.TriggerOn(ctx, p.node.Watch) })
		}
		if p.cordons != nil {
			loops.Go(func() {
				ps.save()
				p.cordons.Run(ctx)
			})
		}
		p.loop.Run(ctx)
		loops.Wait()
	}()
}

func (ps *Publishers) forget(destination string, p *publisher) {
	defer ps.save()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.stop()
	if ps.running[destination] == p && !ps.closed {
		delete(ps.running, destination)
		ps.saved = maps.Clone(ps.saved)
		delete(ps.saved, destination)
	}
}

// save writes the record, if the disk does not have it yet.
func (ps *Publishers) save() {
	ps.saving.Lock()
	defer ps.saving.Unlock()
	ps.mu.Lock()
	r, closed := ps.saved, ps.closed
	ps.mu.Unlock()
	if closed || reflect.DeepEqual(r, ps.onDisk) {
		return
	}
	if err := ps.file.save(r); err != nil {
		if ps.onDisk != nil {
			ps.log.Warn("cannot record the publishers, so a block removed while whorl is stopped may leave its keys", "error", err)
		}
		r = nil
	}
	ps.onDisk = r
}

// SaveAgain is for when the record's file has been removed.
func (ps *Publishers) SaveAgain() error {
	ps.saving.Lock()
	defer ps.saving.Unlock()
	if len(ps.onDisk) == 0 {
		return nil
	}
	return ps.file.save(ps.onDisk)
}

// Close stops publishing, and leaves every key where it is.
func (ps *Publishers) Close() {
	ps.mu.Lock()
	ps.closed = true
	running := maps.Clone(ps.running)
	ps.mu.Unlock()

	for _, p := range running {
		p.stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	for _, p := range running {
		select {
		case <-p.stopped:
		case <-ctx.Done():
		}
	}
}

// Statuses returns how each publisher is doing, by name.
func (ps *Publishers) Statuses() map[string]client.PublisherStatus {
	return byName(ps, (*publisher).status)
}

// Published returns what each target held at its last success, by name.
func (ps *Publishers) Published() map[string][]api.Published {
	return byName(ps, func(p *publisher) []api.Published {
		p.mu.Lock()
		defer p.mu.Unlock()
		return append([]api.Published{}, p.published...)
	})
}

// Schedulers returns how each publisher that acts on conditions is doing, by name.
func (ps *Publishers) Schedulers() map[string]cordon.Status {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	all := map[string]cordon.Status{}
	for _, p := range ps.running {
		if p.cordons != nil {
			all[p.settings.Name] = p.cordons.Status()
		}
	}
	return all
}

func byName[T any](ps *Publishers, describe func(*publisher) T) map[string]T {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	all := map[string]T{}
	for destination, p := range ps.running {
		name := p.settings.Name
		if p.withdrawing { // it may have a namesake, at another path
			name = destination
		}
		all[name] = describe(p)
	}
	return all
}
