// Package watch says when a fingerprinter should run again.
//
// These always hold:
//
//   - An event only says what to read again. No fact is ever derived from one.
//   - A watch is in place before the run that it calls for, so no change falls
//     between the two.
//   - Paths are walked only in [Watcher.Prepare], with no lock held, so a mount that
//     does not answer costs only the targets that watch it.
//   - When events are lost or cannot be had, there is one warning and everything
//     runs again. A jittered poll runs regardless.
//   - No flood of events can use a whole core.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/files"
)

// Watcher follows the hints of named fingerprinters.
type Watcher struct {
	log     hclog.Logger
	refresh func(name, trigger string)
	workers sync.WaitGroup
	walks   files.Guard

	mu       sync.Mutex
	closed   bool
	targets  map[string]*target
	stopPoll context.CancelFunc
	warned   map[string]bool
	// Opened on first need, and kept: closing one takes the kernel milliseconds.
	inotify, network, ethtool, uevents *stream
	noEthtool                          bool
	signalled                          map[string]*stream // by path
	removals                           int                // of inotify watches, ever
}

// target is one fingerprinter. The watcher's lock guards it.
type target struct {
	hints fingerprint.Hints
	stop  context.CancelFunc // ends its own poll and the relay of its Wake
	// outdated is set when its paths may lead elsewhere than its watches are.
	outdated bool
	// changed is what events have named since its last run began, or nil if anything may have changed.
	changed *changed.Set
	// watched is from the last walk that ended, and walking from the one under way.
	watched, walking *watches
}

// New returns an idle watcher. refresh must not block.
func New(log hclog.Logger, refresh func(name, trigger string)) *Watcher {
	return &Watcher{log: log, refresh: refresh, stopPoll: func() {}, warned: map[string]bool{}, signalled: map[string]*stream{}}
}

// Set replaces the targets. The caller then runs each once.
func (w *Watcher) Set(names []string, poll time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	removed := w.targets
	w.targets = make(map[string]*target, len(names))
	for _, name := range names {
		t := cmp.Or(removed[name], &target{stop: func() {}})
		delete(removed, name)
		t.outdated, t.changed, w.targets[name] = true, nil, t
	}
	for _, t := range removed {
		t.stop()
		w.removeUnused(t.watched)
	}

	// One timer for all: fewer wake-ups, and gpu and imex share a child process.
	w.stopPoll()
	var ctx context.Context
	if ctx, w.stopPoll = context.WithCancel(context.Background()); len(names) > 0 {
		w.workers.Go(func() { w.poll(ctx, poll, func(t *target) bool { return t.hints.Interval == 0 }) })
	}
}

