// Package watch says when a fingerprinter should look again.
//
// These always hold:
//
//   - An event only means "look again". No fact is ever derived from one.
//   - A watch is in place before the look that it calls for, so no change falls
//     between the two.
//   - When events are lost or cannot be had, there is one warning and everything
//     looks again. A jittered poll runs regardless.
//   - No flood of events can pin a core.
package watch

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
)

// Watcher follows the hints of named fingerprinters.
type Watcher struct {
	log     hclog.Logger
	look    func(name, trigger string)
	workers sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	targets  map[string]fingerprint.Hints
	stop     context.CancelFunc // ends the polls of the current targets
	interval time.Duration
	warned   map[string]bool
	// Opened on first need, and kept: closing one takes the kernel milliseconds.
	files, network, uevents *stream
	paths                   *pathWatches
}

// New returns an idle watcher. look must not block.
func New(log hclog.Logger, look func(name, trigger string)) *Watcher {
	return &Watcher{log: log, look: look, stop: func() {}, warned: map[string]bool{}}
}

// Set replaces what is watched. The caller then has every target look once.
func (w *Watcher) Set(targets map[string]fingerprint.Hints, poll time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.set(targets, poll)
}

// Update replaces the hints of one target, if it is watched. The caller then runs it once.
func (w *Watcher) Update(name string, hints fingerprint.Hints) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, watched := w.targets[name]; watched {
		targets := maps.Clone(w.targets)
		targets[name] = hints
		w.set(targets, w.interval)
	}
}

func (w *Watcher) set(targets map[string]fingerprint.Hints, poll time.Duration) {
	if w.closed {
		return
	}
	w.stop()
	ctx, stop := context.WithCancel(context.Background())
	w.targets, w.interval, w.stop = targets, poll, stop

	var polled []string
	for name, hints := range targets {
		w.subscribe(name)
		if hints.Interval > 0 {
			w.workers.Go(func() { w.poll(ctx, hints.Interval, name) })
		} else {
			polled = append(polled, name)
		}
		if hints.Wake != nil {
			w.workers.Go(func() { w.relay(ctx, name, hints.Wake) })
		}
	}
	w.paths.keepOnly(targets)
	// One timer for all: fewer wake-ups, and gpu and imex share a child process.
	if len(polled) > 0 {
		w.workers.Go(func() { w.poll(ctx, poll, polled...) })
	}
}

// Close returns once look will not be called again.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.closed, w.targets = true, nil
	w.stop()
	w.mu.Unlock()
	for _, s := range []*stream{w.files, w.network, w.uevents} {
		if s != nil {
			w.workers.Go(s.close)
		}
	}
	w.workers.Wait()
}

// subscribe sets up what a target needs, including whatever failed before.
func (w *Watcher) subscribe(name string) {
	hints := w.targets[name]
	if hints.Network && w.network == nil {
		w.network = w.listen("netlink", openRouteEvents, w.onNetwork)
	}
	if len(hints.Subsystems) > 0 && w.uevents == nil {
		w.uevents = w.listen("uevent", openUevents, w.onUevent)
	}
	if len(hints.Paths) > 0 && w.files == nil {
		if w.files = w.listen("inotify", openInotify, w.onFiles); w.files != nil {
			w.paths = newPathWatches(w.files.fd)
		}
	}
	if err := w.paths.arm(name, hints.Paths); err != nil {
		w.warnOnce("cannot watch every path, so some changes wait for the poll; raise fs.inotify.max_user_watches", err)
	}
}

func (w *Watcher) poll(ctx context.Context, interval time.Duration, names ...string) {
	for {
		// Up to a tenth early, so that machines started together drift apart.
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval - rand.N(interval/10+1)):
		}
		w.mu.Lock()
		w.lookAfresh("poll", names)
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
			w.look(name, "wake")
		}
	}
}

// lookAfresh is for when the watches themselves may be out of date.
func (w *Watcher) lookAfresh(trigger string, names []string) {
	for _, name := range names {
		if _, current := w.targets[name]; current {
			w.subscribe(name)
			w.look(name, trigger)
		}
	}
}

func (w *Watcher) onLoss(kind string, cause error) {
	w.warnOnce(kind+" events were lost; looking at everything again", cause)
	w.lookAfresh("overflow", slices.Collect(maps.Keys(w.targets)))
}

func (w *Watcher) warnOnce(message string, cause error) {
	if !w.warned[message] {
		w.warned[message] = true
		w.log.Warn(message, "error", cause)
	}
}
