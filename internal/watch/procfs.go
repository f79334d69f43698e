package watch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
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
	var mounts map[string]string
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
		return ws != nil && (ws.signalled[path] || slices.ContainsFunc(mountPoints, func(point string) bool { return ws.passed[point] }))
	}
	w.refreshWatches(trigger, func(t *target) bool { return concerns(t.watched) || concerns(t.walking) })
}

// readMounts returns the mount point of each line of the mount table.
func readMounts() map[string]string {
	table, _ := os.ReadFile(ownMounts)
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	mounts := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			mounts[line] = unescape.Replace(fields[4])
		}
	}
	return mounts
}

func onlyIn(these, others map[string]string) (mountPoints []string) {
	for line, point := range these {
		if _, both := others[line]; !both {
			mountPoints = append(mountPoints, point)
		}
	}
	return mountPoints
}
