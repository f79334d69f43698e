package rollout

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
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
	lost     lostWatches
	losses   int                 // of the watches; etcd may have been restored since any
	notes    map[string]string   // where the fleet's record was not the machine's, by package
	records  map[string]Progress // nil until they are first read
	running  func()              // cancels the step in flight if it is superseded
	notifier reconcile.Notifier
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
		w.workers.Go(func() { w.mirror(ctx, rolloutsPrefix, &w.lost.rollouts, w.onRollouts) })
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
