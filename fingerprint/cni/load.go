package cni

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/containernetworking/cni/libcni"

	"github.com/whorl-agent/whorl/internal/files"
)

// maxTotalSize bounds what a run holds, since a directory may have thousands of files of the largest size.
const maxTotalSize = 32 << 20

// configFile is what one config file gave: a network, or why libcni would not load it.
type configFile struct {
	network
	err  error
	rank int // of its directory in cni_config_dir
}

// loaded is what the config directories hold.
type loaded struct {
	files      map[string]configFile // by path
	unreadable bool                  // a directory could not be listed
	size       int                   // of the networks read so far
	warnings   []string
}

// readDirs reads the files in dirs, which are those of all that exist.
func readDirs(h host, dirs, all []string) (*loaded, error) {
	l := &loaded{files: map[string]configFile{}}
	for _, dir := range dirs {
		entries, err := h.readDir(dir)
		if isTransient(err) {
			return nil, err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.unreadable = true
			l.warnf("%v", err)
		}
		for _, entry := range entries {
			if err := l.add(h, dir, slices.Index(all, dir), entry); err != nil {
				return nil, err
			}
		}
	}
	return l, nil
}

// inOrder takes the directories in order, and each one's files in byte order.
func (l *loaded) inOrder() []configFile {
	return slices.SortedFunc(maps.Values(l.files), func(a, b configFile) int {
		return cmp.Or(a.rank-b.rank, strings.Compare(a.file, b.file))
	})
}

// add skips what libcni skips. So it reads dot-files, an editor's lock included.
func (l *loaded) add(h host, dir string, rank int, entry fs.DirEntry) error {
	if entry.IsDir() {
		return nil
	}
	path := filepath.Join(dir, entry.Name())
	if ext := filepath.Ext(path); ext != ".conflist" && ext != ".conf" && ext != ".json" {
		if meant := meantExtension(ext); meant != "" && entry.Name()[0] != '.' {
			l.warnf("%s: is ignored, because runtimes do not read %q files; rename it to end in %s", path, ext, meant)
		}
		return nil
	}

	n, err := loadFile(h, path)
	switch {
	case files.Exhausted(err), errors.Is(err, errUnlisted):
		return err
	case errors.Is(err, fs.ErrNotExist): // removed since the listing
	case err != nil:
		l.files[path] = configFile{network: network{file: path}, err: err, rank: rank}
	default:
		if l.size += sizeOf(n.NetworkConfigList); l.size > maxTotalSize {
			return fmt.Errorf("%s: the CNI configs together pass the limit of %d MiB; move some away", dir, maxTotalSize>>20)
		}
		l.files[path] = configFile{network: n, rank: rank}
	}
	return nil
}

// sizeOf does not count an inlined plugin twice.
func sizeOf(list *libcni.NetworkConfigList) int {
	plugins := 0
	for _, plugin := range list.Plugins {
		plugins += len(plugin.Bytes)
	}
	return max(len(list.Bytes), plugins)
}

func (l *loaded) warnf(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

// meantExtension returns the extension that ext is probably a misspelling of, or "".
func meantExtension(ext string) string {
	ext = strings.ToLower(strings.TrimSpace(ext))
	switch ext {
	case ".config", ".cfg", ".cnof":
		return ".conf"
	case ".jsno", ".josn":
		return ".json"
	}
	switch {
	case strings.TrimRight(ext, "~#_-0123456789") != ext: // a backup, or set aside on purpose
		return ""
	case levenshtein.Distance(ext, ".conflist", nil) <= 2:
		return ".conflist"
	case levenshtein.Distance(ext, ".conf", nil) <= 1:
		return ".conf"
	case levenshtein.Distance(ext, ".json", nil) <= 1:
		return ".json"
	}
	return ""
}
