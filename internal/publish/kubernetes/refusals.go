package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/publish"
)

const (
	setByOthers = "someone else has set another value; remove that, or set adopt = true"
	// maxShown bounds the names in a warning, and the warnings of a write.
	maxShown = 10
)

// isRefusal reports whether the server would refuse the same request again.
func isRefusal(err error) bool {
	refused, _ := errors.AsType[refusedError](err)
	return !errors.Is(err, publish.ErrConflict) &&
		slices.Contains([]int{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity}, refused.code)
}

// outcome is what a write has left undone.
type outcome struct {
	refused map[string]bool
	causes  map[string][]string // names, by why they are left out
	notes   []string
	failure error
}

func (o *outcome) refuse(name string) {
	if o.refused == nil {
		o.refused, o.causes = map[string]bool{}, map[string][]string{}
	}
	o.refused[name] = true
}

func (o *outcome) warn(cause, name string) {
	o.refuse(name)
	o.causes[cause] = append(o.causes[cause], name)
}

func (o *outcome) note(warning string) { o.notes = append(o.notes, warning) }
func (o *outcome) fail(err error)      { o.failure = cmp.Or(o.failure, err) }

func (o *outcome) err() error {
	if len(o.refused)+len(o.notes) == 0 {
		return nil
	}
	var warnings []string
	for cause, names := range o.causes {
		slices.Sort(names)
		warnings = append(warnings, fmt.Sprintf("whorl cannot write %s: %s", strings.Join(firstOf(names), ", "), cause))
	}
	slices.Sort(warnings)
	return publish.PartialWrite{Err: o.failure, Refused: slices.Sorted(maps.Keys(o.refused)), Warnings: append(firstOf(warnings), o.notes...)}
}

func firstOf(texts []string) []string {
	if len(texts) <= maxShown {
		return texts
	}
	return append(texts[:maxShown:maxShown], fmt.Sprintf("and %d more", len(texts)-maxShown))
}

// A change is the least that is sent, or refused, by itself.
type change struct {
	names []string
	// fails is set if its refusal makes the publisher fail, and is not just a warning.
	fails bool
}

// refusals are the changes that the server has refused, by their first name. Finding them
// costs about two requests each, so it is not done at every check.
type refusals struct {
	known map[string]refusal
	count int
}

type refusal struct {
	err error
	// value is what was wanted then. Another gets its try at once.
	value string
	// order tells which has waited longest for another try.
	order int
}

func (r *refusals) add(name, value string, err error) {
	if r.known == nil {
		r.known = map[string]refusal{}
	}
	r.count++
	r.known[name] = refusal{err, value, r.count}
}

func (r *refusals) keepOnly(names map[string]bool) {
	maps.DeleteFunc(r.known, func(name string, _ refusal) bool { return !names[name] })
}

// sendEach makes as many of the changes as the server allows. Of those that it has refused
// before, one is tried again, and the rest if that passes.
func (w *write) sendEach(changes []change, send func(names []string) error) error {
	var fresh, old []change
	for _, c := range changes {
		if r, known := w.refusals.known[c.names[0]]; known && !c.fails && r.value == w.want[c.names[0]] {
			old = append(old, c)
		} else {
			fresh = append(fresh, c)
		}
	}
	if err := w.bisect(fresh, send); err != nil || len(old) == 0 {
		return err
	}
	slices.SortFunc(old, func(a, b change) int {
		return cmp.Compare(w.refusals.known[a.names[0]].order, w.refusals.known[b.names[0]].order)
	})
	if err := w.bisect(old[:1], send); err != nil {
		return err
	}
	if !w.refused[old[0].names[0]] {
		return w.bisect(old[1:], send)
	}
	for _, c := range old[1:] {
		w.warn(w.refusals.known[c.names[0]].err.Error(), c.names[0])
	}
	return nil
}

// bisect halves a refused request until it has the changes that are to blame.
func (w *write) bisect(changes []change, send func(names []string) error) error {
	var names []string
	for _, c := range changes {
		names = append(names, c.names...)
	}
	if len(names) == 0 {
		return nil
	}
	err := send(names)
	if !isRefusal(err) {
		return err
	}
	if refused, _ := errors.AsType[refusedError](err); len(changes) > 1 && !refused.byRole {
		if err := w.bisect(changes[:len(changes)/2], send); err != nil {
			return err
		}
		return w.bisect(changes[len(changes)/2:], send)
	}
	for _, c := range changes {
		for _, name := range c.names {
			if w.refuse(name); c.fails {
				w.fail(err)
			} else {
				w.warn(err.Error(), name)
				w.refusals.add(name, w.want[name], err)
			}
		}
	}
	return nil
}
