// Package imexpeers keeps an IMEX daemon's view of its peers current.
//
// Three loops do it. One claims this node's slot in the fleet, one writes the
// files, and one tells the daemon. These always hold:
//
//   - A slot belongs to a node's name, and a live node is never evicted.
//   - While the fleet, the clique or the address is unknown, the last peers stand.
//   - The daemon is signalled only when it is ready, never twice within its deaf
//     time, and always after the last change that it needs to know of.
//   - It is restarted only for what it reads once: the nodes file and its own slot.
package imexpeers

import (
	"cmp"
	"context"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// Daemons is what peers needs of a [daemon.Supervisor].
type Daemons interface {
	Admit(name string)
	Status(name string) (daemon.Status, <-chan struct{})
	Signal(ctx context.Context, name string, signal syscall.Signal) error
	Restart(ctx context.Context, name string, progress func(string)) error
}

// Fleet is what peers needs of a [fleet.Member].
type Fleet interface {
	KV() kv.Store
	Identity() (fleet.Identity, <-chan struct{})
}

// layout is who sits in which slot.
type layout struct {
	Addresses []string `json:"addresses"` // by slot; "" is empty; nil is unknown
	Own       int      `json:"own"`
}

// state is what a restart must not forget.
type state struct {
	Group   string `json:"group"` // the key prefix of the domain and clique that this node is in
	Written layout `json:"written"`
	// SignalOwed and RestartOwed are when the files last changed in a way that a
	// process started earlier has yet to learn of.
	SignalOwed  time.Time `json:"signal_owed,omitzero"`
	RestartOwed time.Time `json:"restart_owed,omitzero"`
	LastSignal  time.Time `json:"last_signal,omitzero"`
}

// resumeLimit outlasts a request to an etcd that does not answer.
const resumeLimit = 10 * time.Second

// Controller does nothing until it is given an imex block.
type Controller struct {
	log     hclog.Logger
	store   *client.Store
	daemons Daemons
	changed func()

	fleet   Fleet
	file    statefile.File[state]
	stop    context.CancelFunc
	workers sync.WaitGroup
	claims  *reconcile.Loop[seat]
	writes  *reconcile.Loop[plan]
	nudges  *reconcile.Loop[debt]

	mu       sync.Mutex
	settings *setting.IMEX
	state    state
	address  string // the last that was known
	group    group
	current  bool // the files have been written or checked in this run
	resuming bool // until they are, the last run's facts stand
	moved    reconcile.Notifier
}

// New does no I/O. changed is called when the keeper's facts may have changed.
func New(store *client.Store, daemons Daemons, log hclog.Logger, changed func()) *Controller {
	return &Controller{log: log.Named("imex"), store: store, daemons: daemons, changed: changed}
}

// Open reads the state. The caller holds state_dir.
func (k *Controller) Open(stateDir string, fleet Fleet) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.fleet, k.file = fleet, statefile.File[state]{Path: filepath.Join(stateDir, "imex.json"), Format: 1, Log: k.log}
	var err error
	k.state, err = k.file.Load()
	return err
}

// Configure takes up a config, and does not wait.
func (k *Controller) Configure(cfg *setting.All) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.settings = cfg.IMEX
	k.moved.Broadcast()
	if k.stop != nil {
		k.claims.Trigger()
		k.writes.Trigger()
	} else if cfg.IMEX != nil || k.state.Group != "" { // a slot may be left to give up
		k.start()
	}
}

func (k *Controller) start() {
	// A rack of trays joins within moments, and each join need not be a write.
	const damp, resync = 100 * time.Millisecond, 30 * time.Second
	k.claims = &reconcile.Loop[seat]{Want: k.wantedSeat, Same: same[seat], Apply: k.claim, Damp: damp, Log: k.log.Named("slot"), Changed: k.changed}
	k.writes = &reconcile.Loop[plan]{Want: k.wantedPlan, Same: same[plan], Apply: k.write, Damp: damp, Resync: resync, Log: k.log.Named("files"), Changed: k.changed}
	k.nudges = &reconcile.Loop[debt]{Want: k.owedDebt, Same: same[debt], Apply: k.nudge, Timeout: time.Hour, Log: k.log.Named("daemon"), Changed: k.changed}

	ctx, stop := context.WithCancel(context.Background())
	k.stop, k.resuming = stop, true
	for _, run := range []func(context.Context){k.claims.Run, k.writes.Run, k.nudges.Run, k.observe, k.limitResuming} {
		k.workers.Go(func() { run(ctx) })
	}
}

