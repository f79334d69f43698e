package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// resync is how often a node checks for shared work that another left unfinished when it died.
	resync = 5 * time.Minute
	// forever is the loop's timeout, since each step has its own.
	forever = 100 * 365 * 24 * time.Hour
)

var errSuperseded = errors.New("a config update superseded it")

// Fleet is what a worker needs of a [fleet.Member].
type Fleet interface {
	KV() kv.Store
	Identity() (fleet.Identity, <-chan struct{})
}

// Worker takes this node through the fleet's packages, one step at a time.
type Worker struct {
	log      hclog.Logger
	store    *client.Store
	fleet    Fleet
	daemons  Daemons
	changed  func()
	step     *stepRecord
	guard    files.Guard // of the packages' directories
	loop     *reconcile.Loop[inputs]
	workers  sync.WaitGroup
	stepLock chan struct{} // full while a step runs, or is held back

	// Only the loop uses these.
	participants map[string]*participant
	applied      inputs
	retry        *time.Timer

	mu       sync.Mutex
	stop     context.CancelFunc
	config   *setting.All
	rollouts map[string]mirroredRollout // nil until they are first read
	places   map[string]int64
	lost     error
	records  map[string]Progress // nil until they are first read
	running  func()              // cancels the step in flight if it is superseded
	notifier reconcile.Notifier
}

type mirroredRollout struct {
	Rollout
	written int64
}

// inputs are what can give this node something new to do.
type inputs struct {
	identity fleet.Identity
	allowed  bool
	known    bool
	packages map[string]packageInputs
}

type packageInputs struct {
	rollout, place int64
	selected       bool
}

// OpenWorker reads the state, and does nothing more until Configure. changed is called
// when its facts may have changed.
func OpenWorker(stateDir string, store *client.Store, fleet Fleet, daemons Daemons, log hclog.Logger, changed func()) (*Worker, error) {
	w := &Worker{log: log.Named("rollout"), store: store, fleet: fleet, daemons: daemons, changed: changed, stepLock: make(chan struct{}, 1), participants: map[string]*participant{}}
	w.loop = &reconcile.Loop[inputs]{Want: w.inputs, Same: inputs.equal, Apply: w.applyAll, Resync: resync, Timeout: forever, Log: w.log, Changed: changed}
	// An earlier release left this directory open to everyone.
	if err := os.Chmod(packagesDir(stateDir), privateDirMode); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.log.Warn("cannot make the packages' files private", "error", err)
	}
	var err error
	w.step, err = loadStepRecord(stateDir, w.log)
	return w, err
}

func (a inputs) equal(b inputs) bool {
	return a.identity == b.identity && a.allowed == b.allowed && a.known == b.known && maps.Equal(a.packages, b.packages)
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
		w.workers.Go(func() {
			w.step.endLeftover(ctx)
			w.loop.Run(ctx)
		})
	}
}

// SaveAgain is for when the record of the step in flight has been removed.
func (w *Worker) SaveAgain() error { return w.step.saveAgain() }

// Close kills the step in flight. The next agent runs it again.
func (w *Worker) Close() {
	if w.stop != nil {
		w.stop()
		w.workers.Wait()
	}
	if w.retry != nil {
		w.retry.Stop()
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
		func(err error) { note(func() error { return err }) })
}

// onRollouts keeps a record that it cannot read, so that the pass reports why.
func (w *Worker) onRollouts(entries []kv.Entry) error {
	w.rollouts = map[string]mirroredRollout{}
	for _, entry := range entries {
		if name := lastPart(entry); validName(name) {
			r, _ := kv.Decode[Rollout](entry)
			w.rollouts[name] = mirroredRollout{r, entry.Revision}
		}
	}
	if w.running != nil {
		w.running()
	}
	return nil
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
		case <-joined:
		case <-ctx.Done():
		}
	}
}

func (w *Worker) inputs() (inputs, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	identity, _ := w.fleet.Identity()
	in := inputs{identity, w.config.Fleet.AllowRollouts, w.rollouts != nil && identity.Lease != 0, map[string]packageInputs{}}
	if len(w.rollouts) > 0 {
		facts := catalog.MachineFacts(w.store.Node())
		for name, r := range w.rollouts {
			in.packages[name] = packageInputs{r.written, w.places[name], r.Spec.selects(facts)}
		}
	}
	return in, w.notifier.Wait()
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

	periodic := in.equal(w.applied)
	w.applied = in
	maps.DeleteFunc(w.participants, func(name string, _ *participant) bool { return !slices.Contains(names, name) })
	var failures []error
	var retries []time.Time
	for _, name := range names {
		if w.participants[name] == nil {
			w.participants[name] = newParticipant(w.fleet.KV(), w, name)
		}
		n := w.participants[name]
		n.coordinated = n.coordinated && !periodic
		if err := n.advance(ctx); err != nil {
			failures = append(failures, fmt.Errorf("package %s: %w", name, err))
		}
		if n.backingOff {
			retries = append(retries, n.retryAt)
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
			records[name], _ = kv.Decode[Progress](entry) // its participant reports a bad one
		}
	}
	maps.DeleteFunc(records, func(name string, _ Progress) bool { return in.packages[name].rollout == 0 })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = maps.Clone(records)
	w.notifier.Broadcast()
	return records, nil
}

func (w *Worker) report(pkg string, p Progress) {
	w.mu.Lock()
	last := w.records[pkg]
	w.records[pkg] = p
	w.mu.Unlock()
	if p.State == api.RolloutComplete && last.State != p.State {
		w.log.Info("complete", "package", pkg, "version", p.Version, "revision", p.Revision)
	}
	if p == (Progress{}) && last.Started { // the steps' output is kept
		dir := w.packageDir(pkg)
		_ = w.guard.Do(context.Background(), dir, func() error { return os.RemoveAll(filepath.Join(dir, "files")) })
	}
	w.changed()
}

// Fingerprint gives package.<name>.version, .stage and .state.
func (w *Worker) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.records == nil {
		if w.lost != nil {
			return fingerprint.Result{}, w.lost
		}
		moved := w.notifier.Wait()
		w.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
		}
		if w.mu.Lock(); ctx.Err() != nil {
			return fingerprint.Result{}, ctx.Err()
		}
	}
	result := fingerprint.Result{Facts: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(w.records)) {
		if p, prefix := w.records[name], "package."+name+"."; p.Stage != "" {
			result.Facts[prefix+"version"], result.Facts[prefix+"stage"], result.Facts[prefix+"state"] = p.Version, string(p.Stage), string(p.State)
			if p.Failure.Step != "" {
				result.Warnings = append(result.Warnings, fmt.Sprintf("package %s: %s failed: %s", name, p.Failure.Step, p.Failure.Error))
			}
		}
	}
	if err := w.loop.Status().Err; err != nil {
		result.Warnings = append(result.Warnings, err.Error())
	}
	return result, nil
}
