package fleet

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
)

const (
	historyPrefix = "history/"
	joinTrigger   = "join"

	// maxHistory is in bytes. It is about the size of a record, since both are written together.
	maxHistory = 16 << 10
	// maxPerFact keeps a flapping fact from pushing out the others.
	maxPerFact = 20
	// maxEvent, in bytes, keeps one large event from doing so.
	maxEvent = 4 << 10
	// maxText is the characters kept of a value.
	maxText = 200
)

func historyKey(name string) string { return historyPrefix + url.PathEscape(name) }

// history is a node's copy, for the fleet, of the newest events in its own store. So it has
// each change at its true time, also those made while etcd was away or the agent was stopped.
type history struct {
	Events []event `json:"events"`
	// DroppedUntil is the time of the newest change that is no longer kept.
	DroppedUntil time.Time `json:"dropped_until,omitzero"`
	// Copied is the newest of the store's events that has been copied.
	Copied position `json:"copied"`
}

type event struct {
	Time    time.Time       `json:"time"`
	Trigger string          `json:"trigger"`
	Changes []client.Change `json:"changes"`
	Omitted int             `json:"omitted,omitempty"`
}

// position has a time, since indexes start again when state_dir is lost.
type position struct {
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
}

// recordEvents returns the store's events after an index, with only the changes to a record's facts.
func recordEvents(facts *client.Store, after uint64) []client.Event {
	node := facts.Node()
	events, _ := facts.Since(after)
	for i, e := range events {
		changed := map[string]string{}
		for _, change := range e.Changes {
			changed[change.Key] = ""
		}
		inRecord := catalog.RecordFacts(&client.Node{Attributes: changed, Fingerprinters: node.Fingerprinters})
		events[i].Changes = slices.DeleteFunc(slices.Clone(e.Changes), func(change client.Change) bool {
			_, in := inRecord[change.Key]
			return !in
		})
	}
	return slices.DeleteFunc(events, func(e client.Event) bool { return len(e.Changes) == 0 })
}

// catchUp copies the events that are new, and reports whether there were any.
func (h *history) catchUp(facts *client.Store) bool {
	events := recordEvents(facts, 0)
	at := slices.IndexFunc(events, func(e client.Event) bool { return e.Index == h.Copied.Index && e.Time.Equal(h.Copied.Time) })
	if events = events[at+1:]; at < 0 {
		events = slices.DeleteFunc(events, func(e client.Event) bool { return !e.Time.After(h.Copied.Time) })
	}
	if len(events) == 0 {
		return false
	}
	kept, whole := facts.Since(0)
	if !whole && kept[0].Time.After(h.Copied.Time) {
		h.drop(kept[0].Time)
	}
	for _, e := range events {
		h.Copied = position{e.Index, e.Time}
		if !ofFirstStart(e, kept) {
			h.Events = append(h.Events, shorten(e))
		}
	}
	return true
}

// ofFirstStart is for the sources' first answers ever, which add every fact but are no change
// to the machine. Indexes count up from 1 until the agent restarts, and then jump.
func ofFirstStart(e client.Event, kept []client.Event) bool {
	firstRun := e.Index <= uint64(len(kept)) && kept[e.Index-1].Index == e.Index
	return e.Index == 1 || firstRun && e.Trigger == "start"
}

// shorten keeps the conditions' changes before others, since they say what the rest mean.
func shorten(e client.Event) event {
	rank := func(c client.Change) int {
		if strings.HasPrefix(c.Key, "condition") {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(e.Changes, func(a, b client.Change) int { return cmp.Compare(rank(a), rank(b)) })
	short, size := event{Time: e.Time, Trigger: e.Trigger, Changes: []client.Change{}}, 0
	for _, change := range e.Changes {
		change.Old, change.New = shortText(change.Old), shortText(change.New)
		if size += encodedSize(change); size > maxEvent {
			break
		}
		short.Changes = append(short.Changes, change)
	}
	short.Omitted = len(e.Changes) - len(short.Changes)
	return short
}

func shortText(text *string) *string {
	if text != nil {
		if runes := []rune(*text); len(runes) > maxText {
			return new(string(runes[:maxText]) + "…")
		}
	}
	return text
}

func encodedSize[T any](value T) int {
	data, _ := json.Marshal(value)
	return len(data) + len(",")
}

func (h *history) join(now time.Time) {
	h.Events = append(h.Events, event{Time: now, Trigger: joinTrigger, Changes: []client.Change{}})
}

// trim keeps the newest changes that are within the limits.
func (h *history) trim() {
	var kept []event
	counts, joins, size := map[string]int{}, 0, 0
	for _, e := range slices.Backward(h.Events) {
		had := len(e.Changes)
		e.Changes = slices.DeleteFunc(e.Changes, func(c client.Change) bool {
			counts[c.Key]++
			return counts[c.Key] > maxPerFact
		})
		keep := len(e.Changes) > 0 || e.Omitted > 0
		if e.Trigger == joinTrigger {
			joins++
			keep = joins <= maxPerFact
		}
		if keep {
			size += encodedSize(e)
		}
		if keep = keep && size <= maxHistory; keep {
			kept = append(kept, e)
		}
		if !keep || len(e.Changes) < had {
			h.drop(e.Time)
		}
	}
	slices.Reverse(kept)
	h.Events = kept
}

func (h *history) drop(at time.Time) { h.DroppedUntil = later(h.DroppedUntil, at) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
