package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
)

const (
	// batchWait is how long a reload holds quick sources back for each other.
	batchWait = 250 * time.Millisecond
	// slowStart lets readers see the quick sources' snapshot before slow sources take the cores.
	slowStart = time.Millisecond
	// closeWait lets cancelled runs kill their children, well inside the second
	// that a stop may take.
	closeWait = 400 * time.Millisecond

	defaultTimeout = 30 * time.Second
)

var errClosed = errors.New("the agent is stopping")

// Source is a fingerprinter and how to run it.
type Source struct {
	Name string
	// Fingerprinter is nil for a source that is shown as disabled.
	Fingerprinter fingerprint.Fingerprinter
	// Timeout bounds one run. The default is 30 s.
	Timeout time.Duration
	// Slow is for a source that runs other programs: a reload publishes the others'
	// facts without waiting for it.
	Slow bool
	// Queued is for a source that is a program. Such sources take turns, and the timeout
	// of a run starts with its turn.
	Queued bool
	// Prefixes are what its keys start with. The default is its name and a dot.
	Prefixes []string
}

// Plan is all that a reload tells a [FingerprintManager].
type Plan struct {
	NodeName string
	// Sources have distinct names. An earlier one wins a contested key.
	Sources []Source
	// StaleAfter is how long a failing source keeps its facts; 0 is for ever.
	StaleAfter time.Duration
	// ReloadOnly ignores the sources' own requests to run again.
	ReloadOnly bool
	// ConfigError becomes [Node.ConfigError].
	ConfigError string
	// Judge may be nil.
	Judge Judge
}

// A Judge adds to a snapshot the facts that follow from the others, before anyone sees it. It only adds.
// Pending are the sources that a reload is still waiting for. It returns when time alone
// would change its answer, or zero. It runs under the manager's lock, and must not block.
type Judge func(node *Node, pending []string) (again time.Time)

// FingerprintManager runs fingerprinters and is the only writer of its [Store].
type FingerprintManager struct {
	log     hclog.Logger
	store   *Store
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	reloading sync.Mutex // held until a reload's quick sources are in the store

	mu      sync.Mutex
	plan    Plan
	sources map[string]*sourceState // also removed sources, until their last run returns
	visible []*sourceState          // what snapshots are made of; follows plan when a batch is committed
	merged  merged                  // their facts
	batch   chan struct{}           // set while quick results are held back; signalled when all are in
	result  *reloadResult           // set while a reload waits for answers
	saver   *saver                  // set while persisting

	judge   Judge // follows plan when a batch is committed
	rejudge *time.Timer

	queue []*sourceState // waiting for a turn
	turns int            // taken

	persisted bool // ever
}

// NewFingerprintManager returns a manager with no sources; the first
// [FingerprintManager.Reload] gives it some. The logger may be nil.
func NewFingerprintManager(log hclog.Logger) *FingerprintManager {
	if log == nil {
		log = hclog.NewNullLogger()
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &FingerprintManager{log: log, store: newStore(), ctx: ctx, stop: cancel, sources: map[string]*sourceState{}}
}

// Store returns the store of the manager's facts.
func (m *FingerprintManager) Store() *Store { return m.store }

// Durations returns how long each source's last run took.
func (m *FingerprintManager) Durations() map[string]time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	durations := map[string]time.Duration{}
	for _, s := range m.visible {
		if s.took > 0 {
			durations[s.Name] = s.took
		}
	}
	return durations
}

// Reload swaps the plan in and runs every source again. It returns when the
// quick ones' facts are in the store; [Round.Wait] waits for all. The trigger is recorded in
// the history.
func (m *FingerprintManager) Reload(trigger string, plan Plan) *Round {
	m.reloading.Lock()
	defer m.reloading.Unlock()

	round, allIn := m.begin(trigger, plan)
	limit := time.NewTimer(batchWait)
	defer limit.Stop()
	select {
	case <-allIn:
	case <-limit.C:
	case <-m.ctx.Done():
	}
	m.commitBatch(trigger)
	return round
}

// Close cancels the runs in flight and saves the state. It does not wait long
// for a fingerprinter that ignores its context.
func (m *FingerprintManager) Close() {
	m.mu.Lock()
	m.stop()
	stop(m.rejudge)
	for _, s := range m.sources {
		s.stopTimers()
	}
	m.mu.Unlock()

	returned := make(chan struct{})
	go func() {
		m.running.Wait()
		close(returned)
	}()
	m.Release()
	select {
	case <-returned:
	case <-time.After(closeWait):
	}
}

