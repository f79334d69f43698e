package fleet

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// wanted is what this node has to tell the fleet.
type wanted struct {
	Record
	// starting are the sources that have yet to answer.
	starting []string
	// lastEvent is the index of the newest change to the record's facts. It also moves for one that was undone before it was written.
	lastEvent uint64
}

// eventCursor is how far the loop has come in the store's events.
type eventCursor struct {
	scanned, last uint64
	// written is the name and the event as of which the fleet's copy is known to be current.
	writtenName string
	written     uint64
}

func (m *Member) want() (wanted, <-chan struct{}) {
	node, changed := m.facts.Watch()
	if !m.local {
		if events := recordEvents(m.facts, m.events.scanned); len(events) > 0 {
			m.events.last = events[len(events)-1].Index
		}
		m.events.scanned = node.Index
	}
	want := wanted{Record: Record{Facts: catalog.RecordFacts(node), RolloutFormat: RolloutFormat}, lastEvent: m.events.last}
	want.Unselectable = unselectable(node, want.Facts)
	for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		if status := node.Fingerprinters[name]; status.State == client.StateStale {
			if want.Stale = append(want.Stale, name); catalog.NotReadYet(status) {
				want.starting = append(want.starting, name)
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	want.Name, want.AllowRollouts = m.name, m.allowRollouts
	if m.local && !m.allowRollouts {
		changed = nil // only requests read this record, and they call Current
	}
	return want, changed
}

func sameWanted(a, b wanted) bool {
	return a.Name == b.Name && a.AllowRollouts == b.AllowRollouts && a.lastEvent == b.lastEvent &&
		slices.Equal(a.Stale, b.Stale) && slices.Equal(a.starting, b.starting) &&
		maps.Equal(a.Facts, b.Facts) && slices.Equal(a.Unselectable, b.Unselectable)
}

// replacing leaves a source that has yet to answer as the stored record has it, so that a restart writes nothing.
func (w wanted) replacing(stored Record) Record {
	if stored.Name != "" {
		w.Stale = slices.DeleteFunc(slices.Clone(w.Stale), func(name string) bool {
			return slices.Contains(w.starting, name) && !slices.Contains(stored.Stale, name)
		})
	}
	return w.Record
}

// write commits the record with the node's history, unless both are current. It is not
// done if the record has changed since it was read.
func (m *Member) write(ctx context.Context, want wanted, entry kv.Entry, record kv.Op) (done bool, err error) {
	guards := []kv.Guard{entry.Unchanged()}
	current := entry.Lease == record.Lease && bytes.Equal(entry.Value, record.Value)
	switch {
	case current && (m.local || m.events.writtenName == want.Name && m.events.written == want.lastEvent):
		return true, nil
	case m.local:
		return m.kv.Commit(ctx, guards, record)
	}

	stored, err := m.kv.Get(ctx, historyKey(want.Name))
	if err != nil {
		return false, err
	}
	now := time.Now().UTC()
	ops := []kv.Op{record, kv.Put(seenKey(want.Name), newSeen(want.Facts, now), 0)}
	// A history that cannot be read is left alone, and does not keep the node out. Queries warn of it.
	if h, bad := kv.Decode[history](stored); bad == nil {
		grown := h.catchUp(m.facts)
		if entry.Revision == 0 {
			h.join(now)
		}
		if grown || entry.Revision == 0 || stored.Revision == 0 {
			h.trim()
			ops, current = append(ops, kv.Put(stored.Key, h, 0)), false
		}
	}
	if !current {
		if done, err = m.kv.Commit(ctx, guards, ops...); !done {
			return false, err
		}
	}
	m.events.writtenName, m.events.written = want.Name, want.lastEvent
	if stored.Revision == 0 {
		if err := prune(ctx, m.kv); err != nil && ctx.Err() == nil {
			m.log.Warn("cannot forget the nodes that left longest ago; the next new node will try", "error", err)
		}
	}
	return true, nil
}
