package cni

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// attachTimeout bounds a list's ADD, and then its DEL.
	attachTimeout = 30 * time.Second
	maxAttaching  = 8
	// attachWait is for a run whose caller would not see a later result.
	attachWait = 2 * time.Second
	attachPoll = 50 * time.Millisecond
	// An ADD that is no longer wanted gets addGrace to finish, which is cleaner than
	// a kill. When the agent stops, the DEL must end within stopGrace too.
	addGrace  = 500 * time.Millisecond
	stopGrace = 2 * time.Second

	attachDir = "cni-attach" // in state_dir
)

// attacher runs attach tests in the background, and the DELs that earlier ones still need.
type attacher struct {
	wake    chan<- struct{}
	running chan struct{}
	timeout time.Duration

	mu      sync.Mutex
	jobs    *jobs                   // nil until there is one, and after stop
	active  bool                    // the process is the active agent
	tests   map[string]*attachState // by the candidate's key
	undone  map[string]string       // why the DEL failed, by the attachment's directory
	cleanup schedule
}

type attachState struct {
	schedule
	inputs   string
	verdict  verdict
	reloaded bool // since its last test began
	cancel   context.CancelFunc
}

func newAttacher(wake chan<- struct{}) *attacher {
	return &attacher{
		wake: wake, running: make(chan struct{}, maxAttaching), timeout: attachTimeout, undone: map[string]string{},
		cleanup: schedule{backoff: retry.Backoff{First: firstRetry, Max: lastRetry}},
	}
}

// activate has the next run look for what an earlier agent left.
func (a *attacher) activate() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.active = true
	a.cleanup.dueIn(0)
}

// reload makes every test due. Its last result stands meanwhile.
func (a *attacher) reload() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, state := range a.tests {
		state.reloaded = true
		state.dueIn(0)
	}
	if len(a.undone) > 0 {
		a.cleanup.dueIn(0)
	}
}

// await returns once no test is running, and reports whether any network has one.
func (a *attacher) await(ctx context.Context) (tests bool) {
	for {
		a.mu.Lock()
		states := slices.Collect(maps.Values(a.tests))
		running := slices.ContainsFunc(states, func(state *attachState) bool { return state.running })
		a.mu.Unlock()
		if !running || !retry.Sleep(ctx, attachPoll) {
			return len(states) > 0
		}
	}
}

// stop ends the jobs under way. A DEL that takes too long is left to the next agent.
func (a *attacher) stop() {
	a.mu.Lock()
	j := a.jobs
	a.jobs, a.active = nil, false
	a.mu.Unlock()
	if j != nil {
		j.stop()
		waitAtMost(context.Background(), &j.WaitGroup, stopGrace+addGrace)
	}
}

// apply starts the tests that are due, and adds the last results to the targets' verdicts.
// It returns when to ask again, and warnings.
func (a *attacher) apply(ctx context.Context, s settings, targets []target) (next time.Duration, warnings []string) {
	targets = slices.DeleteFunc(targets, func(t target) bool {
		if len(t.runnable().Plugins) == 0 {
			t.untestable = "ignore_plugins names all its plugins"
		}
		if t.untestable != "" {
			warnings = append(warnings, fmt.Sprintf("%s: gets no attach test, because %s; set attach_test = false in cni_network %q", t.file, t.untestable, t.Name))
		}
		return t.untestable != ""
	})
	var started sync.WaitGroup
	if active := a.start(filepath.Join(s.stateDir, attachDir), targets, &started); len(targets) > 0 && (!active || !s.watching) {
		waitAtMost(ctx, &started, attachWait)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range targets {
		state := a.tests[t.key]
		v := state.verdict
		if v.unknown && v.doubt == "" && (!a.active || !s.watching) {
			v.doubt = fmt.Sprintf("its attach test has not ended within %s", attachWait)
		}
		t.verdict, next = t.verdict.and(v), soonest(next, state.wait())
	}
	for _, dir := range slices.Sorted(maps.Keys(a.undone)) {
		warnings = append(warnings, fmt.Sprintf("%s: the DEL of an attach test failed, and is tried again: %s; to give up, remove this directory", dir, a.undone[dir]))
	}
	return soonest(next, a.cleanup.wait()), warnings
}

func (a *attacher) start(dir string, targets []target, started *sync.WaitGroup) (active bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.jobs == nil {
		a.jobs = &jobs{}
		a.jobs.ctx, a.jobs.stop = context.WithCancel(context.Background())
	}
	j := a.jobs
	if a.cleanup.begin() {
		j.Go(func() { a.deleteLeftovers(j.ctx, dir) })
	}
	current := make(map[string]*attachState, len(targets))
	for _, t := range targets {
		state, inputs := a.tests[t.key], t.inputs()
		if state == nil || state.inputs != inputs {
			state = &attachState{inputs: inputs, verdict: undecided("")}
			state.dueIn(0)
		}
		if current[t.key] = state; !state.begin() {
			continue
		}
		if state.reloaded || state.cancel == nil {
			state.backoff = retry.Backoff{First: min(t.settings.interval, t.settings.attachInterval), Max: t.settings.attachInterval}
		}
		wanted, cancel := context.WithCancel(j.ctx)
		reloaded := state.reloaded
		state.cancel, state.reloaded = cancel, false
		started.Add(1)
		j.Go(func() {
			defer started.Done()
			defer cancel()
			v, told := a.test(wanted, j.ctx, filepath.Join(dir, attachmentName(t.network)), t)
			a.finish(state, t, v, told && t.isUnchanged(), reloaded)
		})
	}
	for key, state := range a.tests {
		if current[key] != state {
			state.cancel()
		}
	}
	a.tests = current
	return a.active
}

func (a *attacher) finish(state *attachState, t target, v verdict, told, reloaded bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer notify(a.wake)
	state.running = false
	// The first reason stays until a reload: a plugin's words may include a time, and facts must not drift.
	if told && (reloaded || state.verdict.reason == "" || v == verdict{}) {
		state.verdict = v
	}
	if told && v == (verdict{}) {
		state.backoff.Reset()
		state.dueIn(t.settings.attachInterval)
	} else {
		state.dueIn(state.backoff.Next())
	}
}
