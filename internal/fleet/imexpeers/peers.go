// Package imexpeers keeps an IMEX daemon's view of its peers current.
//
// Three loops do it. One assigns this node's slot in the fleet, one writes the
// files, and one tells the daemon. These always hold:
//
//   - A slot belongs to a node's name, and a live node is never evicted.
//   - While the fleet, the clique or the address is unknown, the last peers are kept.
//   - After an outage, a peer that is missing has time to join again before it is dropped.
//   - The daemon is signalled only when it is ready, never twice within
//     signalSpacing, and always after the last change that it needs to know of.
//   - It is restarted only for what it reads once: the nodes file and its own slot.
package imexpeers

import (
	"cmp"
	"context"
	"fmt"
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
	"github.com/whorl-agent/whorl/internal/files"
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
	NameTaken() error
	LastOutage() time.Time
}

// layout is the address in each slot.
type layout struct {
	Addresses []string `json:"addresses"` // by slot; "" is empty; nil is unknown
	Own       int      `json:"own"`
}

// state is what is saved across restarts.
type state struct {
	Group   string `json:"group"` // the key prefix of the domain and clique that this node is in
	Written layout `json:"written"`
	// SignalPending and RestartPending are when the files last changed in a way that a
	// process started earlier has yet to learn of.
	SignalPending  time.Time `json:"signal_owed,omitzero"`
	RestartPending time.Time `json:"restart_owed,omitzero"`
	LastSignal     time.Time `json:"last_signal,omitzero"`
}

// resumeTimeout outlasts a request to an etcd that does not answer.
const resumeTimeout = 10 * time.Second

// Controller does nothing until it is given an imex block.
type Controller struct {
	log     hclog.Logger
	store   *client.Store
	daemons Daemons
	changed func()

	fleet      Fleet
	file       statefile.File[state]
	guard      files.Guard // of the nodes file and the hosts file
	stop       context.CancelFunc
	workers    sync.WaitGroup
	slotLoop   *reconcile.Loop[assignment]
	writeLoop  *reconcile.Loop[plan]
	notifyLoop *reconcile.Loop[pendingNotice]

	mu       sync.Mutex
	settings *setting.IMEX
	state    state
	address  string // the last that was known
	group    group
	current  bool // the files have been written or checked in this run
	writing  bool // a write has begun, and has not returned
	resuming bool // until they are, the last run's facts stand
	notifier reconcile.Notifier

	rejoinTime time.Duration
	lastGap    time.Time // when the group was last found to have had changes that this node missed
}

// New does no I/O. changed is called when the controller's facts may have changed.
func New(store *client.Store, daemons Daemons, log hclog.Logger, changed func()) *Controller {
	return &Controller{log: log.Named("imex"), store: store, daemons: daemons, changed: changed}
}

// Open reads the state. The caller holds state_dir.
func (c *Controller) Open(stateDir string, fleet Fleet) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fleet, c.file = fleet, statefile.File[state]{Path: filepath.Join(stateDir, "imex.json"), Format: 1, Log: c.log}
	var err error
	c.state, err = c.file.Load()
	return err
}

// Configure applies a config, and does not wait.
func (c *Controller) Configure(cfg *setting.All) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settings, c.rejoinTime = cfg.IMEX, max(cfg.Fleet.LeaseTTL, minRejoinTime)
	c.notifier.Broadcast()
	if c.stop != nil {
		c.slotLoop.Trigger()
		c.writeLoop.Trigger()
	} else if cfg.IMEX != nil || c.state.Group != "" { // a slot may be left to give up
		c.start()
	}
}

func (c *Controller) start() {
	// The nodes of a rack join within moments, so their joins share a write.
	const damp, resync = 100 * time.Millisecond, 30 * time.Second
	c.slotLoop = &reconcile.Loop[assignment]{Want: c.wantedAssignment, Same: same[assignment], Apply: c.assign, Damp: damp, Log: c.log.Named("slot"), Changed: c.changed}
	c.writeLoop = &reconcile.Loop[plan]{Want: c.wantedPlan, Same: same[plan], Apply: c.write, Damp: damp, Resync: resync, Log: c.log.Named("files"), Changed: c.changed}
	c.notifyLoop = &reconcile.Loop[pendingNotice]{Want: c.pendingNotice, Same: same[pendingNotice], Apply: c.notify, Timeout: time.Hour, Log: c.log.Named("daemon"), Changed: c.changed}

	ctx, stop := context.WithCancel(context.Background())
	c.stop, c.resuming = stop, true
	for _, run := range []func(context.Context){c.slotLoop.Run, c.writeLoop.Run, c.notifyLoop.Run, c.observe, c.limitResuming} {
		c.workers.Go(func() { run(ctx) })
	}
}

