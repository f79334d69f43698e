package gpu

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/statefile"
)

// saveWait is how long a run waits for the disk. A fault is then nearly always saved
// before it shows, and a slow disk does not hold it back.
const saveWait = 20 * time.Millisecond

// saver keeps the faults in state_dir while the agent is active.
type saver struct {
	faults *faults

	mu    sync.Mutex
	file  *statefile.File[savedFaults] // nil while the agent is not active
	saved uint64                       // the version that the file has
	err   error                        // of the last write
	done  chan struct{}                // closed when the writer ends; nil while there is none
}

func (s *saver) open(stateDir string, log hclog.Logger) error {
	file := &statefile.File[savedFaults]{Path: filepath.Join(stateDir, "gpu-faults.json"), Format: 1, Log: log}
	saved, err := file.Load()
	if err != nil {
		return err
	}
	s.faults.restore(saved)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file, s.saved = file, 0
	return nil
}

// logger returns nil while the agent is not active.
func (s *saver) logger() hclog.Logger {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	return s.file.Log
}

// saveNow returns once the faults are on disk.
func (s *saver) saveNow() error { return s.save(nil) }

// saveBriefly returns the error of the last write that has ended.
func (s *saver) saveBriefly() error { return s.save(time.After(saveWait)) }

func (s *saver) close() {
	_ = s.save(time.After(closeWait))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file, s.err = nil, nil
}

func (s *saver) save(giveUp <-chan time.Time) error {
	s.mu.Lock()
	if s.done == nil {
		s.done = make(chan struct{})
		go s.write()
	}
	done := s.done
	s.mu.Unlock()

	select {
	case <-done:
	case <-giveUp:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// write saves until the file is current, or until an error, after which the next run tries again.
func (s *saver) write() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		file := s.file
		faults, version := s.faults.snapshot()
		if file == nil || version == s.saved {
			break
		}
		s.mu.Unlock()
		err := file.Save(faults)
		s.mu.Lock()
		if s.err = err; err != nil {
			break
		}
		s.saved = version
	}
	close(s.done)
	s.done = nil
}
