// Package host fingerprints the machine itself: CPU, memory, operating system,
// storage, cgroups, PCI devices, platform and the operator's metadata.
//
// It runs no programs and opens no connections. Where Nomad has a name for a
// fact, that name and its unit are used.
package host

import (
	"context"
	"fmt"
	"strconv"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

const mebibyte = 1 << 20

// report gathers the result of one run.
type report struct{ fingerprint.Result }

// set leaves out an empty value, which means "unknown".
func (r *report) set(key, value string) {
	if value != "" {
		r.Facts[key] = value
	}
}

func (r *report) setInt(key string, value int) { r.Facts[key] = strconv.Itoa(value) }

func (r *report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// reading makes a fingerprinter of a function that reads the tree under cfg.Root.
func reading(cfg *setting.All, read func(*files.Tree, *report) error) fingerprint.Fingerprinter {
	return fingerprint.Func(func(context.Context) (fingerprint.Result, error) {
		tree := files.NewTree(cfg.Root)
		r := report{fingerprint.Result{Facts: map[string]string{}}}
		if err := read(tree, &r); err != nil {
			return fingerprint.Result{}, err
		}
		return r.Result, tree.Err()
	})
}

// number returns the whole number that text holds, or 0.
func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0
	}
	return n
}
