package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// The history is bounded both ways, because it is saved and loaded whole.
const (
	maxHistoryEvents  = 1000
	maxHistoryChanges = 5000
)

// Store holds the newest snapshot and the recent changes. Readers pull from it,
// so one that stops reading costs the others nothing.
type Store struct {
	mu      sync.RWMutex
	node    *Node
	changed chan struct{}
	history history
}

// history is append-only apart from its front, so a copy stays valid.
type history struct {
	Events []Event `json:"events"`
	// Floor is the index of the newest event that was dropped.
	Floor uint64 `json:"floor"`
}

func newStore() *Store {
	return &Store{
		node:    &Node{Attributes: map[string]string{}, Fingerprinters: map[string]Status{}, Publishers: map[string]PublisherStatus{}},
		changed: make(chan struct{}),
	}
}

// Node returns the newest snapshot.
func (s *Store) Node() *Node {
	node, _ := s.Watch()
	return node
}

// Watch returns the newest snapshot, and a channel that closes when another
// replaces it. That one has the same index if only a status changed.
func (s *Store) Watch() (*Node, <-chan struct{}) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.node, s.changed
}

// Wait returns the newest snapshot once its index is past the given one, or ctx
// ends. An index from the future, which a loss of state leaves clients holding,
// returns at once.
func (s *Store) Wait(ctx context.Context, index uint64) *Node {
	for {
		node, changed := s.Watch()
		if node.Index != index {
			return node
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s.Node()
		}
	}
}

// Since returns the events after an index, oldest first. They are not complete
// if some were dropped for their age, or lost in a crash.
func (s *Store) Since(index uint64) (events []Event, complete bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	at, found := slices.BinarySearchFunc(s.history.Events, index, func(e Event, index uint64) int {
		return cmp.Compare(e.Index, index)
	})
	if found {
		at++
	}
	return slices.Clone(s.history.Events[at:]), found || index == s.history.Floor
}

func (s *Store) replace(node *Node, h history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.node, s.history = node, h
	close(s.changed)
	s.changed = make(chan struct{})
}

// with always keeps the newest event, however large, for those who follow.
func (h history) with(event Event) history {
	h.Events = append(h.Events, event)
	changes := 0
	for _, e := range h.Events {
		changes += len(e.Changes)
	}
	drop := 0
	for len(h.Events)-drop > 1 && (len(h.Events)-drop > maxHistoryEvents || changes > maxHistoryChanges) {
		changes -= len(h.Events[drop].Changes)
		h.Floor = h.Events[drop].Index
		drop++
	}
	if drop > 0 {
		// A copy, so that the dropped events can be collected.
		h.Events = slices.Clone(h.Events[drop:])
	}
	return h
}
