package cni

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
)

// directories are those of a setting that are there, each once however many links lead to it.
type directories struct {
	found      []string
	unreadable bool // whorl may not enter one of the rest
	warnings   []string
}

func findDirectories(h host, key string, dirs []string) (directories, error) {
	var d directories
	var seen []fs.FileInfo
	warnf := func(format string, args ...any) { d.warnings = append(d.warnings, fmt.Sprintf(format, args...)) }
	for _, dir := range dirs {
		// An absolute path is what keeps exec from searching PATH for "./name".
		dir, err := filepath.Abs(dir)
		if err != nil {
			return d, fmt.Errorf("%s: %w", key, err)
		}
		var info fs.FileInfo
		resolved, err := h.resolve(dir)
		if err == nil {
			info, err = os.Stat(resolved + "/.") // the dot proves that it is a directory and may be entered
		}
		switch {
		case err == nil:
			if !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
				seen, d.found = append(seen, info), append(d.found, dir)
			}
		case errors.Is(err, syscall.ENOTDIR):
			warnf("%s: is not a directory; correct %s", dir, key)
		case isTransient(err):
			return d, fmt.Errorf("%s: %w", dir, files.Cause(err))
		case !errors.Is(err, fs.ErrNotExist):
			d.unreadable = d.unreadable || isUnreadable(err)
			warnf("%s: %v; fix the directory or correct %s", dir, files.Cause(err), key)
		case h.isLink(dir):
			warnf("%s: %v", dir, files.ErrDanglingLink)
		case !isDefaultDir(h, dir):
			warnf("%s: does not exist; create it or correct %s", dir, key)
		}
	}
	return d, nil
}

// isDefaultDir reports whether dir is one of the places where CNI is looked for by
// default. Most machines lack most of them.
func isDefaultDir(h host, dir string) bool {
	configDirs, path := setting.DefaultCNIDirs(h.root, false)
	return slices.Contains(configDirs, dir) || slices.Contains(path, dir)
}
