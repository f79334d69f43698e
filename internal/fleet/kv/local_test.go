package kv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func openLocal(t *testing.T, dir string) *Local {
	store, err := OpenLocal(dir, hclog.NewNullLogger())
	testenv.Must(t, err)
	return store
}

func TestLocalContract(t *testing.T) {
	testContract(t, func(t *testing.T) Store { return openLocal(t, t.TempDir()) })
}

func TestLocalKeepsOnlyUnleasedKeys(t *testing.T) {
	dir := t.TempDir()
	store := openLocal(t, dir)
	lease, err := store.Grant(t.Context(), time.Hour)
	testenv.Must(t, err)
	commit(t, store, true, nil, Op{Key: "leased", Lease: lease})
	if written, _ := os.ReadDir(dir); len(written) > 0 {
		t.Errorf("a leased key wrote %v", written)
	}
	commit(t, store, true, nil, put("kept", "1"), put("d/gone", "1"))
	commit(t, store, true, nil, Delete("d/gone"), Delete("d/gone"))
	before := get(t, store, "kept")

	store = openLocal(t, dir)
	expectList(t, store, "", "kept=1")
	commit(t, store, true, []Guard{before.Unchanged()}, put("kept", "2"))
	commit(t, store, false, []Guard{before.Unchanged()})
}

func TestLocalUndoesWhatItCannotSave(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	testenv.Must(t, os.Mkdir(dir, 0o700))
	store := openLocal(t, dir)
	commit(t, store, true, nil, put("a", "1"), put("b", "1"))
	testenv.Must(t, os.RemoveAll(dir))
	testenv.Write(t, dir, "not a directory")
	if held, err := store.Commit(t.Context(), nil, put("a", "2"), Delete("b"), Delete("b"), put("c", "2")); held || err == nil {
		t.Fatalf("commit = %t, %v", held, err)
	}
	expectList(t, store, "", "a=1 b=1")
}

func TestDecodeRefusesWhatItCannotRead(t *testing.T) {
	for value, want := range map[string]string{
		`{"format": 2, "data": []}`: "upgrade whorl",
		`{"data": "x"}`:             "not written by whorl",
		`plain`:                     "not written by whorl",
	} {
		if _, err := Decode[string](Entry{Key: "k", Value: []byte(value), Revision: 1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", value, err, want)
		}
	}
}
