// Package fleet keeps this node's record among those of its fleet.
//
// These always hold:
//
//   - A name has one holder, who keeps it for as long as its lease lives.
//   - A restart within the lease keeps the lease and the record, and writes nothing
//     unless a fact differs or its source is failing.
//   - An idle member writes nothing but lease renewals, and is sent no events.
//   - A node writes its history in the same commit as its record.
//   - An outage of etcd delays nothing else, and does not change the node's identity.
package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// minWriteInterval limits how often a flapping fact is written, since etcd keeps every revision.
	minWriteInterval = 5 * time.Second
	// resync only has to restore a record that was deleted by hand. A lease renewal or a
	// new connection detects any other loss.
	resync = 5 * time.Minute
)

// Identity is a name that this node holds, and the lease that it holds it by.
type Identity struct {
	Name  string
	Lease kv.Lease
}

// Member keeps this node's record in the fleet.
type Member struct {
	facts   *client.Store
	kv      kv.Store
	local   bool        // in a fleet of one, which needs no timers
	events  eventCursor // only the loop uses it
	loop    *reconcile.Loop[wanted]
	log     hclog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup
	// leaseRemoved asks the loop to write the lease's file again.
	leaseRemoved atomic.Bool

	applying sync.Mutex
	leases   *leaseStore

	mu            sync.Mutex
	name          string
	allowRollouts bool
	identity      Identity
	changed       chan struct{}
	contact       contact
}

// Open starts joining, and does not wait for the network. The caller holds the lock
// on state_dir, and the store has its saved facts already.
func Open(cfg *setting.All, facts *client.Store, log hclog.Logger) (*Member, error) {
	log = log.Named("fleet")
	if len(cfg.Fleet.Endpoints) > 0 {
		return open(cfg, facts, kv.NewEtcd(cfg.Fleet), log)
	}
	local, err := kv.OpenLocal(cfg.StateDir, log)
	if err != nil {
		return nil, err
	}
	return open(cfg, facts, local, log)
}

func open(cfg *setting.All, facts *client.Store, store kv.Store, log hclog.Logger) (*Member, error) {
	leases, err := loadLeaseStore(cfg, log)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Member{
		facts: facts, kv: store, local: len(cfg.Fleet.Endpoints) == 0, leases: leases, log: log, stop: stop,
		name: cfg.Name, allowRollouts: cfg.Fleet.AllowRollouts, changed: make(chan struct{}),
	}
	m.loop = &reconcile.Loop[wanted]{Want: m.want, Same: sameWanted, Apply: m.apply, Log: log, Changed: m.reportFailure}
	if !m.local {
		m.loop.Damp, m.loop.Resync = minWriteInterval, resync
		m.contact = contact{maxSilence: leases.ttl / 2, lastAnswer: time.Now()}
		m.running.Go(func() { m.keepLease(ctx, leases.ttl) })
		m.running.Go(func() { m.checkAfterReconnect(ctx) })
	}
	m.running.Go(func() { m.loop.Run(ctx) })
	return m, nil
}

// Configure applies the name and allow_rollouts. The other settings need a restart.
func (m *Member) Configure(cfg *setting.All) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.name != cfg.Name || m.allowRollouts != cfg.Fleet.AllowRollouts {
		m.name, m.allowRollouts = cfg.Name, cfg.Fleet.AllowRollouts
		m.loop.Trigger()
	}
}

// Close leaves the lease and the record for the next run to adopt.
func (m *Member) Close() {
	m.stop()
	m.running.Wait()
	if etcd, remote := m.kv.(*kv.Etcd); remote {
		etcd.Close()
	}
}

// SaveAgain is for when state_dir has been emptied. It does not wait for the lease to be saved.
func (m *Member) SaveAgain() error {
	if local, ok := m.kv.(*kv.Local); ok {
		return local.SaveAgain()
	}
	m.leaseRemoved.Store(true)
	m.loop.Trigger()
	return nil
}

// KV returns the fleet's store.
func (m *Member) KV() kv.Store { return m.kv }

// Current is [Member.KV] for a request that reads the nodes' records. A fleet of one first writes its
// own, so that it need not copy and encode every fact at each change.
func (m *Member) Current(ctx context.Context) kv.Store {
	if !m.local {
		return m.kv
	}
	m.applying.Lock()
	defer m.applying.Unlock()
	// With rollouts the loop follows the facts, and must know what was written last.
	if want, _ := m.want(); !want.AllowRollouts {
		_ = m.applyLocked(ctx, want) // the store's own errors come again as it is read
	}
	return m.kv
}

// Identity is zero while this node is known not to hold its name. The channel closes
// when it changes, and when a try to join fails, so that [Member.Status] says why.
func (m *Member) Identity() (Identity, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.identity, m.changed
}

// Status says whether the record is current.
func (m *Member) Status() client.PublisherStatus {
	loop := m.loop.Status()
	status := client.PublisherStatus{State: client.StateOK, LastSuccess: loop.LastSuccess, BehindSince: loop.BehindSince}
	if loop.Err != nil {
		status.State, status.Error = client.StateFailing, loop.Err.Error()
	} else if loop.LastSuccess.IsZero() {
		status.State = client.StateStarting
	}
	return status
}

func (m *Member) configuredName() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.name
}

func (m *Member) setIdentity(identity Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.identity != identity && !m.local {
		m.log.Info("in the fleet", "name", identity.Name)
	}
	m.replaceIdentity(identity)
}

// dropIdentity gives up the identity, unless it now has another lease.
func (m *Member) dropIdentity(lease kv.Lease) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.identity.Lease == lease {
		m.replaceIdentity(Identity{})
	}
}

// reportFailure wakes whoever waits for an identity that is not coming.
func (m *Member) reportFailure() {
	failed := m.loop.Status().Err != nil
	m.mu.Lock()
	defer m.mu.Unlock()
	if failed && m.identity == (Identity{}) {
		close(m.changed)
		m.changed = make(chan struct{})
	}
}

func (m *Member) replaceIdentity(identity Identity) {
	if m.identity != identity {
		close(m.changed)
		m.identity, m.changed = identity, make(chan struct{})
	}
}
