package rules

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// memory is what outlasts a restart. It is stored as JSON, and may only gain fields. Its
// maps are replaced whole, so that a copy can be saved outside the lock.
type memory struct {
	Failures map[string]failure   `json:"failures,omitempty"`
	Silences map[string]time.Time `json:"silences,omitempty"` // until when
	// Clears are the last values that each scheduler had for clearing faults from afar.
	Clears map[string]string `json:"clears,omitempty"`
}

func (m memory) equal(other memory) bool {
	return maps.Equal(m.Failures, other.Failures) && maps.Equal(m.Silences, other.Silences) && maps.Equal(m.Clears, other.Clears)
}

// silenceEnd is zero for a condition that is not silenced.
func (m memory) silenceEnd(name string, now time.Time) time.Time {
	if end := m.Silences[name]; end.After(now) {
		return end
	}
	return time.Time{}
}

// Saver keeps a judge's memory in state_dir while the agent is active.
type Saver struct {
	judge *Judge
	stop  func()

	saving sync.Mutex
	file   statefile.File[memory]
	onDisk memory
}

// Open continues from the memory in a directory. The next snapshot starts every condition
// from there, since what the judge saw while another agent was active does not count.
func (j *Judge) Open(stateDir string, log hclog.Logger) (*Saver, error) {
	s := &Saver{judge: j, file: statefile.File[memory]{Path: filepath.Join(stateDir, "conditions.json"), Format: 1, Log: log}}
	var err error
	if s.onDisk, err = s.file.Load(); err != nil {
		return nil, err
	}
	j.mu.Lock()
	j.memory, j.timelines, j.outcomes, j.active, j.reread = s.onDisk, nil, nil, true, true
	j.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	loop := &reconcile.Loop[memory]{
		Want: j.remembered, Same: memory.equal, Damp: time.Second, Log: log.Named("conditions"),
		Apply: func(context.Context, memory) error { return s.save() },
	}
	var running sync.WaitGroup
	running.Go(func() { loop.Run(ctx) })
	s.stop = func() {
		cancel()
		running.Wait()
		_ = s.save() // the loop has reported a disk that refuses
	}
	return s, nil
}

// Close saves what is unsaved, and stops writing.
func (s *Saver) Close() {
	s.stop()
	s.judge.mu.Lock()
	defer s.judge.mu.Unlock()
	s.judge.active = false
}

func (j *Judge) remembered() (memory, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.memory, j.changed.Wait()
}

func (s *Saver) save() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	m, _ := s.judge.remembered()
	if m.equal(s.onDisk) {
		return nil
	}
	err := s.file.Save(m)
	if err == nil {
		s.onDisk = m
	}
	return err
}

// SaveAgain writes the memory after state_dir was removed.
func (s *Saver) SaveAgain() error {
	s.saving.Lock()
	s.onDisk = memory{}
	s.saving.Unlock()
	return s.save()
}

// NoCondition is the error for a name that no condition block has.
type NoCondition struct{ advice, name string }

func (n NoCondition) Error() string {
	return fmt.Sprintf("there is no condition %q; %s", n.name, n.advice)
}

// Silence suspends a condition's action until a time, from the next snapshot on. A time
// in the past ends the silence. If it cannot be saved, it holds until a restart.
func (s *Saver) Silence(name string, until time.Time) error {
	if err := s.judge.silence(name, until); err != nil {
		return err
	}
	return s.save()
}

func (j *Judge) silence(name string, until time.Time) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var names []string
	for _, d := range j.set.definitions() {
		if d.isCondition() {
			names = append(names, d.name)
		}
	}
	if len(names) == 0 {
		return NoCondition{"the config has no condition block", name}
	}
	if slices.Sort(names); !slices.Contains(names, name) {
		return NoCondition{hclfile.Suggest(name, names), name}
	}
	silences := with(j.memory.Silences, name, until)
	maps.DeleteFunc(silences, func(_ string, end time.Time) bool { return !end.After(time.Now()) })
	j.memory.Silences = silences
	j.changed.Broadcast()
	return nil
}

// IsNewClear takes a scheduler's value for clearing faults from afar. The first that is
// seen is no request, or a lost state_dir would clear a fault that came after it.
func (j *Judge) IsNewClear(scheduler, value string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	last, seen := j.memory.Clears[scheduler]
	if seen && last == value {
		return false
	}
	j.memory.Clears = with(j.memory.Clears, scheduler, value)
	j.changed.Broadcast()
	return seen && value != ""
}

func with[T any](old map[string]T, key string, value T) map[string]T {
	changed := map[string]T{}
	maps.Copy(changed, old)
	changed[key] = value
	return changed
}
