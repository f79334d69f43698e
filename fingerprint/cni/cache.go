package cni

import (
	"cmp"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/statefile"
)

// A failure may be the machine's load rather than the binary's fault, so it is
// tried again. The wait doubles, so that a hung binary seldom slows a run.
const (
	firstRetry = 10 * time.Second
	lastRetry  = 5 * time.Minute
)

// answerCache remembers what binaries answered, across reloads and, once persisted,
// across restarts. It is safe for concurrent use.
type answerCache struct {
	now func() time.Time

	mu       sync.Mutex
	answers  map[string]knownAnswer  // by path
	failures map[string]knownFailure // by path; never saved
	unsaved  bool
	file     *statefile.File[map[string]knownAnswer] // nil unless persisted
	saving   chan struct{}                           // closed when the save in flight ends; nil without one
}

type knownAnswer struct {
	identity
	answer
	Target string `json:"target,omitempty"`
	// BannerRead is false in what an older whorl saved. Its "unknown" may be a lost banner.
	BannerRead bool `json:"banner_read,omitempty"`
}

type knownFailure struct {
	id          identity
	file        string
	queryResult queryResult
	wait        time.Duration
	retryAt     time.Time
}

// newCache returns an empty answerCache that lives in memory.
func newCache() *answerCache {
	return &answerCache{now: time.Now, answers: map[string]knownAnswer{}, failures: map[string]knownFailure{}}
}

// Persist loads the answers saved in stateDir, and saves new ones there in the
// background until [answerCache.Release]. After an error nothing is written.
func (c *answerCache) Persist(stateDir string, log hclog.Logger) error {
	c.Release()
	file := &statefile.File[map[string]knownAnswer]{Path: filepath.Join(stateDir, "cni-plugins.json"), Format: 1, Log: log}
	saved, err := file.Load()
	if err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsaved = false
	for path, known := range c.answers {
		c.unsaved = c.unsaved || saved[path].identity != known.identity
	}
	for path, known := range saved {
		trusted := known.Release != "" && (known.Release != unknownRelease || known.BannerRead) && areVersions(known.Protocols)
		if _, have := c.answers[path]; !have && trusted {
			c.answers[path] = known
		}
	}
	c.file = file
	c.startSave()
	return nil
}

// Release waits for a save in flight and stops writing. The answerCache goes on
// working in memory, and may be persisted again.
func (c *answerCache) Release() {
	c.mu.Lock()
	saving := c.saving
	c.file = nil
	c.mu.Unlock()
	if saving != nil {
		<-saving
	}
}

func (c *answerCache) get(path string, id identity) (queryResult, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.answers[path]; ok && known.identity == id {
		return queryResult{answer: known.answer}, true
	}
	if known, ok := c.failures[path]; ok && known.id == id && c.now().Before(known.retryAt) {
		return known.queryResult, true
	}
	return queryResult{}, false
}

// put records a query, and returns the queryResult to report for it.
func (c *answerCache) put(b *binary, found queryResult) queryResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	path, id := b.path, b.id
	if last := c.failures[path]; found.status == silent && last.id == id && last.queryResult.status == silent {
		found.status = answered // twice is the plugin's habit
	}
	switch found.status {
	case answered:
		c.answers[path] = knownAnswer{id, found.answer, b.target, true}
		c.unsaved = true
		delete(c.failures, path)
	case failed, timedOut, silent:
		wait := firstRetry
		if last, ok := c.failures[path]; ok && last.id == id {
			wait = min(2*last.wait, lastRetry)
			// A plugin's own words may include a time or a pid, and facts must not drift.
			if last.queryResult.status == found.status && last.queryResult.problem != "" && found.problem != "" {
				found = last.queryResult
			}
		}
		c.failures[path] = knownFailure{id, b.file(), found, wait, c.now().Add(wait)}
	case notStarted:
	}
	return found
}

// commit ends a run that queried: it forgets binaries that have changed or gone,
// and saves. One that no network names for now is kept for when one does again.
func (c *answerCache) commit() {
	c.mu.Lock()
	answers, failures := maps.Clone(c.answers), maps.Clone(c.failures)
	c.mu.Unlock()
	// Not under the lock, since a dead mount can hang a stat.
	maps.DeleteFunc(answers, func(path string, known knownAnswer) bool {
		return unchanged(cmp.Or(known.Target, path), known.identity)
	})
	maps.DeleteFunc(failures, func(_ string, known knownFailure) bool { return unchanged(known.file, known.id) })

	c.mu.Lock()
	defer c.mu.Unlock()
	for path, outdated := range answers {
		if c.answers[path].identity == outdated.identity {
			delete(c.answers, path)
			c.unsaved = true
		}
	}
	for path := range failures {
		delete(c.failures, path)
	}
	c.startSave()
}

func unchanged(path string, id identity) bool {
	b, _ := statBinary(path)
	return b != nil && b.id == id
}

// startSave needs the lock held.
func (c *answerCache) startSave() {
	if !c.unsaved || c.file == nil || c.saving != nil {
		return
	}
	file, answers, done := c.file, maps.Clone(c.answers), make(chan struct{})
	c.unsaved, c.saving = false, done
	go func() {
		defer close(done)
		if err := file.Save(answers); err != nil {
			file.Log.Warn("cannot save what CNI plugins answered; the next start asks them again", "error", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.saving = nil
		c.startSave()
	}()
}
