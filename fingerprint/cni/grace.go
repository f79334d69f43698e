package cni

import (
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/internal/collect"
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
	began    bool
	files    []*configFile // in order
	binaries binaries      // those that worked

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

// applyToFiles returns the files, with what was read before in place of those that may be half written.
func (g *grace) applyToFiles(found []*configFile) []*configFile {
	g.next = map[string]brokenFile{}
	if g.began {
		before, now, start := collect.Differing(g.files, found)
		found = slices.Concat(found[:start], g.cover(before, now), found[start+len(now):])
	}
	g.files, g.began = found, true
	return slices.Clone(found)
}

func (g *grace) cover(before, now []*configFile) (files []*configFile) {
	arrived := map[string]bool{}
	for _, f := range now {
		at, known := slices.BinarySearchFunc(before, f, compareFiles)
		switch {
		case f.err == nil:
			arrived[f.Name] = arrived[f.Name] || !known
		case known && before[at].err != nil || !g.covers(f.file):
		case known:
			f = before[at]
		default: // a new file does not count as invalid yet
			continue
		}
		files = append(files, f)
	}
	for _, last := range before {
		// A network that arrived under another file name was renamed.
		if _, there := slices.BinarySearchFunc(now, last, compareFiles); !there && last.err == nil && !arrived[last.Name] && g.covers(last.file) {
			files = append(files, last)
		}
	}
	slices.SortFunc(files, compareFiles)
	return files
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
