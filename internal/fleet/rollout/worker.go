package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// resync is how often a node checks for shared work that another left unfinished when it died.
	resync = 5 * time.Minute
	// forever is the loop's timeout, since each step has its own.
	forever = 100 * 365 * 24 * time.Hour
	// mirrorWait is how long a read waits for the watch to bring a rollout, before it asks for it too.
	mirrorWait = time.Second
	// leaveWait keeps a stop quick while etcd does not answer.
	leaveWait = 300 * time.Millisecond
)

// Fleet is what a worker needs of a [fleet.Member].
type Fleet interface {
	KV() kv.Store
	Identity() (fleet.Identity, <-chan struct{})
	Status() client.PublisherStatus
}

// Worker takes this node through the fleet's packages, one step at a time.
type Worker struct {
	log   hclog.Logger
	store *client.Store
	fleet Fleet
	agent Agent
	own   *ownRecords
	// alone is set in a fleet of one, whose records are the machine's own.
	alone    bool
	changed  func()
	step     *stepRecord
	guard    files.Guard // of the packages' directories
	loop     *reconcile.Loop[inputs]
	workers  sync.WaitGroup
	stepLock chan struct{} // full while a step runs, or is held back

	// Only the loop uses these.
	participants map[string]*participant
	applied      inputs
	reviewed     time.Time
	retry        *time.Timer

	mu       sync.Mutex
	stop     context.CancelFunc
	config   *setting.All
	rollouts map[string]stored // nil until they are first read
	places   map[string]int64
	lost     error
	losses   int                 // of the watches; etcd may have been restored since any
	notes    map[string]string   // where the fleet's record was not the machine's, by package
	records  map[string]Progress // nil until they are first read
	running  func()              // cancels the step in flight if it is superseded
	notifier reconcile.Notifier
}

// inputs are what can give this node something new to do.
type inputs struct {
	identity fleet.Identity
	allowed  bool
	known    bool
	losses   int
	packages map[string]packageInputs
}

type packageInputs struct {
	rollout, place   int64
	selected, canary bool
	unjudged, unfit  bool
}

// OpenWorker reads the state, and does nothing more until Configure. changed is called
// when its facts may have changed.
func OpenWorker(stateDir string, store *client.Store, fleet Fleet, agent Agent, log hclog.Logger, changed func()) (*Worker, error) {
	w := &Worker{log: log.Named("rollout"), store: store, fleet: fleet, agent: agent, notes: map[string]string{}, changed: changed, stepLock: make(chan struct{}, 1), participants: map[string]*participant{}}
	w.loop = &reconcile.Loop[inputs]{Want: w.inputs, Same: inputs.equal, Apply: w.applyAll, Resync: resync, Timeout: forever, Log: w.log, Changed: changed}
	// An earlier release left this directory open to everyone.
	if err := os.Chmod(packagesDir(stateDir), privateDirMode); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.log.Warn("cannot make the packages' files private", "error", err)
	}
	_, w.alone = fleet.KV().(*kv.Local)
	var stepErr, ownErr error
	w.step, stepErr = loadStepRecord(stateDir, w.log)
	w.own, ownErr = loadOwnRecords(stateDir, store.Node().Attributes, w.log)
	return w, errors.Join(stepErr, ownErr)
}

func (a inputs) equal(b inputs) bool {
	return a.identity == b.identity && a.allowed == b.allowed && a.known == b.known && a.losses == b.losses && maps.Equal(a.packages, b.packages)
}

// Configure applies a config, and does not wait. A node that does not allow
// rollouts still follows them, so that it can leave a queue that it is in.
func (w *Worker) Configure(cfg *setting.All) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.config = cfg
	w.notifier.Broadcast()
	if w.stop == nil {
		ctx, stop := context.WithCancel(context.Background())
		w.stop = stop
		w.workers.Go(func() { w.mirror(ctx, rolloutsPrefix, w.onRollouts) })
		w.workers.Go(func() { w.observe(ctx) })
		w.workers.Go(func() { w.keepPlaces(ctx) })
		w.workers.Go(func() {
			w.step.endLeftover(ctx)
			w.loop.Run(ctx)
		})
	}
}

// ResyncNow brings the periodic pass forward, so that it can be measured. It does not wait.
func (w *Worker) ResyncNow() (done func() bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	began := time.Now()
	w.losses++ // the same pass follows a lost watch
	w.notifier.Broadcast()
	return func() bool { return w.loop.Status().LastSuccess.After(began) }
}

