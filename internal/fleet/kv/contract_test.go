package kv

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// testContract is what callers may expect of any store. open returns an empty one.
func testContract(t *testing.T, open func(*testing.T) Store) {
	for name, test := range map[string]func(*testing.T, Store){
		"reads": testReads, "long list": testLongList, "guards": testGuards, "prefix guards": testPrefixGuards,
		"refused commits": testRefusedCommits, "leases": testLeases, "follow": testFollow, "cancel": testCancel,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func put(key, value string) Op { return Op{Key: key, Value: []byte(value)} }

func commit(t *testing.T, store Store, want bool, guards []Guard, ops ...Op) {
	t.Helper()
	if held, err := store.Commit(t.Context(), guards, ops...); held != want || err != nil {
		t.Fatalf("commit under %+v = %t, %v; want %t", guards, held, err, want)
	}
}

func get(t *testing.T, store Store, key string) Entry {
	t.Helper()
	entry, err := store.Get(t.Context(), key)
	testenv.Must(t, err)
	return entry
}

func text(entries []Entry) string {
	var pairs []string
	for _, entry := range entries {
		pairs = append(pairs, entry.Key+"="+string(entry.Value))
	}
	return strings.Join(pairs, " ")
}

func expectList(t *testing.T, store Store, prefix, want string) int64 {
	t.Helper()
	entries, revision, err := store.List(t.Context(), prefix)
	if got := text(entries); got != want || err != nil {
		t.Fatalf("under %q: %q, %v; want %q", prefix, got, err, want)
	}
	return revision
}

// view keeps the last update of a Follow or a Mirror.
type view struct{ last atomic.Pointer[[]Entry] }

func (v *view) update(entries []Entry) { v.last.Store(&entries) }

func (v *view) shows(t *testing.T, want string) []Entry {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("the follower has %q", want), func() bool {
		last := v.last.Load()
		return last != nil && text(*last) == want
	})
	return *v.last.Load()
}

func testReads(t *testing.T, store Store) {
	if diff := cmp.Diff(Entry{Key: "a/1"}, get(t, store, "a/1")); diff != "" {
		t.Error(diff)
	}
	commit(t, store, true, nil, put("a/2", "two"), put("a/1", "one"), put("a0", "beside"), put("a/é /", ""))
	revision := expectList(t, store, "a/", "a/1=one a/2=two a/é /=")
	if diff := cmp.Diff(Entry{Key: "a/1", Value: []byte("one"), Revision: revision}, get(t, store, "a/1")); diff != "" {
		t.Error(diff)
	}
	commit(t, store, true, nil, Delete("a/1"), Delete("missing"))
	expectList(t, store, "a/", "a/2=two a/é /=")
	commit(t, store, true, nil, Op{Key: "a/", Delete: true, Prefix: true})
	expectList(t, store, "", "a0=beside")
}

// testLongList spans pages, while a writer keeps the first and last keys equal.
func testLongList(t *testing.T, store Store) {
	const batches, batch = 11, 100
	for i := range batches {
		var ops []Op
		for j := range batch {
			ops = append(ops, put(fmt.Sprintf("k/%04d", i*batch+j), "0"))
		}
		commit(t, store, true, nil, ops...)
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		for i := range 100 {
			if _, err := store.Commit(t.Context(), nil, put("k/0000", fmt.Sprint(i)), put("k/1099", fmt.Sprint(i))); err != nil {
				t.Error(err)
			}
		}
	}()
	defer func() { <-written }()
	for range 20 {
		entries, revision, err := store.List(t.Context(), "k/")
		if err != nil || len(entries) != batches*batch {
			t.Fatalf("%d entries, %v", len(entries), err)
		}
		if first, last := entries[0], entries[len(entries)-1]; string(first.Value) != string(last.Value) || last.Revision > revision {
			t.Fatalf("the list at revision %d mixes %+v and %+v", revision, first, last)
		}
	}
}

func testGuards(t *testing.T, store Store) {
	missing := []Guard{get(t, store, "a").Unchanged()}
	commit(t, store, true, missing, put("a", "1"))
	commit(t, store, false, missing, put("a", "2"), put("b", "2"))
	commit(t, store, false, missing)
	expectList(t, store, "", "a=1")

	first := []Guard{get(t, store, "a").Unchanged()}
	commit(t, store, true, first)
	commit(t, store, false, append(missing, first...), put("b", "2"))
	commit(t, store, true, first, put("a", "1"))
	commit(t, store, false, first, Delete("a"))
}

func testPrefixGuards(t *testing.T, store Store) {
	commit(t, store, true, []Guard{{Key: "p/", Prefix: true}}, put("p/1", "1"), put("p/2", "2"))
	quiet := []Guard{{Key: "p/", Prefix: true, Revision: expectList(t, store, "p/", "p/1=1 p/2=2")}}
	commit(t, store, true, quiet, put("p0", "beside"), Delete("p/1"))
	commit(t, store, true, quiet, put("p/3", "3"))
	commit(t, store, false, quiet, put("p/4", "4"))
}

func testRefusedCommits(t *testing.T, store Store) {
	var many []Op
	for i := range 129 {
		many = append(many, put(fmt.Sprint(i), ""))
	}
	for name, ops := range map[string][]Op{
		"too many":             many,
		"two puts":             {put("a", "1"), put("a", "2")},
		"put and delete":       {Delete("a"), put("a", "2")},
		"put under a deletion": {put("a/1", "2"), {Key: "a/", Delete: true, Prefix: true}},
	} {
		if held, err := store.Commit(t.Context(), nil, ops...); held || err == nil {
			t.Errorf("%s: %t, %v; want an error", name, held, err)
		}
	}
	expectList(t, store, "", "")
	commit(t, store, true, nil, many[:128]...)
	commit(t, store, true, nil, Delete("1"), Op{Delete: true, Prefix: true})
	expectList(t, store, "", "")
}

func testLeases(t *testing.T, store Store) {
	lease, err := store.Grant(t.Context(), time.Hour)
	testenv.Must(t, err)
	commit(t, store, true, nil, Op{Key: "leased", Lease: lease}, Op{Key: "freed", Lease: lease})
	commit(t, store, true, nil, put("freed", "1"))
	if got := get(t, store, "leased").Lease; got != lease {
		t.Errorf("lease %d, want %d", got, lease)
	}
	if got, err := store.Stat(t.Context(), "leased"); err != nil || got.Lease != 0 || got.Revision != get(t, store, "leased").Revision {
		t.Errorf("Stat gives %+v, %v; want the revision and no lease", got, err)
	}
	testenv.Must(t, store.Renew(t.Context(), lease))
	testenv.Must(t, store.Revoke(t.Context(), lease))
	testenv.Must(t, store.Revoke(t.Context(), lease))
	if err := store.Renew(t.Context(), lease); !errors.Is(err, ErrLeaseExpired) {
		t.Errorf("renewing it: %v", err)
	}
	if _, err := store.Commit(t.Context(), nil, put("other", ""), Op{Key: "late", Lease: lease}); !errors.Is(err, ErrLeaseExpired) {
		t.Errorf("a put on it: %v", err)
	}
	expectList(t, store, "", "freed=1")
}

func testFollow(t *testing.T, store Store) {
	lease, err := store.Grant(t.Context(), time.Hour)
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen view
	ended := make(chan error, 1)
	go func() { ended <- store.Follow(ctx, "f/", seen.update) }()
	seen.shows(t, "")

	commit(t, store, true, nil, put("f/c", "1"), put("f/a", "1"), put("f0", "beside"))
	kept := seen.shows(t, "f/a=1 f/c=1")
	commit(t, store, true, nil, Op{Key: "f/b", Lease: lease}, put("f/c", "2"), Delete("f/a"))
	if diff := cmp.Diff(get(t, store, "f/b"), seen.shows(t, "f/b= f/c=2")[0]); diff != "" {
		t.Error(diff)
	}
	testenv.Must(t, store.Revoke(t.Context(), lease))
	seen.shows(t, "f/c=2")
	if got := text(kept); got != "f/a=1 f/c=1" {
		t.Errorf("an earlier update became %q", got)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("Follow ended with %v", err)
	}
}

func testCancel(t *testing.T, store Store) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if held, err := store.Commit(ctx, nil, put("a", "1")); held || !errors.Is(err, context.Canceled) {
		t.Errorf("commit = %t, %v", held, err)
	}
	expectList(t, store, "", "")
}
