package fleet

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const (
	nodesPrefix = "nodes/"
	// maxRecord is many times a large GPU machine's, and a sixth of what etcd takes in one request.
	maxRecord = 256 << 10
)

// Record is what a live node tells the fleet about itself.
type Record struct {
	Name          string            `json:"name"`
	AllowRollouts bool              `json:"allow_rollouts"`
	Facts         map[string]string `json:"facts"`
	// Unselectable names the Facts that the node itself matches with no selector.
	Unselectable []string `json:"unselectable,omitempty"`
	// Stale names the sources that have failed, or have never answered.
	Stale []string `json:"stale,omitempty"`
	// RolloutFormat is the newest format of rollouts that the agent runs. The first release left it out.
	RolloutFormat int `json:"rollout_format,omitempty"`
}

// RolloutFormat is this whorl's.
const RolloutFormat = 2

func nodeKey(name string) string { return nodesPrefix + url.PathEscape(name) }

// Each visits the live nodes until visit returns false, and holds one page of them at a time.
// It is for a caller that must know every node's facts, so one bad record fails it.
func Each(ctx context.Context, store kv.Store, visit func(Record) bool) error {
	var bad error
	_, err := store.Scan(ctx, nodesPrefix, "", func(entry kv.Entry) bool {
		var record Record
		record, bad = kv.Decode[Record](entry)
		return bad == nil && visit(record)
	})
	return cmp.Or(err, bad)
}

// Find returns a live node's record, or one with no name.
func Find(ctx context.Context, store kv.Store, name string) (Record, error) {
	record, _, err := kv.Read[Record](ctx, store, nodeKey(name))
	return record, err
}

// IsLive reports whether a node has a record, which it has until its lease expires.
func IsLive(ctx context.Context, store kv.Store, name string) (bool, error) {
	entry, err := store.Stat(ctx, nodeKey(name))
	return entry.Revision != 0, err
}

// Absent holds while a node has no record.
func Absent(name string) kv.Guard { return kv.Guard{Key: nodeKey(name)} }

// put leaves out facts that are too large, and says so. The node still joins, so
// that its peers do not lose it over one fingerprinter with too many facts.
func (r Record) put(lease kv.Lease) (op kv.Op, tooLarge error) {
	if op = kv.Put(nodeKey(r.Name), r, lease); len(op.Value) <= maxRecord {
		return op, nil
	}
	sizes, largest := map[string]int{}, ""
	for key, value := range r.Facts {
		source, _, _ := strings.Cut(key, ".")
		if sizes[source] += len(key) + len(value); sizes[source] > sizes[largest] {
			largest = source
		}
	}
	r.Facts, r.Unselectable = map[string]string{}, nil
	return kv.Put(nodeKey(r.Name), r, lease),
		fmt.Errorf("this node's facts are over %d KiB, so its fleet record holds none; shorten those under %q, which are the largest", maxRecord>>10, largest+".")
}
