// Package collect holds what the sources that read /proc and /sys have in common.
package collect

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
)

// MiB is the unit of the settings that end in _mb.
const MiB = 1 << 20

// MountTable stands for any mount or unmount, among the paths of [fingerprint.Hints].
const MountTable = "/proc/self/mountinfo"

// HereAndUnder returns a path of whorl's own procfs, and the same path under root. The
// kernel signals changes on the first even where the second is missing.
func HereAndUnder(root, path string) []string {
	return slices.Compact([]string{path, filepath.Join(root, path)})
}

// Report gathers the result of one run.
type Report struct{ fingerprint.Result }

// NewReport returns an empty Report.
func NewReport() *Report { return &Report{fingerprint.Result{Facts: map[string]string{}}} }

// Set leaves out an empty value, which means "unknown".
func (r *Report) Set(key, value string) {
	if value != "" {
		r.Facts[key] = value
	}
}

// SetInt sets a fact to a number.
func (r *Report) SetInt(key string, value int) { r.Facts[key] = strconv.Itoa(value) }

// Warn adds a warning.
func (r *Report) Warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// CannotTell records keys, or prefixes of keys, whose facts are missing for lack of an answer.
func (r *Report) CannotTell(keys ...string) { r.Unknown = append(r.Unknown, keys...) }

// Reading calls read. If that meets an unreadable file, whorl cannot tell the keys.
func (r *Report) Reading(tree *files.Tree, read func(), keys ...string) {
	before := tree.Failures()
	if read(); tree.Failures() > before {
		r.CannotTell(keys...)
	}
}

// Finish returns the result of a run that read tree. A file that is there but cannot be
// read is a warning. If no fact is left it is an error, so that the last good facts stay.
func (r *Report) Finish(tree *files.Tree) (fingerprint.Result, error) {
	if err := tree.Unreadable(); err != nil {
		if len(r.Facts) == 0 {
			return fingerprint.Result{}, err
		}
		r.Warn("%v", err)
	}
	r.Unknown = slices.DeleteFunc(SortedSet(r.Unknown), func(key string) bool { return r.Facts[key] != "" })
	return r.Result, tree.Err()
}

// Under makes a fingerprinter of a function that reads the tree under root.
func Under(root string, read func(*files.Tree, *Report) error) fingerprint.Fingerprinter {
	return fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		tree, r := files.NewTree(root), NewReport()
		if err := read(tree, r); err != nil {
			return fingerprint.Result{}, err
		}
		return r.Finish(tree)
	})
}

// Number returns the whole number that text holds, or 0.
func Number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0
	}
	return n
}

// SortedSet sorts values in place, and returns them without repeats.
func SortedSet[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
