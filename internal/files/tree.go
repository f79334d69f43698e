package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode"

	"golang.org/x/sys/unix"
)

// Tree reads /proc and /sys under a root, where a missing file is normal. A read that
// fails in another way also gives an empty value, and is kept for [Tree.Err] or
// [Tree.Unreadable]. Make one for each run; it is not safe for concurrent use.
type Tree struct {
	root       string
	exhausted  error
	unreadable error // the first
	failures   int
}

// NewTree returns a Tree under root.
func NewTree(root string) *Tree { return &Tree{root: root} }

// Path joins elements under the root.
func (t *Tree) Path(elem ...string) string {
	return filepath.Join(t.root, filepath.Join(elem...))
}

// Value returns a file's content without surrounding space, or "".
func (t *Tree) Value(elem ...string) string {
	value, _ := t.Lookup(elem...)
	return value
}

// Lookup is [Tree.Value] for a caller that must tell a missing file from an unreadable
// one. Only the latter gives false.
func (t *Tree) Lookup(elem ...string) (value string, known bool) {
	path := t.Path(elem...)
	data, err := read(path, MaxSize)
	if err != nil {
		return "", !t.failed(path, err)
	}
	// Device tree values end in a NUL, and so do some of sysfs on older kernels.
	return string(bytes.TrimFunc(data, func(r rune) bool { return r == 0 || unicode.IsSpace(r) })), true
}

// Names lists a directory in byte order, or returns nil.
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
	path := t.Path(elem...)
	target, err := os.Readlink(path)
	if err != nil {
		t.failed(path, err)
		return ""
	}
	return filepath.Base(target)
}

// Exists reports whether a path leads to something.
func (t *Tree) Exists(elem ...string) bool { return t.finds(os.Stat, elem) }

// HasEntry is [Tree.Exists], but does not follow a link at the end of the path.
func (t *Tree) HasEntry(elem ...string) bool { return t.finds(os.Lstat, elem) }

func (t *Tree) finds(stat func(string) (fs.FileInfo, error), elem []string) bool {
	path := t.Path(elem...)
	_, err := stat(path)
	if err != nil {
		t.failed(path, err)
	}
	return err == nil
}

// Err returns the first read that failed because the process was [Exhausted].
// A fingerprinter returns it, so that its facts go stale instead of vanishing.
func (t *Tree) Err() error { return t.exhausted }

// Failures counts the reads so far that [Tree.Unreadable] describes.
func (t *Tree) Failures() int { return t.failures }

// Unreadable describes the other reads that failed on something that is there, or
// returns nil. A fingerprinter reports it as a warning or as its error.
func (t *Tree) Unreadable() error {
	const remedy = "facts that need it are left out until whorl can read it"
	switch t.failures {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("%w; %s", t.unreadable, remedy)
	}
	return fmt.Errorf("%w (the first of %d failed reads); %s", t.unreadable, t.failures, remedy)
}

// failed is note for an error that lacks its path.
func (t *Tree) failed(path string, err error) bool {
	return !notThere(err) && t.note(fmt.Errorf("%s: %w", path, Cause(err)))
}

// note keeps an error, and reports whether it is more than a missing file.
func (t *Tree) note(err error) bool {
	switch {
	case err == nil || notThere(err):
		return false
	case Exhausted(err):
		if t.exhausted == nil {
			t.exhausted = err
		}
	default:
		if t.failures++; t.failures == 1 {
			t.unreadable = err
		}
	}
	return true
}

// notThere includes the answers of a sysfs file that has no value, such as the speed of
// a link with no carrier, and of one whose device is being removed.
func notThere(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errors.Is(err, ErrDanglingLink) ||
		slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EINVAL, unix.ENODATA, unix.EOPNOTSUPP, unix.ENODEV, unix.ENXIO}, errno)
}
