package client

import (
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/statefile"
)

const (
	// indexBlock is how many indexes one fsync reserves.
	indexBlock = 1000
	// saveDelay keeps the disk out of the way of those who are waiting for a
	// change, and makes a burst cost one write.
	saveDelay = 500 * time.Millisecond
	// saveRetry paces writes to a disk that is full, read-only or not answering.
	saveRetry = 10 * time.Second
)

// saver writes the manager's state in a goroutine of its own, so that no snapshot waits
// for the disk. A nil one does nothing.
type saver struct {
	log       hclog.Logger
	dir       string
	indexFile statefile.File[savedIndex]
	nodeFile  statefile.File[savedNode]

	index    atomic.Uint64 // the newest that was served
	lost     atomic.Bool   // the files are gone
	reserved uint64
	warned   bool

	dirty, stop, stopped chan struct{}
}

func newSaver(dir string, log hclog.Logger) *saver {
	return &saver{
		log: log, dir: dir,
		indexFile: statefile.File[savedIndex]{Path: filepath.Join(dir, "index.json"), Format: 1, Log: log},
		nodeFile:  statefile.File[savedNode]{Path: filepath.Join(dir, "node.json"), Format: 1, Log: log},
		dirty:     make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// served notes a new index. Call touch next.
func (sv *saver) served(index uint64) {
	if sv != nil {
		sv.index.Store(index)
	}
}

func (sv *saver) touch() {
	if sv != nil {
		signal(sv.dirty)
	}
}

// reserve keeps the index on disk at least half a block ahead of the one served. If the
// disk refuses, facts are served anyway, and the next change tries again.
func (sv *saver) reserve(index uint64) {
	if sv.lost.Swap(false) {
		sv.reserved = 0
	}
	if index+indexBlock/2 <= sv.reserved {
		return
	}
	end := index + indexBlock - 1
	err := sv.indexFile.Save(savedIndex{end})
	if err == nil {
		sv.reserved = end
	} else if !sv.warned {
		sv.log.Warn("cannot save the index, so it may go back after a restart", "error", err)
	}
	sv.warned = err != nil
}

func (sv *saver) keepSaving(state func() savedNode) {
	defer close(sv.stopped)
	failing := false
	save := func() {
		err := sv.nodeFile.Save(state())
		if err != nil && !failing {
			sv.log.Warn("cannot save facts and history; will keep trying", "error", err)
		}
		failing = err != nil
	}

	var due <-chan time.Time
	for {
		select {
		case <-sv.dirty:
			sv.reserve(sv.index.Load())
			if due == nil {
				due = time.After(saveDelay)
			}
		case <-due:
			due = nil
			if save(); failing {
				due = time.After(saveRetry)
			}
		case <-sv.stop:
			if due != nil || len(sv.dirty) > 0 {
				save()
			}
			return
		}
	}
}