func (m *FingerprintManager) begin(trigger string, plan Plan) (*Round, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()

	m.plan = plan
	m.batch = make(chan struct{}, 1)
	if m.result == nil {
		m.result = &reloadResult{done: make(chan struct{})}
	}
	for _, s := range m.sources {
		s.abandon()
	}
	for _, source := range plan.Sources {
		s := m.sources[source.Name]
		if s == nil {
			s = &sourceState{}
			m.sources[source.Name] = s
		}
		s.Source = source
		if source.Fingerprinter == nil {
			continue
		}
		s.pending, s.logWarnings = true, true
	}
	for _, source := range plan.Sources {
		// A slow source starts after the batch is committed, and leaves the cores to the quick ones.
		if !source.Slow || m.visible == nil {
			m.request(m.sources[source.Name], trigger)
		}
	}
	for _, source := range plan.Sources {
		if source.Fingerprinter != nil && m.visible != nil {
			m.log.Info("reloading fingerprinter", "name", source.Name)
		}
	}
	m.checkProgress()
	return &Round{before: m.store.Node(), result: m.result, closed: m.ctx.Done()}, m.batch
}

func (m *FingerprintManager) commitBatch(trigger string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.batch = nil
	if m.ctx.Err() != nil {
		return
	}

	first := m.visible == nil
	m.judge = m.plan.Judge
	m.visible = make([]*sourceState, 0, len(m.plan.Sources))
	for _, source := range m.plan.Sources {
		m.visible = append(m.visible, m.sources[source.Name])
	}
	for name, s := range m.sources {
		switch {
		case s.Fingerprinter == nil:
			s.forget()
			if s.run == nil && !slices.Contains(m.visible, s) {
				delete(m.sources, name)
			}
		case s.staged != nil:
			m.apply(s, *s.staged)
			s.staged = nil
		}
	}
	if changes := m.commit(trigger); !first {
		m.logChanges(trigger, changes)
		m.after(slowStart, func() { m.startSlow(trigger) })
	}
	m.checkProgress()
}

func (m *FingerprintManager) startSlow(trigger string) {
	for _, s := range m.visible {
		if s.Slow && s.pending && (s.run == nil || s.run.discarded) {
			m.request(s, trigger)
		}
	}
}

// checkProgress wakes a reload whose quick sources, or whose last source, have answered.
func (m *FingerprintManager) checkProgress() {
	quickPending, anyPending := false, false
	for _, s := range m.sources {
		anyPending = anyPending || s.pending
		quickPending = quickPending || s.pending && !s.Slow
	}
	switch {
	case m.batch != nil && !quickPending:
		signal(m.batch)
	case m.batch == nil && !anyPending && m.result != nil:
		m.result.node = m.store.Node()
		close(m.result.done)
		m.result = nil
	}
}

// signal sends on a channel with room for one, and never blocks.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Round is a reload under way.
type Round struct {
	before *Node
	result *reloadResult
	closed <-chan struct{}
}

// reloadResult is shared by reloads that overlap: each ends with the newest.
type reloadResult struct {
	done chan struct{}
	node *Node
}

// Report says what a reload did.
type Report struct {
	Index    uint64   `json:"index"`
	Changes  []Change `json:"changes"`
	Warnings []string `json:"warnings"`
	// RestartRequired names changed settings that a running agent cannot take up.
	RestartRequired []string `json:"restart_required"`
	// Error is why the config was refused. The machine was then fingerprinted
	// again under the last good one.
	Error string `json:"error"`
}

// Wait blocks until every source has answered or missed its deadline.
func (r *Round) Wait(ctx context.Context) (Report, error) {
	select {
	case <-r.result.done:
	case <-r.closed:
		return Report{}, errClosed
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}
	node := r.result.node
	report := Report{Index: node.Index, Changes: Diff(r.before.Attributes, node.Attributes), Warnings: []string{}, RestartRequired: []string{}}
	for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		status := node.Fingerprinters[name]
		for _, warning := range status.Warnings {
			report.Warnings = append(report.Warnings, name+": "+warning)
		}
		if status.Error != "" {
			report.Warnings = append(report.Warnings, name+" is stale: "+status.Error)
		}
	}
	return report, nil
}