func (c *Controller) limitResuming(ctx context.Context) {
	if retry.Sleep(ctx, resumeTimeout) {
		c.mu.Lock()
		c.resuming = false
		c.mu.Unlock()
		c.changed()
	}
}

func same[T assignment | plan | pendingNotice](a, b T) bool { return reflect.DeepEqual(a, b) }

// Close leaves the slot, the files and the daemon as they are.
func (c *Controller) Close() {
	c.mu.Lock()
	stop := c.stop
	c.mu.Unlock()
	if stop != nil {
		stop()
		c.workers.Wait()
	}
}

// observe wakes the loops at every outside change, and keeps the
// mirror on the group that this node belongs in.
func (c *Controller) observe(ctx context.Context) {
	stopMirror := func() {}
	defer func() { stopMirror() }()
	for ctx.Err() == nil {
		node, facts := c.store.Watch()
		_, identity := c.fleet.Identity()
		_, daemons := c.daemons.Status("")

		c.mu.Lock()
		if c.settings != nil {
			c.address = cmp.Or(c.settings.Address, node.Attributes["unique.network.ip-address"], c.address)
		}
		if prefix := c.groupPrefix(node); prefix != c.group.prefix || !c.group.chosen {
			stopMirror()
			c.group = group{prefix: prefix, chosen: true}
			stopMirror = c.mirror(ctx, prefix)
		}
		c.notifier.Broadcast()
		moved := c.notifier.Wait()
		var rejoinOver <-chan time.Time
		if left := c.rejoinTimeLeft(); left > 0 {
			rejoinOver = time.After(left)
		}
		c.mu.Unlock()

		select {
		case <-rejoinOver:
		case <-facts:
		case <-identity:
			c.changed() // its warnings say why this node cannot join
		case <-daemons:
		case <-moved:
		case <-ctx.Done():
		}
	}
}

// save needs the lock held. It only warns, since peers must still be updated when the disk is full.
func (c *Controller) save() {
	if err := c.file.Save(c.state); err != nil {
		c.log.Warn("cannot save the state, so a restart of whorl may miss a signal", "error", err)
	}
	c.notifier.Broadcast()
}

// SaveAgain is for when the state's file has been removed.
func (c *Controller) SaveAgain() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reflect.DeepEqual(c.state, state{}) {
		return nil
	}
	return c.file.Save(c.state)
}

// Fingerprint gives imex.peers and imex.ready.
func (c *Controller) Fingerprint(context.Context) (fingerprint.Result, error) {
	last := c.store.Node().Attributes
	c.mu.Lock()
	defer c.mu.Unlock()
	result := fingerprint.Result{Facts: map[string]string{"imex.ready": "false"}}
	if c.stop == nil || c.settings == nil {
		return result, nil
	}
	for _, loop := range []reconcile.Status{c.slotLoop.Status(), c.writeLoop.Status(), c.notifyLoop.Status()} {
		if loop.Err != nil {
			result.Warnings = append(result.Warnings, loop.Err.Error())
		}
	}
	l, blocker := c.layout()
	result.Warnings = append(result.Warnings, c.rejoinWarning(l))
	resuming := c.resuming && c.fleet.NameTaken() == nil && last["imex.peers"] != "" && !c.current && c.slotLoop.Status().Err == nil
	if resuming && c.settings.Peers == nil {
		blocker = "" // the fleet has yet to answer
	}
	result.Warnings = slices.DeleteFunc(slices.Concat(result.Warnings, []string{blocker}, c.group.warnings(c.settings.Slots)), func(s string) bool { return s == "" })

	if c.current || resuming {
		status, _ := c.daemons.Status(c.settings.Daemon)
		wasReady := last["imex.ready"] == "true" // keep the last value until the unit has been read
		ready := (status.State == daemon.Running || status.Unread && wasReady) && (c.current || wasReady)
		told := c.state.SignalPending.IsZero() && c.state.RestartPending.IsZero()
		result.Facts["imex.peers"] = strings.Join(c.state.Written.occupied(), ",")
		result.Facts["imex.ready"] = strconv.FormatBool(ready && told && blocker == "" && c.writeLoop.Status().Err == nil)
		switch {
		case blocker != "":
		case !ready && status.State != daemon.Running:
			result.Warnings = append(result.Warnings, strings.TrimSuffix(fmt.Sprintf("daemon %q is %s: %s", c.settings.Daemon, status.State, status.Reason), ": "))
		case !told:
			result.Warnings = append(result.Warnings, fmt.Sprintf("daemon %q has yet to be told of the last change", c.settings.Daemon))
		}
	}
	if result.Facts["imex.ready"] == "false" && len(result.Warnings) == 0 {
		result.Warnings = []string{"the files have yet to be written or checked"}
	}
	return result, nil
}

func (l layout) occupied() []string {
	return slices.DeleteFunc(slices.Clone(l.Addresses), func(address string) bool { return address == "" })
}