func (k *Controller) limitResuming(ctx context.Context) {
	if retry.Sleep(ctx, resumeLimit) {
		k.mu.Lock()
		k.resuming = false
		k.mu.Unlock()
		k.changed()
	}
}

func same[T seat | plan | debt](a, b T) bool { return reflect.DeepEqual(a, b) }

// Close leaves the slot, the files and the daemon as they are.
func (k *Controller) Close() {
	k.mu.Lock()
	stop := k.stop
	k.mu.Unlock()
	if stop != nil {
		stop()
		k.workers.Wait()
	}
}

// observe turns every outside change into one bell for the loops, and keeps the
// mirror on the group that this node belongs in.
func (k *Controller) observe(ctx context.Context) {
	stopMirror := func() {}
	defer func() { stopMirror() }()
	for ctx.Err() == nil {
		node, facts := k.store.Watch()
		_, identity := k.fleet.Identity()
		_, daemons := k.daemons.Status("")

		k.mu.Lock()
		if k.settings != nil {
			k.address = cmp.Or(k.settings.Address, node.Attributes["unique.network.ip-address"], k.address)
		}
		if prefix := k.groupPrefix(node); prefix != k.group.prefix || !k.group.chosen {
			stopMirror()
			k.group = group{prefix: prefix, chosen: true}
			stopMirror = k.mirror(ctx, prefix)
		}
		k.moved.Broadcast()
		moved := k.moved.Wait()
		k.mu.Unlock()

		select {
		case <-facts:
		case <-identity:
		case <-daemons:
		case <-moved:
		case <-ctx.Done():
		}
	}
}

// save needs the lock held. A full disk must not keep peers apart, so it only warns.
func (k *Controller) save() {
	if err := k.file.Save(k.state); err != nil {
		k.log.Warn("cannot save the state, so a restart of whorl may miss a signal", "error", err)
	}
	k.moved.Broadcast()
}

// Fingerprint gives imex.peers and imex.ready.
func (k *Controller) Fingerprint(context.Context) (fingerprint.Result, error) {
	last := k.store.Node().Attributes
	k.mu.Lock()
	defer k.mu.Unlock()
	result := fingerprint.Result{Facts: map[string]string{"imex.ready": "false"}}
	if k.stop == nil || k.settings == nil {
		return result, nil
	}
	for _, loop := range []reconcile.Status{k.claims.Status(), k.writes.Status(), k.nudges.Status()} {
		if loop.Err != nil {
			result.Warnings = append(result.Warnings, loop.Err.Error())
		}
	}
	_, obstacle := k.layout()
	resuming := k.resuming && last["imex.peers"] != "" && !k.current && k.claims.Status().Err == nil
	if resuming && k.settings.Peers == nil {
		obstacle = "" // the fleet has yet to answer
	}
	result.Warnings = slices.DeleteFunc(slices.Concat(result.Warnings, []string{obstacle}, k.group.warnings(k.settings.Slots)), func(s string) bool { return s == "" })

	if k.current || resuming {
		status, _ := k.daemons.Status(k.settings.Daemon)
		wasReady := last["imex.ready"] == "true" // not read yet is no change
		ready := (status.State == daemon.Running || status.Unread && wasReady) && (k.current || wasReady)
		told := k.state.SignalOwed.IsZero() && k.state.RestartOwed.IsZero()
		result.Facts["imex.peers"] = strings.Join(k.state.Written.occupied(), ",")
		result.Facts["imex.ready"] = strconv.FormatBool(ready && told && obstacle == "" && k.writes.Status().Err == nil)
	}
	return result, nil
}

func (l layout) occupied() []string {
	return slices.DeleteFunc(slices.Clone(l.Addresses), func(address string) bool { return address == "" })
}
