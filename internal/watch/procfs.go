package watch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/mountinfo"
)

// procfs sends no inotify events, but signals POLLPRI on a few files when they change.

// ownMounts is always watched, since a mount on the way to a path hides its watches.
const ownMounts = "/proc/self/mountinfo"

func isSignalled(path string) bool {
	var fs unix.Statfs_t
	return (strings.HasSuffix(path, "/mountinfo") || strings.HasSuffix(path, "/sys/kernel/hostname")) &&
		unix.Statfs(path, &fs) == nil && fs.Type == unix.PROC_SUPER_MAGIC
}

// watchSignalled starts a file's stream, unless it has one.
func (w *Watcher) watchSignalled(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.signalled[path] != nil || w.closed {
		return
	}
	w.mu.Unlock()
	s, err := openStream(func() (int, error) { return unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0) }, unix.POLLPRI)
	var mounts map[mountinfo.Mount]bool
	if path == ownMounts {
		mounts = readMounts()
	}
	w.mu.Lock()
	switch {
	case err != nil:
		w.warnOnce("cannot watch "+path+", so its changes wait for the poll", err)
		return
	case w.signalled[path] != nil || w.closed:
		s.closeDescriptors()
		return
	}
	w.signalled[path] = s
	go s.run(func() {
		var changed []string
		if path == ownMounts {
			before := mounts
			mounts = readMounts()
			changed = append(onlyIn(before, mounts), onlyIn(mounts, before)...)
		}
		w.onSignal(path, changed)
	})
}

func (w *Watcher) onSignal(path string, mountPoints []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	trigger := "mount"
	if !strings.HasSuffix(path, "/mountinfo") {
		trigger = filepath.Base(path)
	}
	concerns := func(ws *watches) bool {
		return ws != nil && (ws.signalled[path] || slices.ContainsFunc(mountPoints, func(point string) bool {
			return ws.passed[point] || ws.passed[filepath.Dir(point)+anyName]
		}))
	}
	w.refreshWatches(trigger, func(t *target) bool { return concerns(t.watched) || concerns(t.walking) })
}

func readMounts() map[mountinfo.Mount]bool {
	table, _ := os.ReadFile(ownMounts)
	mounts := map[mountinfo.Mount]bool{}
	for _, mount := range mountinfo.Parse(string(table)) {
		mounts[mount] = true
	}
	return mounts
}

func onlyIn(these, others map[mountinfo.Mount]bool) (mountPoints []string) {
	for mount := range these {
		if !others[mount] {
			mountPoints = append(mountPoints, mount.Point)
		}
	}
	return mountPoints
}
