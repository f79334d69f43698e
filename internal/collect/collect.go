// Package collect holds what the sources that read /proc and /sys have in common.
package collect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
)

// MiB is the unit of the settings that end in _mb.
const MiB = 1 << 20

// Report gathers the result of one run.
type Report struct{ fingerprint.Result }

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

// Under makes a fingerprinter of a function that reads the tree under root.
func Under(root string, read func(*files.Tree, *Report) error) fingerprint.Fingerprinter {
	return fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		tree := files.NewTree(root)
		r := Report{fingerprint.Result{Facts: map[string]string{}}}
		if err := read(tree, &r); err != nil {
			return fingerprint.Result{}, err
		}
		return r.Result, tree.Err()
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
