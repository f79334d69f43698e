package client

import (
	"errors"
	"path/filepath"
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
	// saveRetry paces writes to a disk that is full or read-only.
	saveRetry = 10 * time.Second
)

type savedIndex struct {
	// Reserved is at least every index that was ever served.
	Reserved uint64 `json:"reserved"`
}

type savedNode struct {
	Index   uint64        `json:"index"`
	Sources []savedSource `json:"sources"` // in the order that they win keys
	History history       `json:"history"`
}

type savedSource struct {
	Name  string            `json:"name"`
	Facts map[string]string `json:"facts"`
}

// saver writes the manager's state. A nil one does nothing.
type saver struct {
	log       hclog.Logger
	indexFile statefile.File[savedIndex]
	nodeFile  statefile.File[savedNode]

	reserved uint64 // guarded by the manager's lock
	warned   bool   // likewise

	dirty, stop, stopped chan struct{}
}

// Persist continues from the state in a folder, and keeps it there until Release.
// The index moves past any that was served before, what changed in between
// becomes one event, and sources that have yet to answer get their saved facts.
//
// Call it after the first Reload and before anything reads the store. The caller
// must be the folder's only writer.
func (m *FingerprintManager) Persist(dir string) error {
	sv := &saver{
		log:       m.log,
		indexFile: statefile.File[savedIndex]{Path: filepath.Join(dir, "index.json"), Format: 1, Log: m.log},
		nodeFile:  statefile.File[savedNode]{Path: filepath.Join(dir, "node.json"), Format: 1, Log: m.log},
		dirty:     make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	index, indexErr := sv.indexFile.Load()
	saved, nodeErr := sv.nodeFile.Load()
	if err := errors.Join(indexErr, nodeErr); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.ctx.Err() != nil:
		return errClosed
	case m.saver != nil || m.visible == nil:
		return errors.New("call Persist after the first Reload, or after Release")
	}
	before := m.restore(saved.Sources)
	node := m.merge()
	node.Index = max(index.Reserved, saved.Index) + 1
	if m.persisted { // readers may have seen indexes since Release
		node.Index = max(node.Index, m.store.Node().Index+1)
	}
	m.persisted = true
	sv.reserve(node.Index)
	changes := Diff(before, node.Attributes)
	m.store.replace(node, saved.History.with(Event{Index: node.Index, Time: time.Now().UTC(), Trigger: "start", Changes: changes}))
	if len(before) > 0 {
		m.logChanges("start", changes)
	}

	m.saver = sv
	sv.touch()
	go sv.keepSaving(m.state)
	return nil
}

// restore hands saved facts to the sources that lack any, and returns them all.
func (m *FingerprintManager) restore(saved []savedSource) map[string]string {
	all := map[string]string{}
	for _, source := range saved {
		if s := m.sources[source.Name]; s != nil && s.Fingerprinter != nil && s.facts == nil {
			s.facts = source.Facts
		}
		for key, value := range source.Facts {
			if _, taken := all[key]; !taken {
				all[key] = value
			}
		}
	}
	return all
}

// state can be encoded outside the lock, since maps of facts are replaced whole.
func (m *FingerprintManager) state() savedNode {
	m.mu.Lock()
	defer m.mu.Unlock()
	saved := savedNode{Index: m.store.Node().Index, History: m.store.history}
	for _, s := range m.visible {
		if s.facts != nil {
			saved.Sources = append(saved.Sources, savedSource{s.Name, s.facts})
		}
	}
	return saved
}

// Release saves what is unsaved and stops writing, so that another may have the
// folder. The manager goes on in memory. Close calls it.
func (m *FingerprintManager) Release() {
	m.mu.Lock()
	sv := m.saver
	m.saver = nil
	m.mu.Unlock()
	if sv != nil {
		close(sv.stop)
		<-sv.stopped
	}
}

// reserve puts an index on disk before it is served. If the disk refuses, the
// facts are served anyway, and the next change tries again.
func (sv *saver) reserve(index uint64) {
	if sv == nil || index <= sv.reserved {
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

func (sv *saver) touch() {
	if sv != nil {
		signal(sv.dirty)
	}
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
