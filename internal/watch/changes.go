package watch

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/changed"
)

// listing is a directory whose entries a target watches.
type listing struct {
	hint string // the path that leads to it; "" if it is a subdirectory of that
	dir  string // with no link in it
}

// noteFile reports whether an event's name is all that its target needs to know of it.
func (t *target) noteFile(descriptor int, mask uint32, name string) bool {
	// A name that has been deleted may have been another file's hard link.
	if t.changed == nil || t.walking != nil || t.watched == nil || name == "" || mask&(unix.IN_ISDIR|unix.IN_DELETE) != 0 || t.watched.names[descriptor][name] {
		return false
	}
	listings := t.watched.listings[descriptor]
	for _, l := range listings {
		if l.hint == "" || len(t.changed.Files[l.hint]) >= changed.MaxNames {
			return false
		}
		if t.changed.Files[l.hint] == nil {
			t.changed.Files[l.hint] = map[string]bool{}
		}
		t.changed.Files[l.hint][name] = true
	}
	return len(listings) > 0
}

// noteKernel takes the index of the link that an event is about, or 0.
func (t *target) noteKernel(link int) {
	if t.changed == nil || len(t.changed.Links) >= changed.MaxNames {
		t.forgetChanges()
		return
	}
	if t.changed.Kernel = true; link != 0 {
		t.changed.Links[link] = true
	}
}

// forgetChanges has the next run read everything. Among the files that were named may be a new
// link, which only a walk follows.
func (t *target) forgetChanges() {
	t.changed, t.outdated = nil, t.outdated || t.changed != nil && len(t.changed.Files) > 0
}

// changedPaths returns where the files in a set are.
func (t *target) changedPaths() (paths []string) {
	if t.changed == nil || len(t.changed.Files) == 0 || t.watched == nil {
		return nil
	}
	for _, listings := range t.watched.listings {
		for _, l := range listings {
			for name := range t.changed.Files[l.hint] {
				paths = append(paths, filepath.Join(l.dir, name))
			}
		}
	}
	return paths
}

// isPlain reports whether a path is missing, or is a regular file's only name. Anything else may
// lead where nothing is watched yet, or change under another name too.
func isPlain(path string) bool {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return errors.Is(err, unix.ENOENT) || err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1
}
