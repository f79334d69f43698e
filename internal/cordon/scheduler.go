package cordon

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/rules"
)

// A Scheduler is one node's view of Kubernetes or Nomad. Making one does no I/O, and one
// goroutine uses it. It decides nothing.
type Scheduler interface {
	// Read returns the node as it is now. It is [ErrNoNode] if there is none.
	Read(ctx context.Context) (Node, error)

	// Write makes whorl's part of the node be want, and touches nothing else. It follows a
	// Read or a Write, and is [ErrConflict] if that saw an older node. Where it takes
	// several requests, the record gains a cordon before the node does, and loses it after.
	// It puts back a wanted cordon that is in [Node.Lifted], ends whorl's drain when the last
	// cordon goes, and never opens a node that is [Node.Foreign].
	Write(ctx context.Context, want Marks) error

	// Evict moves work off the node for the cordons of these keys, and reports whether none
	// is left. It is called again until then, and now and then afterwards. With no keys it
	// ends a drain of whorl's, and leaves the node closed.
	Evict(ctx context.Context, keys []string) (done bool, err error)

	// Group names where this node's cap is stored, namespace included. It goes into the
	// record, so Places and SetPlaces must also take the name that other settings gave.
	Group() string
	// Places reads a group's places. They are zero if nothing is stored.
	Places(ctx context.Context, group string) (Places, error)
	// SetPlaces stores them, or is [ErrConflict] if their Version is no longer the stored
	// one. With no holders it removes what is stored, under the same condition.
	SetPlaces(ctx context.Context, group string, places Places) error
	// Count returns how many nodes have this [Marks.Member].
	Count(ctx context.Context, member string) (int, error)
	// Exists reports whether there is a node with this [Node.ID].
	Exists(ctx context.Context, id string) (bool, error)

	Close()
}

// A Scheduler may also be any of these.
type (
	// A Reporter shows each condition on the node. Report has a goroutine of its own. It
	// removes what whorl reported of any other condition, and writes only what differs or
	// is due a heartbeat. It is called at least once a minute while there is a condition.
	Reporter interface {
		Report(ctx context.Context, conditions []rules.Status) error
	}
	// A Watcher calls changed when what Read returns may have changed, until ctx ends. Watch
	// has a goroutine of its own, and retries by itself. Without one, the node is read every 20 s.
	Watcher interface {
		Watch(ctx context.Context, changed func())
	}
)

// A Provider is a publish block whose target is a scheduler.
type Provider interface {
	Scheduler() (Scheduler, Settings)
}

var (
	// ErrConflict is wrapped by the error of a write that someone else's has overtaken.
	ErrConflict = errors.New("someone else wrote first")
	// ErrNoNode is wrapped by the error of a Read of a node that is not registered.
	ErrNoNode = errors.New("the scheduler has no such node")
)

// MissingRight is an error that names a right which whorl lacks. It costs only the feature
// that needs it: the publisher shows a warning, and does not fail.
type MissingRight struct{ Err error }

func (m MissingRight) Error() string { return m.Err.Error() }
func (m MissingRight) Unwrap() error { return m.Err }

// Blocked is what Evict returns while the scheduler's own rules keep some work on the node.
// It says which, and is no fault of the publisher.
type Blocked string

func (b Blocked) Error() string { return string(b) }

// Record is kept by the scheduler, so that whorl can undo what it did with no state of its
// own. It is stored as JSON, and may only gain fields. An empty one is not stored.
type Record struct {
	// Group is set for as long as the node may hold a place there.
	Group string `json:"group,omitempty"`
	// Cordons name the conditions behind each of whorl's cordons, in order, by taint key.
	// The default key is "". A scheduler with no taints is closed while there is any.
	Cordons map[string][]string `json:"cordons,omitempty"`
}

// Marks are whorl's part of a node.
type Marks struct {
	Record
	// Member is the cordon_group that counts this node, or "".
	Member string
	// Starting is whether the startup taint is there. Write only ever lifts it.
	Starting bool
}

// Node is what a scheduler has of this node.
type Node struct {
	// ID differs for a node that was deleted and registered again.
	ID string
	Marks

	// Lifted are the keys of the recorded cordons that someone has removed.
	Lifted []string
	// Foreign is set while someone else has closed the node, in a scheduler that has only
	// one way to close it. whorl then claims nothing.
	Foreign bool
	// Draining is set while a drain of whorl's is under way.
	Draining bool
	// Others describe all else that keeps work off the node, such as other people's taints.
	Others []string

	// Silenced and Clear are what an operator has set from afar.
	Silenced []string
	Clear    string
}

// ParseSilenced reads the conditions' names in an operator's list, with commas or spaces between them.
func ParseSilenced(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

// Places is one group's list of the nodes that may be cordoned. It is stored as JSON, and
// may only gain fields.
type Places struct {
	Holders []string `json:"holders"` // each a [Node.ID]
	// Counted is when a node last counted Members and looked for holders that are gone.
	// The others go by that for a while, so that a fleet-wide fault costs few requests.
	Counted time.Time `json:"counted,omitzero"`
	Members int       `json:"members,omitzero"`

	// Version is the scheduler's, and empty if nothing is stored.
	Version string `json:"-"`
}
