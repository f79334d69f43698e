package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
)

// This uses inotify directly. fsnotify does not report that a writer has closed a
// file, which is the moment that a copied binary can first be run.
const (
	// pathEvents can change where a path leads.
	pathEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	// contentEvents change only what a file holds.
	contentEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE

	maxLinks    = 40 // as in the kernel
	folderDepth = 2  // a folder, and its direct subfolders
	anyName     = "/"
)

func openInotify() (int, error) { return unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC) }

// interests holds, for each watch descriptor, the names in it that matter.
type interests map[int]map[string]bool

// pathWatches keeps inotify's watches in step with where paths lead. A nil one
// watches nothing.
type pathWatches struct {
	fd       int
	byTarget map[string]interests
}

func newPathWatches(fd int) *pathWatches { return &pathWatches{fd, map[string]interests{}} }

func (w *Watcher) onFiles(events []byte, b *batch) {
	for len(events) >= unix.SizeofInotifyEvent {
		descriptor, mask := int(int32(binary.NativeEndian.Uint32(events))), binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
		events = events[end:]

		if mask&unix.IN_Q_OVERFLOW != 0 {
			b.lost = errors.New("the queue overflowed (fs.inotify.max_queued_events)")
		}
		for target, watched := range w.paths.byTarget {
			// An event without a name is about the watched thing itself.
			if names := watched[descriptor]; names != nil && (len(name) == 0 || names[anyName] || names[string(name)]) {
				b.concerned[target] = b.concerned[target] || mask&contentEvents == 0
			}
		}
	}
}

// arm works a target's watches out afresh. The error is for running out of them.
func (p *pathWatches) arm(target string, paths []string) error {
	if p == nil {
		return nil
	}
	walk := &walk{fd: p.fd, found: interests{}, folders: map[string]int{}}
	for _, path := range paths {
		if path, err := filepath.Abs(path); err == nil {
			walk.follow("/", path, folderDepth)
		}
	}
	previous := p.byTarget[target]
	p.byTarget[target] = walk.found
	p.removeUnused(previous)
	return walk.exhausted
}

func (p *pathWatches) keepOnly(targets map[string]fingerprint.Hints) {
	if p == nil {
		return
	}
	for target, previous := range p.byTarget {
		if _, kept := targets[target]; !kept {
			delete(p.byTarget, target)
			p.removeUnused(previous)
		}
	}
}

func (p *pathWatches) removeUnused(candidates interests) {
	for descriptor := range candidates {
		used := false
		for _, watched := range p.byTarget {
			used = used || watched[descriptor] != nil
		}
		if !used {
			_, _ = unix.InotifyRmWatch(p.fd, uint32(descriptor)) // it may have gone with its file
		}
	}
}

// walk resolves paths as the kernel does, and watches each folder before it looks
// inside. So it sees a folder appear, and any link on the way change.
type walk struct {
	fd        int
	found     interests
	folders   map[string]int // those on the way that are watched already
	exhausted error
}

// follow watches the way from dir along path, and then what is at the end.
func (w *walk) follow(dir, path string, depth int) {
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links <= maxLinks; {
		name := rest[0]
		rest = rest[1:]
		next := filepath.Join(dir, name)
		if name == "" || name == "." || name == ".." {
			dir = next
			continue
		}
		if _, watched := w.folders[dir]; !watched {
			w.folders[dir] = w.add(dir, pathEvents)
		}
		w.note(w.folders[dir], name)

		switch target, err := os.Readlink(next); {
		case err == nil:
			links++
			rest = append(strings.Split(target, "/"), rest...)
			if filepath.IsAbs(target) {
				dir = "/"
			}
		case errors.Is(err, unix.EINVAL): // it is there, and no link
			dir = next
		default:
			return
		}
	}
	if len(rest) == 0 {
		w.contents(dir, depth)
	}
}

func (w *walk) contents(path string, depth int) {
	info, err := os.Stat(path)
	// A link to /dev/null must not report every write to it.
	if err != nil || !info.Mode().IsRegular() && (!info.IsDir() || depth == 0) {
		return
	}
	w.note(w.add(path, pathEvents|contentEvents), anyName)
	if !info.IsDir() {
		return
	}
	entries, _ := files.ReadDir(path) // the fingerprinter reports a folder that cannot be listed
	for _, entry := range entries {
		if entry.Type()&(fs.ModeSymlink|fs.ModeDir) != 0 {
			w.follow(path, entry.Name(), depth-1)
		}
	}
}

// add returns -1 if the path cannot be watched.
func (w *walk) add(path string, mask uint32) int {
	descriptor, err := unix.InotifyAddWatch(w.fd, path, mask|unix.IN_MASK_ADD|unix.IN_EXCL_UNLINK)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		w.exhausted = &fs.PathError{Op: "watch", Path: path, Err: errors.New("no inotify watches are left")}
	}
	if err != nil {
		return -1
	}
	return descriptor
}

func (w *walk) note(descriptor int, name string) {
	if descriptor < 0 {
		return
	}
	if w.found[descriptor] == nil {
		w.found[descriptor] = map[string]bool{}
	}
	w.found[descriptor][name] = true
}
