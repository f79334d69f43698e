package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// Listed is a node. If its record cannot be read, it has only a name and Err.
type Listed struct {
	Name          string
	AllowRollouts bool
	// Facts is a valid object of strings, or null.
	Facts json.RawMessage
	Stale []string
	Err   error
	// Gone is for a node that has left. It has a few of its facts, from its last write at LastSeen.
	Gone     bool
	LastSeen time.Time
}

// List visits the live nodes in name order, until visit returns false. It starts after the name
// after, if that is set. A record that cannot be read does not affect the others.
//
// It holds every name, but only one page of records. A node that is live throughout is visited once.
func List(ctx context.Context, store kv.Store, after string, visit func(Listed) bool) error {
	keys, err := store.Keys(ctx, nodesPrefix)
	if err != nil {
		return err
	}
	return listKeys(ctx, store, keys, after, visit)
}

// listKeys is [List] for a caller that has the nodes' keys. To list keys, etcd reads every record.
func listKeys(ctx context.Context, store kv.Store, keys []string, after string, visit func(Listed) bool) error {
	// Keys are escaped names, and sort in another order: "a/b" has its key before that of "a-b".
	names, order := make([]string, len(keys)), []int(nil)
	for i, key := range keys {
		if names[i] = nameOf(nodesPrefix, key); after == "" || names[i] > after {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return strings.Compare(names[a], names[b]) })

	var cutter factsCutter
	// One scan reads each run of nodes for which the two orders agree. Most fleets are one run.
	for more := true; more && len(order) > 0; {
		first, length := order[0], 1
		for length < len(order) && order[length] == first+length {
			length++
		}
		run, previous := keys[first:first+length], ""
		if first > 0 {
			previous = strings.TrimPrefix(keys[first-1], nodesPrefix)
		}
		_, err := store.Scan(ctx, nodesPrefix, previous, func(entry kv.Entry) bool {
			if i, found := slices.BinarySearch(run, entry.Key); found {
				more = visit(listed(names[first+i], entry, &cutter))
			}
			return more && entry.Key < run[length-1]
		})
		if err != nil {
			return err
		}
		order = order[length:]
	}
	return nil
}

// nameOf replaces invalid UTF-8 as JSON does, so that a caller can go on from any name that it was sent.
func nameOf(prefix, key string) string {
	escaped := strings.TrimPrefix(key, prefix)
	name, _ := url.PathUnescape(escaped)
	return string([]rune(cmp.Or(name, escaped)))
}

// listed decodes the facts only of a record that is not as whorl writes one.
func listed(name string, entry kv.Entry, cutter *factsCutter) Listed {
	if facts, rest := cutter.cut(entry.Value); facts != nil {
		without := entry
		without.Value = rest
		if record, err := kv.Decode[Record](without); err == nil && record.Facts == nil {
			return Listed{Name: name, AllowRollouts: record.AllowRollouts, Facts: facts, Stale: record.Stale}
		}
	}
	record, err := kv.Decode[Record](entry)
	if err != nil {
		record = Record{Facts: map[string]string{}}
	}
	return Listed{Name: name, AllowRollouts: record.AllowRollouts, Facts: encodeFacts(record.Facts), Stale: record.Stale, Err: err}
}

func encodeFacts(facts map[string]string) json.RawMessage {
	encoded, _ := json.Marshal(facts) // strings always encode
	return encoded
}
