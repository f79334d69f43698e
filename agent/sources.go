package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/watch"
)

// sources holds a runner for each source that is enabled.
type sources struct {
	log     hclog.Logger
	watcher *watch.Watcher
	// kernelLog outlives every config, since its one reader must.
	kernelLog *kmsg.Log
	// embedded are the same under every config, and are closed only at the end.
	embedded map[string]fingerprint.Fingerprinter

	mu       sync.Mutex
	runners  map[string]*runner
	stateDir string // set while the agent is active
}

// A persister is a fingerprinter that keeps a file in state_dir while the agent is active.
type persister interface {
	Persist(stateDir string, log hclog.Logger) error
	Release()
}

// A clearer is a fingerprinter that keeps faults from the kernel log. Clear may be called
// during a run, and describes those that it forgot.
type clearer interface {
	Clear(prefixes []string) (cleared []string, err error)
}

// reapply has each source drop the results that a reload drops, such as those of CNI's probes.
func (s *sources) reapply() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		r.mu.Lock()
		r.reapply = true
		r.mu.Unlock()
	}
}

// A backgrounder is a fingerprinter whose run starts work, and gives that work's last result meanwhile.
type backgrounder interface {
	// AwaitBackground waits for the work under way, and reports whether the source has any such work.
	AwaitBackground(ctx context.Context) bool
}

func (s *sources) awaitBackground(ctx context.Context) (has bool) {
	s.mu.Lock()
	runners := maps.Clone(s.runners)
	s.mu.Unlock()
	for _, r := range runners {
		if b, ok := r.persister.(backgrounder); ok && b.AwaitBackground(ctx) {
			has = true
		}
	}
	return has
}

// clear has each source forget its faults, and run again if it had any.
func (s *sources) clear(prefixes []string, refresh func(source string)) (all []string, errs error) {
	s.mu.Lock()
	runners := maps.Clone(s.runners)
	s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(runners)) {
		if c, ok := runners[name].persister.(clearer); ok {
			cleared, err := c.Clear(prefixes)
			if all, errs = append(all, cleared...), errors.Join(errs, err); len(cleared) > 0 {
				refresh(name)
			}
		}
	}
	return all, errs
}

// configure hands each source its settings, and returns the plan to run them by.
func (s *sources) configure(cfg *config.Config) client.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan := client.Plan{NodeName: cfg.Name, StaleAfter: cfg.StaleAfter, ReloadOnly: !cfg.Watch.Enabled}
	removed := s.runners
	s.runners = map[string]*runner{}
	for _, source := range cfg.Sources {
		plugin := source.Plugin
		planned := client.Source{Name: plugin.Name, Prefixes: plugin.Prefixes, Slow: plugin.Slow, Queued: source.Program, Timeout: cmp.Or(source.Timeout, plugin.Timeout)}
		if source.Fingerprinter != nil {
			r := removed[plugin.Name]
			delete(removed, plugin.Name)
			if r == nil {
				r = newRunner(s, source)
				if err := s.persistOne(r); err != nil {
					s.log.Warn("a fingerprinter cannot use its saved state", "name", plugin.Name, "error", err)
				}
			}
			r.configure(source)
			s.runners[plugin.Name], planned.Fingerprinter = r, r
		}
		plan.Sources = append(plan.Sources, planned)
	}
	for _, r := range removed {
		r.release()
		go r.close()
	}
	return plan
}

// persist lets the sources write in stateDir until release.
func (s *sources) persist(stateDir string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stateDir = stateDir
	for _, r := range s.runners {
		err = errors.Join(err, s.persistOne(r))
	}
	return err
}

func (s *sources) persistOne(r *runner) error {
	if r.persister == nil || s.stateDir == "" {
		return nil
	}
	return r.persister.Persist(s.stateDir, s.log)
}

func (s *sources) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stateDir = ""
	for _, r := range s.runners {
		r.release()
	}
}

func (s *sources) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		r.close()
	}
	for name, fingerprinter := range s.embedded {
		closeFingerprinter(s.log, name, fingerprinter)
	}
}

// watched returns the sources that run between reloads.
func watched(plan client.Plan) (names []string) {
	for _, source := range plan.Sources {
		if !plan.ReloadOnly && source.Fingerprinter != nil {
			names = append(names, source.Name)
		}
	}
	return names
}
