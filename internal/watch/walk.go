package watch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	maxLinks       = 40 // as in the kernel
	directoryDepth = 2  // a directory, and its direct subdirectories
)

// walk resolves paths as the kernel does, and watches each directory before it looks
// inside. So it sees a directory appear, and any link on the way change.
type walk struct {
	watcher     *Watcher
	target      *target        // nil if nothing is to be watched
	found       *watches       // guarded by the watcher's lock
	directories map[string]int // the descriptors of those on the way
}

func newWalk(w *Watcher, t *target) *walk {
	return &walk{w, t, &watches{map[int]map[string]bool{}, map[int][]listing{}, map[string]bool{}, map[string]bool{}}, map[string]int{}}
}

func (k *walk) run(paths []string) {
	w, t := k.watcher, k.target
	if t == nil {
		for _, path := range paths {
			if mayHang(path) {
				_, _ = os.Stat(path)
			}
		}
		return
	}
	k.locked(func() { t.walking = k.found })
	w.watchSignalled(ownMounts)
	for _, hint := range paths {
		if path, err := filepath.Abs(hint); err != nil {
			continue
		} else if isSignalled(path) {
			k.locked(func() { k.found.signalled[path] = true })
			w.watchSignalled(path)
		} else {
			k.follow("/", path, hint, directoryDepth)
		}
	}
	k.locked(func() {
		// A walk that hung may have been overtaken by one of other paths.
		unused := k.found
		if t.walking == k.found {
			unused, t.watched, t.walking = t.watched, k.found, nil
		}
		w.removeUnused(unused)
		w.removeUnused(t.watched) // it is used, unless the target was removed meanwhile
	})
}

func (k *walk) locked(f func()) {
	k.watcher.mu.Lock()
	defer k.watcher.mu.Unlock()
	f()
}

// follow watches the way from dir along path, and then what is at the end.
func (k *walk) follow(dir, path, hint string, depth int) {
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links <= maxLinks; {
		name := rest[0]
		rest = rest[1:]
		next := filepath.Join(dir, name)
		if name == "" || name == "." || name == ".." {
			dir = next
			continue
		}
		if _, watched := k.directories[dir]; !watched {
			k.watcher.addWatch(dir, pathEvents, func(descriptor int) {
				k.directories[dir] = descriptor
				k.note(descriptor, name)
			})
		}
		k.locked(func() {
			if descriptor, watched := k.directories[dir]; watched {
				k.note(descriptor, name)
			}
			k.found.passed[next] = true
		})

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
		k.contents(dir, hint, depth)
	}
}

func (k *walk) contents(path, hint string, depth int) {
	info, err := os.Stat(path)
	// A link to /dev/null must not report every write to it.
	if err != nil || !info.Mode().IsRegular() && (!info.IsDir() || depth == 0) {
		return
	}
	k.watcher.addWatch(path, pathEvents|contentEvents, func(descriptor int) {
		k.note(descriptor, anyName)
		k.found.listings[descriptor] = append(k.found.listings[descriptor], listing{hint, path})
	})
	if !info.IsDir() {
		return
	}
	k.locked(func() { k.found.passed[path+anyName] = true }) // a file in it may be mounted over
	entries, _ := files.ReadDir(path)                        // the fingerprinter reports a directory that cannot be listed
	for _, entry := range entries {
		if entry.Type()&(fs.ModeSymlink|fs.ModeDir) != 0 {
			k.follow(path, entry.Name(), "", depth-1)
		}
	}
}

func (k *walk) note(descriptor int, name string) {
	if k.found.names[descriptor] == nil {
		k.found.names[descriptor] = map[string]bool{}
	}
	k.found.names[descriptor][name] = true
}
