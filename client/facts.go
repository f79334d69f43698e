package client

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
)

// The limits of one result, so that it can be saved and served.
const (
	maxFacts = 250_000
	maxBytes = 16 << 20
)

// factSet is one version of a source's facts. It is never changed. A nil one has none.
type factSet struct {
	values map[string]string
	size   int // of its keys and values

	// keys are those in which it differs from the version before, whose id is base.
	keys     []string
	id, base changed.Version
}

func newFactSet(values map[string]string) *factSet {
	if values == nil {
		return nil
	}
	return new(factSet{}).next(values, changed.Facts{})
}

func (f *factSet) all() map[string]string {
	if f == nil {
		return nil
	}
	return f.values
}

// next returns the version that has the values. It keeps no
// reference to them, since their maker may go on to change them. It also makes the text valid
// UTF-8, which is all that survives being saved as JSON.
func (f *factSet) next(values map[string]string, told changed.Facts) *factSet {
	if f == nil {
		f = &factSet{}
	}
	var changes []Change
	if told.Base != nil && told.Base == f.id {
		changes = diff(pick(f.values, told.Keys), pick(values, told.Keys))
	} else {
		changes = diff(f.values, values)
	}
	next := &factSet{values: f.values, size: f.size, id: cmp.Or(told.Version, new(byte)), base: f.id}
	if f.values == nil {
		next.values = make(map[string]string, len(values))
	} else if len(changes) > 0 {
		next.values = maps.Clone(f.values)
	}
	for _, c := range changes {
		if next.keys = append(next.keys, c.Key); c.Old != nil {
			next.size -= len(c.Key) + len(*c.Old)
			delete(next.values, c.Key)
		}
		if c.New != nil {
			if !utf8.ValidString(c.Key) || !utf8.ValidString(*c.New) {
				return f.next(validText(values), changed.Facts{})
			}
			next.size += len(c.Key) + len(*c.New)
			next.values[c.Key] = *c.New
		}
	}
	if f.id == nil {
		next.keys = nil // no version came before
	}
	return next
}

func validText(values map[string]string) map[string]string {
	valid := make(map[string]string, len(values))
	for key, value := range values {
		valid[strings.ToValidUTF8(key, "\uFFFD")] = strings.ToValidUTF8(value, "\uFFFD")
	}
	return valid
}

// changedSince returns the keys that differ between two versions.
func (f *factSet) changedSince(earlier *factSet) (keys []string) {
	switch {
	case f == earlier:
		return nil
	case f != nil && earlier != nil && f.base == earlier.id:
		return f.keys
	}
	for _, c := range diff(earlier.all(), f.all()) {
		keys = append(keys, c.Key)
	}
	return keys
}

// runResult is a copy of what a run gave.
type runResult struct {
	facts             *factSet
	warnings, unknown []string
	recheckAfter      time.Duration
	err               error
}

// newRunResult takes the source's last good facts, so that it need copy only what differs.
func newRunResult(result fingerprint.Result, err error, last *factSet, told changed.Facts) runResult {
	if err != nil && !errors.Is(err, fingerprint.ErrPartial) {
		return runResult{recheckAfter: result.RecheckAfter, err: err}
	}
	if len(result.Facts) > maxFacts {
		return runResult{recheckAfter: result.RecheckAfter, err: fmt.Errorf("it reports more than the limit of %d facts; report fewer", maxFacts)}
	}
	facts := last.next(result.Facts, told)
	size := facts.size
	for _, warning := range result.Warnings {
		size += len(warning)
	}
	if size > maxBytes {
		return runResult{recheckAfter: result.RecheckAfter, err: fmt.Errorf("its facts and warnings are larger than the limit of %d MiB; report less", maxBytes>>20)}
	}
	return runResult{facts, slices.Clone(result.Warnings), slices.Sorted(slices.Values(result.Unknown)), result.RecheckAfter, err}
}
