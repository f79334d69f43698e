package kv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/statefile"
)

// Local is a [Store] in one process. Its leases end only with the process, or when
// they are revoked.
type Local struct {
	mu        sync.Mutex
	revision  int64
	entries   map[string]Entry
	leases    map[Lease]bool
	followers map[chan struct{}]string // to the prefix of each
	file      *statefile.File[[]Entry]
}

// NewLocal returns a store that lives in memory.
func NewLocal() *Local {
	return &Local{entries: map[string]Entry{}, leases: map[Lease]bool{}, followers: map[chan struct{}]string{}}
}

// LocalPath is where [OpenLocal] keeps its keys.
func LocalPath(stateDir string) string { return filepath.Join(stateDir, "fleet.json") }

// OpenLocal returns a store whose unleased keys are on disk before a commit returns.
func OpenLocal(stateDir string, log hclog.Logger) (*Local, error) {
	l := NewLocal()
	l.file = &statefile.File[[]Entry]{Path: LocalPath(stateDir), Format: 1, Log: log}
	saved, err := l.file.Load()
	for _, entry := range saved {
		l.entries[entry.Key] = entry
		l.revision = max(l.revision, entry.Revision)
	}
	return l, err
}

// LocalLosses returns a warning for each time that a [Local] store started empty
// because its file was corrupt. Each lasts until the kept copy is deleted.
func LocalLosses(stateDir string) (warnings []string) {
	for _, path := range statefile.SetAside(LocalPath(stateDir)) {
		warnings = append(warnings, path+": the record of rollouts was corrupt, so one may have stopped half way with the node drained; "+
			"apply each package again, then delete this file and reload")
	}
	return warnings
}

// Get implements [Store].
func (l *Local) Get(ctx context.Context, key string) (Entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.entries[key]
	entry.Key = key
	return entry, ctx.Err()
}

// List implements [Store].
func (l *Local) List(ctx context.Context, prefix string) ([]Entry, int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.under(prefix), l.revision, ctx.Err()
}

// Stat implements [Store].
func (l *Local) Stat(ctx context.Context, key string) (Entry, error) {
	entry, err := l.Get(ctx, key)
	return Entry{Key: key, Revision: entry.Revision}, err
}

// Scan implements [Store].
func (l *Local) Scan(ctx context.Context, prefix, after string, visit func(Entry) bool) (int64, error) {
	entries, revision, err := l.List(ctx, prefix)
	for _, entry := range entries {
		if err != nil || (after == "" || entry.Key > prefix+after) && !visit(entry) {
			break
		}
	}
	return revision, err
}

// Keys implements [Store].
func (l *Local) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	entries, _, err := l.List(ctx, prefix)
	for _, entry := range entries {
		keys = append(keys, entry.Key)
	}
	return keys, err
}

// Count implements [Store].
func (l *Local) Count(ctx context.Context, prefix string) (int64, error) {
	entries, _, err := l.List(ctx, prefix)
	return int64(len(entries)), err
}

// Head implements [Store].
func (l *Local) Head(ctx context.Context, prefix string, limit int) ([]Entry, error) {
	entries, _, err := l.List(ctx, prefix)
	return entries[:min(limit, len(entries))], err
}

func (l *Local) under(prefix string) []Entry {
	var entries []Entry
	for key, entry := range l.entries {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

// Commit implements [Store].
func (l *Local) Commit(ctx context.Context, guards []Guard, ops ...Op) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := checkLimits(guards, ops); err != nil {
		return false, err
	}
	if ctx.Err() != nil || slices.ContainsFunc(guards, l.broken) {
		return false, ctx.Err()
	}
	if slices.ContainsFunc(ops, func(op Op) bool { return op.Lease != 0 && !l.leases[op.Lease] }) {
		return false, ErrLeaseExpired
	}
	err := l.apply(ops)
	return err == nil, err
}

// checkLimits refuses what etcd would, so that a request that works on one node also works on etcd.
func checkLimits(guards []Guard, ops []Op) error {
	if max(len(guards), len(ops)) > 128 {
		return errors.New("a commit has over 128 guards or operations")
	}
	for i, put := range ops {
		for j, other := range ops {
			if i != j && !put.Delete && !put.Prefix && (other.Key == put.Key || other.Prefix && strings.HasPrefix(put.Key, other.Key)) {
				return fmt.Errorf("a commit changes %s twice", put.Key)
			}
		}
	}
	return nil
}

func (l *Local) broken(guard Guard) bool {
	if !guard.Prefix {
		return l.entries[guard.Key].Revision != guard.Revision
	}
	return slices.ContainsFunc(l.under(guard.Key), func(e Entry) bool { return e.Revision > guard.Revision })
}

func (l *Local) apply(ops []Op) error {
	l.revision++
	before, durable := map[string]Entry{}, false
	touch := func(key string) {
		if _, touched := before[key]; !touched {
			before[key] = l.entries[key]
		}
		durable = durable || before[key].Revision != 0 && before[key].Lease == 0
		delete(l.entries, key)
	}
	for _, op := range ops {
		if op.Prefix {
			for _, entry := range l.under(op.Key) {
				touch(entry.Key)
			}
		} else if touch(op.Key); !op.Delete {
			l.entries[op.Key] = Entry{op.Key, op.Value, l.revision, op.Lease}
			durable = durable || op.Lease == 0
		}
	}
	if durable && l.file != nil {
		if err := l.file.Save(l.unleased()); err != nil {
			maps.Copy(l.entries, before)
			maps.DeleteFunc(l.entries, func(_ string, e Entry) bool { return e.Revision == 0 })
			return err
		}
	}
	for changed, prefix := range l.followers {
		for key := range before {
			if strings.HasPrefix(key, prefix) && len(changed) == 0 {
				changed <- struct{}{}
			}
		}
	}
	return nil
}

func (l *Local) unleased() []Entry {
	return slices.DeleteFunc(l.under(""), func(e Entry) bool { return e.Lease != 0 })
}

// SaveAgain is for when the store's file has been removed.
func (l *Local) SaveAgain() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entries := l.unleased(); len(entries) > 0 {
		return l.file.Save(entries)
	}
	return nil
}

// Follow implements [Store].
func (l *Local) Follow(ctx context.Context, prefix string, update func([]Entry)) error {
	changed := make(chan struct{}, 1)
	l.mu.Lock()
	l.followers[changed] = prefix
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.followers, changed)
	}()
	for {
		entries, _, err := l.List(ctx, prefix)
		if err != nil {
			return err
		}
		update(entries)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Grant implements [Store].
func (l *Local) Grant(context.Context, time.Duration) (Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lease := Lease(len(l.leases) + 1)
	l.leases[lease] = true
	return lease, nil
}

// Renew implements [Store].
func (l *Local) Renew(_ context.Context, lease Lease) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.leases[lease] {
		return ErrLeaseExpired
	}
	return nil
}

// Revoke implements [Store].
func (l *Local) Revoke(_ context.Context, lease Lease) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.leases[lease] {
		return nil
	}
	l.leases[lease] = false
	var ops []Op
	for key, entry := range l.entries {
		if entry.Lease == lease {
			ops = append(ops, Delete(key))
		}
	}
	return l.apply(ops)
}
