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
	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/watch"
)

// maxStrayKeys bounds the keys that a warning about undeclared ones names.
const maxStrayKeys = 5

// runner is what the manager runs for one plugin, under every config. It replaces or
// reloads the plugin's fingerprinter at the start of a run, so never during one.
type runner struct {
	log       hclog.Logger
	watcher   *watch.Watcher
	kernelLog *kmsg.Log
	name      string
	embedded  bool
	persister persister // nil for most

	// Only a run uses these, and runs never overlap.
	applied *setting.Source // the settings that current has
	current fingerprint.Fingerprinter
	hints   fingerprint.Hints
	settled bool // the last run succeeded, so current has seen every change before it

	mu      sync.Mutex
	wanted  *setting.Source // the newest settings
	reloads int             // since the last run began
	reapply bool            // the next run reloads in place, even with the same settings
	running bool
	closed  bool
}

// A hangReporter is a fingerprinter that has a result of its own, and does not go stale,
// while a path that it watches does not answer.
type hangReporter interface {
	ReportHang() fingerprint.Result
}

func newRunner(s *sources, source *setting.Source) *runner {
	name := source.Plugin.Name
	r := &runner{log: s.log, watcher: s.watcher, kernelLog: s.kernelLog, name: name, embedded: s.embedded[name] != nil, applied: source, current: source.Fingerprinter}
	if r.reloadsInPlace(source) {
		r.persister, _ = r.current.(persister)
	}
	r.shareKernelLog()
	return r
}

func (r *runner) shareKernelLog() {
	if user, ok := r.current.(kmsg.User); ok {
		user.UseKernelLog(r.kernelLog)
	}
}

func (r *runner) configure(source *setting.Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted = source
	r.reloads++
}

func (r *runner) reloadsInPlace(source *setting.Source) bool {
	_, reloadable := r.current.(fingerprint.Reloadable)
	return reloadable && !r.embedded && reflect.TypeOf(r.current) == reflect.TypeOf(source.Fingerprinter)
}

// UsesChanges implements [changed.User], on behalf of the fingerprinters that do.
func (*runner) UsesChanges() {}

func (r *runner) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return fingerprint.Result{}, errors.New("the source has been removed")
	}
	source, reloaded, reapply := r.wanted, r.reloads > 0, r.reapply
	r.running, r.reloads, r.reapply = true, 0, false
	r.mu.Unlock()
	defer r.endRun()
	settled := r.settled
	r.settled = false

	if source != r.applied || reapply && r.reloadsInPlace(source) {
		if err := r.apply(source); err != nil {
			return fingerprint.Result{}, fmt.Errorf("cannot take its new settings: %w", err)
		}
		reloaded = true
	}
	if reloaded {
		r.hints = r.askHints()
	}
	changes, err := r.watcher.Prepare(ctx, r.name, r.hints)
	if err != nil {
		if reporter, ok := r.current.(hangReporter); ok {
			return reporter.ReportHang(), nil
		}
		return fingerprint.Result{}, err
	}
	if _, ok := r.current.(changed.User); !ok {
		ctx = changed.WithoutFacts(ctx)
	} else if settled && !reloaded {
		ctx = changed.With(ctx, changes)
	}
	result, err := r.current.Fingerprint(ctx)
	if r.settled = err == nil; !r.embedded {
		r.followHints()
	}
	// Only whorl's own sources can say what changed, and their first result is checked whole.
	if facts := changed.FactsOf(ctx); facts != nil && facts.Base != nil {
		return result, err
	}
	return withinPrefixes(result, source.Plugin.Prefixes), err
}

func (r *runner) apply(source *setting.Source) error {
	if r.reloadsInPlace(source) {
		if err := r.current.(fingerprint.Reloadable).Reload(source); err != nil {
			return err
		}
	} else if !r.embedded {
		defer closeFingerprinter(r.log, r.name, r.current)
		r.current = source.Fingerprinter
		r.shareKernelLog()
	}
	r.applied = source
	return nil
}

// askHints adds the hints of the source's fingerprinter block to its own.
func (r *runner) askHints() (hints fingerprint.Hints) {
	if watcher, ok := r.current.(fingerprint.Watcher); ok {
		hints = watcher.Watch()
	}
	hints.Paths, hints.Interval = slices.Concat(hints.Paths, r.applied.Watch), cmp.Or(r.applied.Interval, hints.Interval)
	return hints
}

// followHints asks for another run if this one has changed the hints, since what they
// now cover was not watched while it was read.
func (r *runner) followHints() {
	hints := r.askHints()
	if hints.Wake = r.hints.Wake; !reflect.DeepEqual(hints, r.hints) {
		r.hints = hints
		r.watcher.Refresh(r.name)
	}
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
