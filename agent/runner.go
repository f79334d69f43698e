package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
)

// maxStrayKeys bounds the keys that a warning about undeclared ones names.
const maxStrayKeys = 5

// runner is what the manager runs for one plugin, under every config. It replaces or
// reloads the plugin's fingerprinter at the start of a run, so never during one.
type runner struct {
	name      string
	embedded  bool
	persister persister // nil for most
	log       hclog.Logger
	rewatch   func(name string, hints fingerprint.Hints)

	// The lock is never held while a fingerprinter runs or reloads.
	mu      sync.Mutex
	wanted  *setting.Source // the newest settings
	applied *setting.Source // those that current has
	current fingerprint.Fingerprinter
	hints   fingerprint.Hints // of current
	running bool
	closed  bool
}

func newRunner(source *setting.Source, embedded bool, log hclog.Logger, rewatch func(string, fingerprint.Hints)) *runner {
	r := &runner{name: source.Plugin.Name, embedded: embedded, log: log, rewatch: rewatch, applied: source, current: source.Fingerprinter}
	r.hints = hintsOf(r.current)
	if r.reloadsInPlace(source) {
		r.persister, _ = r.current.(persister)
	}
	return r
}

func (r *runner) configure(source *setting.Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted = source
}

func (r *runner) reloadsInPlace(source *setting.Source) bool {
	_, reloadable := r.current.(fingerprint.Reloadable)
	return reloadable && !r.embedded && reflect.TypeOf(r.current) == reflect.TypeOf(source.Fingerprinter)
}

// Watch adds the hints of the source's fingerprinter block to its own.
func (r *runner) Watch() fingerprint.Hints {
	r.mu.Lock()
	source, hints, inPlace := r.wanted, r.hints, r.reloadsInPlace(r.wanted)
	r.mu.Unlock()
	if !inPlace {
		hints = hintsOf(source.Fingerprinter)
	}
	hints.Paths, hints.Interval = slices.Concat(hints.Paths, source.Watch), cmp.Or(source.Interval, hints.Interval)
	return hints
}

func (r *runner) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return fingerprint.Result{}, errors.New("the source has been removed")
	}
	r.running = true
	source := r.wanted
	r.mu.Unlock()
	defer r.endRun()

	if source != r.applied {
		if err := r.apply(source); err != nil {
			return fingerprint.Result{}, fmt.Errorf("cannot take its new settings: %w", err)
		}
	}
	result, err := r.current.Fingerprint(ctx)
	return withinPrefixes(result, source.Plugin.Prefixes), err
}

func (r *runner) apply(source *setting.Source) error {
	previous, next, inPlace := r.current, source.Fingerprinter, r.reloadsInPlace(source)
	var hints fingerprint.Hints
	if inPlace {
		if err := previous.(fingerprint.Reloadable).Reload(source); err != nil {
			return err
		}
		next, hints = previous, hintsOf(previous)
	}
	r.mu.Lock()
	changed := !reflect.DeepEqual(hints, r.hints)
	r.applied, r.current, r.hints = source, next, hints
	r.mu.Unlock()
	switch {
	case inPlace && changed:
		r.rewatch(r.name, r.Watch())
	case !inPlace && !r.embedded:
		closeFingerprinter(r.log, r.name, previous)
	}
	return nil
}

func (r *runner) endRun() {
	r.mu.Lock()
	r.running = false
	closed := r.closed
	r.mu.Unlock()
	if closed && !r.embedded {
		closeFingerprinter(r.log, r.name, r.current)
	}
}

// close closes the fingerprinter now, or when the run under way returns.
func (r *runner) close() {
	r.mu.Lock()
	idle := !r.running && !r.closed
	r.closed = true
	r.mu.Unlock()
	if idle && !r.embedded {
		closeFingerprinter(r.log, r.name, r.current)
	}
}

func (r *runner) release() {
	if r.persister != nil {
		r.persister.Release()
	}
}

func closeFingerprinter(log hclog.Logger, name string, f fingerprint.Fingerprinter) {
	if closer, ok := f.(io.Closer); ok {
		if err := closer.Close(); err != nil {
			log.Warn("closing a fingerprinter failed", "name", name, "error", err)
		}
	}
}

// withinPrefixes leaves out the keys that a plugin did not declare. One with no
// prefixes is from [Options.Fingerprinters], and may report any key.
func withinPrefixes(result fingerprint.Result, prefixes []string) fingerprint.Result {
	if len(prefixes) == 0 {
		return result
	}
	var stray []string
	for key := range result.Facts {
		bare := strings.TrimPrefix(key, "unique.")
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(bare, prefix) }) {
			stray = append(stray, key)
		}
	}
	if len(stray) == 0 {
		return result
	}
	result.Facts = maps.Clone(result.Facts)
	for _, key := range stray {
		delete(result.Facts, key)
	}
	slices.Sort(stray)
	result.Warnings = append(slices.Clip(result.Warnings), fmt.Sprintf("facts such as %.80q are left out, because the plugin's keys start with %q; rename them, or add to its Prefixes",
		stray[:min(len(stray), maxStrayKeys)], prefixes))
	return result
}
