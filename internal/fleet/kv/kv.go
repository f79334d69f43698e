// Package kv is the part of etcd that a fleet needs. A [Local] store serves the
// same interface, so a fleet of one runs the same logic.
package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Store holds keys under the fleet's prefix, which callers leave out. Every read
// is linearizable.
type Store interface {
	// Get returns an Entry with revision 0 for a missing key.
	Get(ctx context.Context, key string) (Entry, error)
	// Stat is Get without the value or the lease, which etcd 3.7 also leaves out.
	Stat(ctx context.Context, key string) (Entry, error)
	// Scan visits the entries under a prefix in key order, as of one revision, until visit
	// returns false. It starts after prefix+after, if after is set, and holds one page at a time.
	Scan(ctx context.Context, prefix, after string, visit func(Entry) bool) (revision int64, err error)
	// Keys returns the keys under a prefix in order, as of one revision.
	Keys(ctx context.Context, prefix string) ([]string, error)
	// Count returns how many keys are under a prefix.
	Count(ctx context.Context, prefix string) (int64, error)
	// List returns the entries under a prefix in key order, as of one revision.
	List(ctx context.Context, prefix string) ([]Entry, int64, error)
	// Head returns the first few of those entries. The limit is 1 or more.
	Head(ctx context.Context, prefix string, limit int) ([]Entry, error)
	// Commit applies all the operations if all the guards hold, and reports
	// whether they did. etcd allows 128 of each. After an error, they may or may not have been applied.
	Commit(ctx context.Context, guards []Guard, ops ...Op) (bool, error)
	// Follow calls update with the entries under a prefix in key order, at once
	// and after changes, until ctx ends or the watch fails. It always returns an error.
	Follow(ctx context.Context, prefix string, update func([]Entry)) error

	Grant(ctx context.Context, ttl time.Duration) (Lease, error)
	// Renew returns [ErrLeaseExpired] for a lease that is gone.
	Renew(ctx context.Context, lease Lease) error
	// Revoke ends a lease, if it has not ended, and deletes its keys.
	Revoke(ctx context.Context, lease Lease) error
}

// ErrLeaseExpired is also what Commit returns for a put on such a lease.
var ErrLeaseExpired = errors.New("the lease has expired")

// Lease identifies a lease. Its keys are deleted when it expires. 0 means no lease.
type Lease int64

// Entry is a key as it was read.
type Entry struct {
	Key      string `json:"key"`
	Value    []byte `json:"value"`
	Revision int64  `json:"revision"` // of its last write
	Lease    Lease  `json:"-"`
}

// Unchanged guards that the key is still as it was read, or still missing.
func (e Entry) Unchanged() Guard { return Guard{Key: e.Key, Revision: e.Revision} }

// Guard holds if the key's last write was at Revision. With Prefix, it holds if no
// key under Key was written after Revision; a deletion does not count.
type Guard struct {
	Key      string
	Prefix   bool
	Revision int64
}

// Op puts a value, or deletes a key, or with Prefix all the keys under it.
type Op struct {
	Key    string
	Value  []byte
	Lease  Lease
	Delete bool
	Prefix bool
}

// Delete removes one key.
func Delete(key string) Op { return Op{Key: key, Delete: true} }

// format is that of every record. Adding a field does not change it.
const format = 1

type record[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Put stores a value as JSON, with a format version. T must be able to encode.
func Put[T any](key string, value T, lease Lease) Op {
	data, err := json.Marshal(record[T]{format, value})
	if err != nil {
		panic(err)
	}
	return Op{Key: key, Value: data, Lease: lease}
}

// Decode reads what [Put] stored, or the zero value for a missing key. After an
// error the caller must not overwrite the key.
func Decode[T any](entry Entry) (T, error) {
	var r record[T]
	if entry.Revision == 0 {
		return r.Data, nil
	}
	switch err := json.Unmarshal(entry.Value, &r); {
	case r.Format > format:
		return r.Data, fmt.Errorf("the fleet's record %s has format %d, and this whorl reads up to %d; upgrade whorl", entry.Key, r.Format, format)
	case err != nil || r.Format < 1:
		return r.Data, fmt.Errorf("the fleet's record %s was not written by whorl; delete it, or set another fleet.prefix", entry.Key)
	}
	return r.Data, nil
}

// Read is Get and then [Decode].
func Read[T any](ctx context.Context, store Store, key string) (T, Entry, error) {
	entry, err := store.Get(ctx, key)
	if err != nil {
		var none T
		return none, entry, err
	}
	value, err := Decode[T](entry)
	return value, entry, err
}
