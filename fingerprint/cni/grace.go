package cni

import (
	"maps"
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
	files    map[string]configFile // by path; nil before the first run
	binaries binaries              // those that worked

	broken map[string]brokenFile // of the last run
	next   map[string]brokenFile // of this run
}

type brokenFile struct {
	id             identity
	since, changed time.Time
}

func (t brokenFile) end() time.Time {
	if quiet, limit := t.changed.Add(graceQuiet), t.since.Add(graceLimit); quiet.Before(limit) {
		return quiet
	}
	return t.since.Add(graceLimit)
}

// covers reports whether the thing at a path, now broken or gone, is within its grace.
func (g *grace) covers(path string) bool {
	now := time.Now()
	var id identity
	if b, _ := statBinary(path); b != nil {
		id = b.id
	}
	t, known := g.broken[path]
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

// applyToFiles replaces what was read from files that may be half written.
func (g *grace) applyToFiles(found map[string]configFile) {
	g.next = map[string]brokenFile{}
	if g.files != nil {
		arrived := map[string]bool{}
		for path, r := range found {
			last, known := g.files[path]
			switch {
			case r.err == nil:
				arrived[r.Name] = arrived[r.Name] || !known
			case last.err != nil || !g.covers(path):
			case known:
				found[path] = last
			default: // a new file does not count as invalid yet
				delete(found, path)
			}
		}
		for path, last := range g.files {
			// A network that arrived under another file name was renamed.
			if _, there := found[path]; !there && last.err == nil && !arrived[last.Name] && g.covers(path) {
				found[path] = last
			}
		}
	}
	g.files = found
}

// applyToBinaries does the same for the wanted binaries, and ends the run. It
// returns when to look again, or 0.
func (g *grace) applyToBinaries(found binaries, wanted map[program]bool) time.Duration {
	for p, last := range g.binaries {
		if b := found[p]; wanted[p] && (b == nil || b.problem != "") && g.covers(last.path) {
			found[p] = last
		}
	}
	g.binaries = maps.Clone(found)
	maps.DeleteFunc(g.binaries, func(_ program, b *binary) bool { return b.problem != "" })

	g.broken = g.next
	var ends []time.Duration
	for _, t := range g.broken {
		ends = append(ends, max(time.Until(t.end()), time.Millisecond))
	}
	return soonest(ends...)
}