// SaveAgain is for when its files in state_dir have been removed.
func (w *Worker) SaveAgain() error { return errors.Join(w.step.saveAgain(), w.own.saveAgain()) }

// Close kills the step in flight. The next agent runs it again. A node that is only waiting
// leaves the queue, or it would be given a place that it cannot use.
func (w *Worker) Close() {
	if w.stop != nil {
		w.stop()
		w.workers.Wait()
	}
	if w.retry != nil {
		w.retry.Stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
	defer cancel()
	for name, n := range w.participants {
		if n.rollouts.mirrored = nil; w.records[name].State == api.RolloutWaiting && !w.alone {
			_ = n.leave(ctx, w.applied.identity.Name) // the others free its place once its lease has expired
		}
	}
}

func (w *Worker) mirror(ctx context.Context, prefix string, update func([]kv.Entry) error) {
	note := func(change func() error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if ctx.Err() == nil {
			w.lost = change()
			w.notifier.Broadcast()
		}
	}
	kv.Mirror(ctx, w.fleet.KV(), prefix,
		func(entries []kv.Entry) { note(func() error { return update(entries) }) },
		func(err error) {
			note(func() error {
				w.losses++
				return err
			})
		})
}

// onRollouts keeps a record that it cannot read, so that the pass reports why.
func (w *Worker) onRollouts(entries []kv.Entry) error {
	last := w.rollouts
	w.rollouts = map[string]stored{}
	for _, entry := range entries {
		name := lastPart(entry)
		if r := last[name]; w.lost == nil && r.entry.Key == entry.Key && r.entry.Revision == entry.Revision {
			w.rollouts[name] = r
		} else if validName(name) {
			r, err := decodeRollout(entry)
			if err != nil {
				r.Rollout = Rollout{}
			}
			if r.Applied > last[name].Applied && last[name].Revision != 0 {
				delete(w.notes, name)
			}
			w.rollouts[name] = r
		}
	}
	if w.running != nil {
		w.running()
	}
	return nil
}

// mirrored returns a write of a rollout from the watch, so that its files cross the network once.
func (w *Worker) mirrored(ctx context.Context, entry kv.Entry) (stored, bool) {
	for late := time.After(mirrorWait); ; {
		w.mu.Lock()
		r, lost, moved := w.rollouts[lastPart(entry)], w.lost, w.notifier.Wait()
		w.mu.Unlock()
		if lost != nil || r.entry.Revision >= entry.Revision {
			return r, lost == nil && r.Revision != 0 && r.entry.Revision == entry.Revision
		}
		select {
		case <-moved:
		case <-late:
			return r, false
		case <-ctx.Done():
			return r, false
		}
	}
}

// keepPlaces reclaims the places that etcd has lost, also while a long step holds up the loop.
func (w *Worker) keepPlaces(ctx context.Context) {
	backoff := retry.Backoff{First: 200 * time.Millisecond, Max: 5 * time.Second}
	for ctx.Err() == nil && !w.alone {
		w.mu.Lock()
		places, moved := w.places, w.notifier.Wait()
		w.mu.Unlock()
		identity, _ := w.fleet.Identity()
		var err error
		for pkg, p := range w.own.of(identity.Name) {
			if p.Working && places != nil && places[pkg] == 0 && identity.Lease != 0 {
				err = errors.Join(err, reclaimPlace(ctx, &reader{store: w.fleet.KV(), pkg: pkg, mirrored: w.mirrored}, identity.Name, p))
			}
		}
		if err != nil {
			retry.Sleep(ctx, backoff.Next())
			continue
		}
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}

func (w *Worker) onPlaces(entries []kv.Entry) error {
	w.places = map[string]int64{}
	for _, entry := range entries {
		w.places[lastPart(entry)] = entry.Revision
	}
	return nil
}

// observe wakes the loop when the facts or the identity change, and follows the places of this node's name.
func (w *Worker) observe(ctx context.Context) {
	name, stopMirror := "", func() {}
	defer func() { stopMirror() }()
	for ctx.Err() == nil {
		_, facts := w.store.Watch()
		_, conditions := w.agent.Conditions()
		identity, joined := w.fleet.Identity()
		if identity.Name != "" && identity.Name != name {
			stopMirror()
			following, stop := context.WithCancel(ctx)
			name, stopMirror = identity.Name, stop
			w.workers.Go(func() { w.mirror(following, placeKey(identity.Name, ""), w.onPlaces) })
		}
		w.mu.Lock()
		w.notifier.Broadcast()
		w.mu.Unlock()
		select {
		case <-facts:
		case <-conditions:
		case <-joined:
		case <-ctx.Done():
		}
	}
}

func (w *Worker) inputs() (inputs, <-chan struct{}) {
	w.mu.Lock()
	rollouts, places, records, moved := w.rollouts, w.places, maps.Clone(w.records), w.notifier.Wait()
	identity, _ := w.fleet.Identity()
	in := inputs{identity, w.config.Fleet.AllowRollouts, rollouts != nil && w.lost == nil && identity.Lease != 0, w.losses, map[string]packageInputs{}}
	w.mu.Unlock()
	for name, p := range w.own.of(identity.Name) {
		if !p.isRemoved() {
			in.packages[name] = packageInputs{}
		}
	}
	if len(rollouts) == 0 {
		return in, moved
	}
	node := w.store.Node()
	conditions, _ := w.agent.Conditions()
	facts := fleet.Selectable(node)
	_, unjudged, unfit := judgeConditions(conditions, node.Attributes)
	for name, r := range rollouts {
		busy := records[name].State != api.RolloutComplete
		in.packages[name] = packageInputs{r.entry.Revision, places[name], matches(r.Spec.Selector, facts),
			r.inCanary() && canaries{}.include(r.Rollout, "", facts), busy && unjudged, busy && unfit}
	}
	return in, moved
}

func (w *Worker) applyAll(ctx context.Context, in inputs) error {
	if !in.known {
		return nil
	}
	records, err := w.loadRecords(ctx, in)
	if err != nil {
		return err
	}
	// A package that has begun, and may have drained the node, finishes first.
	rank := map[bool]int{true: 0, false: 1}
	names := slices.SortedFunc(maps.Keys(in.packages), func(a, b string) int {
		return cmp.Or(rank[records[a].Working]-rank[records[b].Working], cmp.Compare(a, b))
	})

	// A pass that nothing but time has asked for looks for work that another node left undone.
	periodic := in.losses != w.applied.losses || in.equal(w.applied) && time.Since(w.reviewed) > resync/2
	first := !w.applied.known
	if periodic || !in.equal(w.applied) { // or the polls of a rollout's nodes would all count as such
		w.reviewed = time.Now()
	}
	w.applied = in
	maps.DeleteFunc(w.participants, func(name string, _ *participant) bool { return !slices.Contains(names, name) })
	var failures []error
	var retries []time.Time
	for _, name := range names {
		if w.participants[name] == nil {
			w.participants[name] = newParticipant(w.fleet.KV(), w, name)
			w.participants[name].rollouts.mirrored = w.mirrored
			if !first { // whoever applied it reviews it, or every node would scan the fleet at once
				n := w.participants[name]
				n.why, n.checksAny, n.adopts = queued, false, false
			}
		}
		n := w.participants[name]
		if periodic {
			n.owe(routine)
			n.checksAny = true
		}
		if err := n.advance(ctx); err != nil {
			failures = append(failures, fmt.Errorf("package %s: %w", name, err))
		}
		if !n.wakeAt.IsZero() {
			retries = append(retries, n.wakeAt)
		}
	}
	if w.retry != nil {
		w.retry.Stop()
	}
	if len(retries) > 0 {
		w.retry = time.AfterFunc(time.Until(slices.MinFunc(retries, time.Time.Compare)), w.loop.Trigger)
	}
	return errors.Join(failures...)
}

// loadRecords makes the facts of every package known before the first long step.
func (w *Worker) loadRecords(ctx context.Context, in inputs) (map[string]Progress, error) {
	w.mu.Lock()
	records := maps.Clone(w.records)
	w.mu.Unlock()
	if records == nil || in.identity.Name != w.applied.identity.Name {
		records = map[string]Progress{}
		for name := range in.packages {
			entry, err := w.fleet.KV().Get(ctx, progressKey(name, in.identity.Name))
			if err != nil {
				return nil, err
			}
			stored, _ := kv.Decode[Progress](entry) // its participant reports a bad one
			own, machine, vouched, err := w.recall(in.identity.Name, name)
			if err != nil {
				return nil, err
			}
			records[name], _ = truer(stored, own, machine, vouched)
		}
	}
	maps.DeleteFunc(records, func(name string, _ Progress) bool { _, known := in.packages[name]; return !known })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = maps.Clone(records)
	w.notifier.Broadcast()
	return records, nil
}
