package client

import (
	"slices"
	"strings"
	"time"
)

// Node is a snapshot of a machine's description. It is shared between readers,
// so neither it nor its maps may be changed.
type Node struct {
	Name           string                     `json:"name"`
	Index          uint64                     `json:"index"`
	Attributes     map[string]string          `json:"attributes"`
	Fingerprinters map[string]Status          `json:"fingerprinters"`
	Publishers     map[string]PublisherStatus `json:"publishers"`
	// ConfigError is why the last reload refused the config, or empty if it did not.
	ConfigError string `json:"config_error,omitempty"`
}

// State says how a fingerprinter or a publisher is doing.
type State string

// The states of a fingerprinter.
const (
	StateOK       State = "ok"
	StateDegraded State = "degraded" // it has warnings
	StateStale    State = "stale"    // it failed or has yet to answer; its last good facts are kept
	StateAbsent   State = "absent"   // nothing of the kind is here
	StateDisabled State = "disabled"
)

// A publisher is [StateOK] or one of these.
const (
	StateStarting State = "starting"
	StateFailing  State = "failing"
)

// Status is how a fingerprinter's last run went.
type Status struct {
	State    State    `json:"state"`
	Warnings []string `json:"warnings"`
	Error    string   `json:"error"`

	// Unread marks a stale source that has not answered since the start, or has no
	// last good facts to keep. The lack of one of its facts proves nothing.
	Unread bool `json:"unread,omitempty"`

	// Unknown are the keys, or prefixes of keys, of facts that it could not tell.
	Unknown []string `json:"unknown,omitempty"`
	// Current are the keys that a stale source's last run could still tell.
	Current []string `json:"current,omitempty"`

	// For rules and conditions: UnreadKeys wait for a source that is Unread, and
	// FromActions derive from what whorl itself does.
	UnreadKeys  []string `json:"unread_keys,omitempty"`
	FromActions []string `json:"from_actions,omitempty"`

	// Prefixes are what its keys start with, after any "unique.".
	Prefixes []string `json:"prefixes,omitempty"`
}

func (s Status) equal(other Status) bool {
	return s.State == other.State && s.Error == other.Error && s.Unread == other.Unread &&
		slices.Equal(s.Warnings, other.Warnings) && slices.Equal(s.Prefixes, other.Prefixes) && slices.Equal(s.Unknown, other.Unknown) &&
		slices.Equal(s.Current, other.Current) && slices.Equal(s.UnreadKeys, other.UnreadKeys) && slices.Equal(s.FromActions, other.FromActions)
}

// PublisherStatus is how a publisher's last attempt went.
type PublisherStatus struct {
	State       State     `json:"state"`
	Error       string    `json:"error"`
	Warnings    []string  `json:"warnings,omitempty"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	// BehindSince is zero while the target is known to be current.
	BehindSince time.Time `json:"behind_since,omitzero"`
}

// Change is one fact's change. Old is nil for a new fact, and New for a deleted one.
type Change struct {
	Key string  `json:"key"`
	Old *string `json:"old"`
	New *string `json:"new"`
}

// Event is the changes that led to one index. Every start has one, even if
// nothing changed while the agent was stopped.
type Event struct {
	Index   uint64    `json:"index"`
	Time    time.Time `json:"time"`
	Trigger string    `json:"trigger"`
	Changes []Change  `json:"changes"`

	// Truncated marks a line of the API's change stream that holds no changes,
	// but says that some before it are no longer known.
	Truncated bool `json:"truncated,omitempty"`
}

// Diff returns the changes from one set of facts to another, in key order.
func Diff(before, after map[string]string) []Change {
	changes := diff(before, after)
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Key, b.Key) })
	return changes
}

// diff is [Diff] in any order.
func diff(before, after map[string]string) []Change {
	changes, added := []Change{}, 0
	for key, value := range after {
		if old, had := before[key]; !had {
			added++
			changes = append(changes, Change{Key: key, New: new(value)})
		} else if old != value {
			changes = append(changes, Change{Key: key, Old: new(old), New: new(value)})
		}
	}
	deleted := len(before) + added - len(after)
	for key, old := range before {
		if deleted == 0 {
			break
		}
		if _, has := after[key]; !has {
			deleted--
			changes = append(changes, Change{Key: key, Old: new(old)})
		}
	}
	return changes
}
