package client

import (
	"errors"
	"maps"
	"time"
)

type savedIndex struct {
	// Reserved is at least every index that was ever served.
	Reserved uint64 `json:"reserved"`
}

type savedNode struct {
	Index   uint64        `json:"index"`
	Sources []savedSource `json:"sources"` // in the order that they win keys
	History history       `json:"history"`
	// Judged are the facts of rules and conditions. They only tell what a restart has changed.
	Judged map[string]string `json:"judged,omitempty"`
}

type savedSource struct {
	Name  string            `json:"name"`
	Facts map[string]string `json:"facts"`
	// FailingSince keeps a restart from renewing stale_after.
	FailingSince time.Time `json:"failing_since,omitzero"`
}

// Persist continues from the state in a directory, and keeps it there until Release.
// The index moves past any that was served before, what changed in between
// becomes one event, and sources that have yet to answer get their saved facts.
//
// Call it after the first Reload and before anything reads the store. The caller
// must be the directory's only writer. Another call for the same directory writes the
// state again, as after its files were removed.
func (m *FingerprintManager) Persist(dir string) error {
	m.mu.Lock()
	current, misused := m.saver, m.saver != nil || m.visible == nil
	m.mu.Unlock()
	if current != nil && current.dir == dir {
		current.lost.Store(true)
		current.touch()
		return nil
	}
	if misused {
		return errors.New("call Persist after the first Reload, or after Release")
	}
	sv := newSaver(dir, m.log)
	index, indexErr := sv.indexFile.Load()
	saved, nodeErr := sv.nodeFile.Load()
	if err := errors.Join(indexErr, nodeErr); err != nil {
		return err
	}
	first := max(index.Reserved, saved.Index) + 1
	sv.reserve(max(first, m.store.Node().Index))

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return errClosed
	}
	before := m.restore(saved.Sources)
	maps.Copy(before, saved.Judged)
	node, _ := m.merge()
	node.Index = first
	if m.persisted { // readers may have seen indexes since Release
		node.Index = max(node.Index, m.store.Node().Index+1)
	}
	m.persisted = true
	sv.served(node.Index)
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
			s.facts = newFactSet(source.Facts)
			if since := source.FailingSince; !since.IsZero() && since.Before(time.Now()) {
				s.failingSince = since
			}
			if s.failure != "" && !m.expire(s) {
				m.scheduleExpiry(s)
			}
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
	if all := m.store.Node().Attributes; len(all) > len(m.merged.facts) {
		saved.Judged = maps.Clone(all)
		for key := range m.merged.facts {
			delete(saved.Judged, key)
		}
	}
	for _, s := range m.visible {
		if s.facts != nil {
			saved.Sources = append(saved.Sources, savedSource{s.Name, s.facts.values, s.failingSince})
		}
	}
	return saved
}

// Release saves what is unsaved and stops writing, so that another may have the
// directory. The manager goes on in memory. Close calls it.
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
