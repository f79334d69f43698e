package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// This uses inotify directly. fsnotify does not report that a writer has closed a
// file, which is the moment that a copied binary can first be run.
const (
	// pathEvents can change where a path leads.
	pathEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	// contentEvents change only what a file holds.
	contentEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
)

// anyName stands for every name in a directory. No file can have it.
const anyName = "/"

func openInotify() (int, error) { return unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC) }

// watches are what one walk of a target's paths has set up. A nil one is empty.
type watches struct {
	names     map[int]map[string]bool // those that matter, by watch descriptor
	listings  map[int][]listing       // by watch descriptor
	passed    map[string]bool         // every path on the way, with no link in it; with anyName, a directory's entries
	signalled map[string]bool         // the files of procfs
}

// concerns takes an event without a name to be about the watched thing itself.
func (ws *watches) concerns(descriptor int, name []byte) bool {
	if ws == nil {
		return false
	}
	names := ws.names[descriptor]
	return names != nil && (len(name) == 0 || names[anyName] || names[string(name)])
}

func (w *Watcher) onFiles(events []byte, b *batch) {
	for len(events) >= unix.SizeofInotifyEvent {
		descriptor, mask := int(int32(binary.NativeEndian.Uint32(events))), binary.NativeEndian.Uint32(events[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
		name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
		events = events[end:]

		if mask&unix.IN_Q_OVERFLOW != 0 {
			b.lost = errors.New("the queue overflowed (fs.inotify.max_queued_events)")
		}
		for target, t := range w.targets {
			if t.watched.concerns(descriptor, name) || t.walking.concerns(descriptor, name) {
				if !t.noteFile(descriptor, mask, string(name)) {
					t.forgetChanges()
					t.outdated = t.outdated || mask&contentEvents == 0
				}
				b.concerned[target] = true
			}
		}
	}
}

// addWatch watches a path, and calls note with the descriptor under the watcher's lock.
func (w *Watcher) addWatch(path string, mask uint32, note func(descriptor int)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.closed && w.inotify != nil {
		fd, removals := w.inotify.fd, w.removals
		w.mu.Unlock()
		descriptor, err := unix.InotifyAddWatch(fd, path, mask|unix.IN_MASK_ADD|unix.IN_EXCL_UNLINK)
		w.mu.Lock()
		switch {
		case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.ENOMEM):
			w.warnOnce("cannot watch every path, so some changes wait for the poll; raise fs.inotify.max_user_watches",
				&fs.PathError{Op: "watch", Path: path, Err: errors.New("no inotify watches are left")})
			return
		case err != nil:
			return
		case removals == w.removals: // or else another target may just have removed this watch
			note(descriptor)
			return
		}
	}
}

func (w *Watcher) removeUnused(candidates *watches) {
	if candidates == nil || w.closed {
		return
	}
next:
	for descriptor := range candidates.names {
		for _, t := range w.targets {
			if t.watched.concerns(descriptor, nil) || t.walking.concerns(descriptor, nil) {
				continue next
			}
		}
		w.removals++
		_, _ = unix.InotifyRmWatch(w.inotify.fd, uint32(descriptor)) // it may have gone with its file
	}
}