// Prepare puts a target's watches in place. Call it before each run. It returns what has changed
// since the last call. Its error is for a path that does not answer; the target is refreshed when
// it does. For a name that is no target, as when watching is off, it only checks that the paths answer.
func (w *Watcher) Prepare(ctx context.Context, name string, hints fingerprint.Hints) (*changed.Set, error) {
	w.mu.Lock()
	t := w.targets[name]
	needed := slices.ContainsFunc(hints.Paths, mayHang)
	var set *changed.Set
	var named []string
	if t != nil {
		needed, named = w.subscribe(name, t, hints), t.changedPaths()
		set, t.changed = t.changed, changed.New()
	}
	needsEthtool := t != nil && hints.Network && w.ethtool == nil && !w.noEthtool
	w.mu.Unlock()
	if needsEthtool {
		w.watchEthtool(ctx)
	}
	if !needed && len(named) == 0 {
		return set, nil
	}

	paths := strings.Join(hints.Paths, ", ")
	// The name is in the key, so that targets with the same paths do not wait for each other.
	walked, err := files.Guarded(ctx, &w.walks, name+"\x00"+paths, func() (bool, error) {
		began := time.Now()
		walks := needed || slices.ContainsFunc(named, func(path string) bool { return !isPlain(path) })
		if walks {
			newWalk(w, t).run(hints.Paths)
		}
		if time.Since(began) >= files.HangLimit {
			w.refresh(name, "recheck")
		}
		return walks, nil
	})
	if err == nil && walked {
		return nil, nil
	} else if err == nil {
		return set, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if t != nil {
		t.outdated, t.changed = true, nil
	}
	if len(hints.Paths) > 1 {
		paths = "one of " + paths
	}
	return nil, fmt.Errorf("%s: %w", paths, errors.Unwrap(err))
}

// mayHang is false for the kernel's own file systems.
func mayHang(path string) bool {
	return path != ownMounts && !strings.HasPrefix(path, "/proc/sys/") && !strings.HasPrefix(path, "/sys/")
}

// subscribe sets up what a target needs, including whatever failed before, and reports
// whether its paths need a walk.
func (w *Watcher) subscribe(name string, t *target, hints fingerprint.Hints) bool {
	if hints.Network && w.network == nil {
		w.network = w.listen("netlink", openRouteEvents, w.onNetwork)
	}
	if len(hints.Subsystems) > 0 && w.uevents == nil {
		w.uevents = w.listen("uevent", openUevents, w.onUevent)
	}
	if len(hints.Paths) > 0 && w.inotify == nil {
		w.inotify = w.listen("inotify", openInotify, w.onFiles)
	}
	if hints.Interval != t.hints.Interval || hints.Wake != t.hints.Wake {
		t.stop()
		var ctx context.Context
		if ctx, t.stop = context.WithCancel(context.Background()); hints.Interval > 0 {
			w.workers.Go(func() { w.poll(ctx, hints.Interval, func(other *target) bool { return other == t }) })
		}
		if hints.Wake != nil {
			w.workers.Go(func() { w.relay(ctx, name, hints.Wake) })
		}
	}
	needed := t.outdated && len(hints.Paths) > 0 || !slices.Equal(hints.Paths, t.hints.Paths)
	t.hints, t.outdated = hints, false
	return needed
}

// Refresh has a target run again, and does nothing for any other name.
func (w *Watcher) Refresh(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.targets[name]; t != nil {
		t.forgetChanges()
		w.refresh(name, "recheck")
	}
}

// Ping returns once the watcher can handle an event.
func (w *Watcher) Ping() {
	w.mu.Lock()
	defer w.mu.Unlock()
}

// Close returns once no event will call refresh again.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.stopPoll()
	for _, t := range w.targets {
		t.stop()
	}
	w.closed, w.targets = true, nil
	streams := append(slices.Collect(maps.Values(w.signalled)), w.inotify, w.network, w.ethtool, w.uevents)
	w.mu.Unlock()
	for _, s := range streams {
		if s != nil {
			w.workers.Go(s.close)
		}
	}
	w.workers.Wait()
}

func (w *Watcher) poll(ctx context.Context, interval time.Duration, concerned func(*target) bool) {
	for {
		// Up to a tenth early, so that machines started together drift apart.
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval - rand.N(interval/10+1)):
		}
		w.mu.Lock()
		w.refreshWatches("poll", concerned)
		w.mu.Unlock()
	}
}

func (w *Watcher) relay(ctx context.Context, name string, wake <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case _, open := <-wake:
			if !open {
				return
			}
			w.refresh(name, "wake")
		}
	}
}

// refreshWatches is for when the watches themselves may be out of date.
func (w *Watcher) refreshWatches(trigger string, concerned func(*target) bool) {
	for name, t := range w.targets {
		if concerned(t) {
			t.outdated, t.changed = true, nil
			w.refresh(name, trigger)
		}
	}
}

func (w *Watcher) onLoss(kind string, cause error) {
	w.warnOnce(kind+" events were lost; looking at everything again", cause)
	w.refreshWatches("overflow", func(*target) bool { return true })
}

func (w *Watcher) warnOnce(message string, cause error) {
	if !w.warned[message] {
		w.warned[message] = true
		w.log.Warn(message, "error", cause)
	}
}
