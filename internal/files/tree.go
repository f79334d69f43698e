package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// shortValue is longer than nearly every value in sysfs.
const shortValue = 256

// Tree reads /proc and /sys under a root, where a missing file is normal. A read that
// fails in another way also gives an empty value, and is kept for [Tree.Err] or
// [Tree.Unreadable]. Make one for each run; it is not safe for concurrent use.
type Tree struct {
	root        string
	sys, sysctl string // the starts of paths in sysfs, and in /proc/sys
	exhausted   error
	unreadable  error // the first
	failures    int
	transient   error // the first
}

// NewTree returns a Tree under root.
func NewTree(root string) *Tree {
	return &Tree{root: root, sys: filepath.Join(root, "sys") + "/", sysctl: filepath.Join(root, "proc/sys") + "/"}
}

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
	value, _, known = t.value(t.Path(elem...))
	return value, known
}

// Find is [Tree.Value] for a caller that must tell an empty file from one that was not read.
func (t *Tree) Find(elem ...string) (value string, found bool) {
	value, found, _ = t.value(t.Path(elem...))
	return value, found
}

func (t *Tree) value(path string) (value string, found, known bool) {
	data, err := t.read(path, make([]byte, shortValue))
	if err != nil {
		return "", false, !t.failed(path, err)
	}
	return trimValue(data), true, true
}

// trimValue also drops the NUL that ends device tree values, and some of sysfs on older kernels.
func trimValue(data []byte) string {
	return string(bytes.TrimFunc(data, func(r rune) bool { return r == 0 || unicode.IsSpace(r) }))
}

// isWhole reports whether one read into [shortValue] bytes has told all about a file of sysfs.
func isWhole(n int, err error) bool { return notThere(err) || err == nil && 0 < n && n < shortValue }

// read takes a short value of sysfs in three system calls rather than five, since a large machine has
// thousands. sysfs and /proc/sys hold no devices, and give such a value in one piece.
func (t *Tree) read(path string, buffer []byte) ([]byte, error) {
	if strings.HasPrefix(path, t.sys) || strings.HasPrefix(path, t.sysctl) {
		if n, err := readOnce(unix.AT_FDCWD, path, buffer); isWhole(n, err) {
			return buffer[:n], err
		}
	}
	return read(path, MaxSize)
}

// Start returns the first bytes of a file in procfs, or "". The kernel then makes no more of it.
func (t *Tree) Start(name string, size int) string {
	buffer := make([]byte, size)
	n, _ := readOnce(unix.AT_FDCWD, t.Path(name), buffer)
	return string(buffer[:n])
}

// Names lists a directory in byte order, or returns nil.
func (t *Tree) Names(elem ...string) []string {
	names, _ := t.List(elem...)
	return names
}

// List is [Tree.Names] for a caller that must tell an empty directory from one that was not read.
func (t *Tree) List(elem ...string) (names []string, found bool) {
	entries, err := ReadDir(t.Path(elem...))
	t.Note(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err == nil
}

// Resolve follows the links in a path as if the tree were the root directory, and returns a
// path in the tree. Otherwise an absolute link in a mounted host would lead to the
// container's own file.
func (t *Tree) Resolve(name string) (string, error) {
	const maxLinks = 40 // the kernel's limit
	resolved, links := "/", 0
	for rest := name; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, element)
		target, err := os.Readlink(t.Path(next))
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: %w; fix the link", t.Path(name), unix.ELOOP)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = strings.TrimPrefix(target, "/") + "/" + rest
	}
	return resolved, nil
}

// Stat finds a file by way of [Tree.Resolve], and returns its full path. The info is nil
// if there is none.
func (t *Tree) Stat(name string) (path string, info fs.FileInfo) {
	resolved, err := t.Resolve(name)
	if t.Note(err) {
		return "", nil
	}
	path = t.Path(resolved)
	if info, err = os.Stat(path); err != nil {
		t.failed(path, err)
		return "", nil
	}
	return path, info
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

// Transient returns the first read that failed for a cause that may pass by itself, such as
// an I/O error. A lack of permission does not.
func (t *Tree) Transient() error { return t.transient }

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

// failed is Note for an error that lacks its path.
func (t *Tree) failed(path string, err error) bool {
	return !notThere(err) && t.Note(fmt.Errorf("%s: %w", path, Cause(err)))
}

// Note keeps the error of a read, and reports whether it is more than a missing file.
func (t *Tree) Note(err error) bool {
	if t.transient == nil && isTransient(err) {
		t.transient = err
	}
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

func isTransient(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return Exhausted(err) ||
		slices.Contains([]unix.Errno{unix.EIO, unix.EAGAIN, unix.EBUSY, unix.ESTALE, unix.ETIMEDOUT, unix.ENOTCONN, unix.EHOSTDOWN}, errno)
}
