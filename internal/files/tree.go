package files

import (
	"bytes"
	"os"
	"path/filepath"
)

// Tree reads /proc and /sys under a root, where a missing or unreadable file is
// normal and means "unknown". It remembers only the errors that would make the
// whole reading untrue. Make one for each run; it is not safe for concurrent use.
type Tree struct {
	root string
	err  error
}

// NewTree returns a Tree under root.
func NewTree(root string) *Tree { return &Tree{root: root} }

// Path joins elements under the root.
func (t *Tree) Path(elem ...string) string {
	return filepath.Join(t.root, filepath.Join(elem...))
}

// Value returns a file's content without surrounding space, or "".
func (t *Tree) Value(elem ...string) string {
	data, err := read(t.Path(elem...), MaxSize)
	t.note(err)
	return string(bytes.TrimSpace(data))
}

// Names lists a folder in byte order, or returns nil.
func (t *Tree) Names(elem ...string) []string {
	entries, err := ReadDir(t.Path(elem...))
	t.note(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// LinkName returns the last element of a link's target, or "".
func (t *Tree) LinkName(elem ...string) string {
	target, err := os.Readlink(t.Path(elem...))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// Exists reports whether a path leads to something.
func (t *Tree) Exists(elem ...string) bool {
	_, err := os.Stat(t.Path(elem...))
	return err == nil
}

// Err returns the first read that failed because the process was [Exhausted].
// A fingerprinter returns it, so that its facts go stale instead of vanishing.
func (t *Tree) Err() error { return t.err }

func (t *Tree) note(err error) {
	if t.err == nil && Exhausted(err) {
		t.err = err
	}
}
