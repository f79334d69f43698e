package cni

import (
	"maps"
	"slices"
	"time"
)

// A file that breaks or vanishes is most likely being saved. Its last good reading
// stands until it has been left alone for graceQuiet, which outlasts any editor,
// or until graceLimit, so that one rewritten wrongly in a loop is still found out.
const (
	graceQuiet = time.Second
	graceLimit = 10 * time.Second
)

// grace remembers the last run. A reload makes a new one, and so skips it.
type grace struct {
	files    map[string]reading // by path; nil before the first run
	binaries map[string]*binary // those that worked, by name

	troubles map[string]trouble // of the last run
	next     map[string]trouble // of this run
}

type trouble struct {
	id             identity
	since, changed time.Time
}

func (t trouble) end() time.Time {
	if quiet, limit := t.changed.Add(graceQuiet), t.since.Add(graceLimit); quiet.Before(limit) {
		return quiet
	}
	return t.since.Add(graceLimit)
}

// holds reports whether the thing at a path, now broken or gone, is within its grace.
func (g *grace) holds(path string) bool {
	now := time.Now()
	var id identity
	if b, _ := lookAt(path); b != nil {
		id = b.id
	}
	t, known := g.troubles[path]
	if !known {
		t.since = now
	}
	if !known || t.id != id {
		t.id, t.changed = id, now
	}
	if !now.Before(t.end()) {
		return false
	}
	g.next[path] = t
	return true
}

// settleFiles replaces the readings of files that may be half written.
func (g *grace) settleFiles(found map[string]reading) {
	g.next = map[string]trouble{}
	if g.files != nil {
		arrived := map[string]bool{}
		for path, r := range found {
			last, known := g.files[path]
			switch {
			case r.err == nil:
				arrived[r.Name] = arrived[r.Name] || !known
			case last.err != nil || !g.holds(path):
			case known:
				found[path] = last
			default: // a new file does not count as invalid yet
				delete(found, path)
			}
		}
		for path, last := range g.files {
			// A network that arrived under another file name was renamed.
			if _, there := found[path]; !there && last.err == nil && !arrived[last.Name] && g.holds(path) {
				found[path] = last
			}
		}
	}
	g.files = found
}

// settleBinaries does the same for the wanted binaries, and ends the run. It
// returns when to look again, or 0.
func (g *grace) settleBinaries(found map[string]*binary, wanted map[string]bool) time.Duration {
	for name, last := range g.binaries {
		if b := found[name]; wanted[name] && (b == nil || b.problem != "") && g.holds(last.path) {
			found[name] = last
		}
	}
	g.binaries = maps.Clone(found)
	maps.DeleteFunc(g.binaries, func(_ string, b *binary) bool { return b.problem != "" })

	g.troubles = g.next
	var ends []time.Duration
	for _, t := range g.troubles {
		ends = append(ends, max(time.Until(t.end()), time.Millisecond))
	}
	return soonest(ends...)
}

// soonest returns the shortest wait that is not 0, or 0.
func soonest(waits ...time.Duration) time.Duration {
	if waits = slices.DeleteFunc(waits, func(d time.Duration) bool { return d == 0 }); len(waits) == 0 {
		return 0
	}
	return slices.Min(waits)
}
