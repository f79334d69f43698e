package cni

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/containernetworking/cni/libcni"

	"github.com/whorl-agent/whorl/internal/changed"
	"github.com/whorl-agent/whorl/internal/files"
)

// maxTotalSize bounds what a run holds, since a directory may have thousands of files of the largest size.
const maxTotalSize = 32 << 20

// configFile is what one config file gave: a network, or why libcni would not load it. A file
// that no event has named keeps its configFile from run to run.
type configFile struct {
	network
	err     error
	nameErr error
	dir     string
	rank    int    // of its directory in cni_config_dir
	target  string // where it leads, if under -root the kernel would not go there
	size    int

	inspected *candidate // by the last run, if that holds for as long as the file and the links stay
}

// compareFiles takes the directories in order, and each one's files in byte order.
func compareFiles(a, b *configFile) int {
	return cmp.Or(a.rank-b.rank, strings.Compare(a.file, b.file))
}

// loaded is what the config directories hold.
type loaded struct {
	dirs       []string
	files      []*configFile // in order
	unreadable bool          // a directory could not be listed
	entries    int           // of the directories, or more
	size       int           // of the networks
	warnings   []string
}

// readDirs reads the files in dirs, which are those of all that exist. It parses only those whose
// bytes are not as in the earlier files.
func readDirs(h host, dirs, all []string, earlier []*configFile) (*loaded, error) {
	l := &loaded{dirs: dirs}
	for _, dir := range dirs {
		entries, err := h.readDir(dir)
		if isTransient(err) {
			return nil, err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.unreadable = true
			l.warnf("%v", err)
		}
		l.entries += len(entries)
		for _, entry := range entries {
			if entry.IsDir() {
				continue
			}
			if err := l.read(h, dir, slices.Index(all, dir), entry.Name(), earlier); err != nil {
				return nil, err
			}
		}
	}
	return l, nil
}

// canUpdate reports whether reading only the changed files gives what reading all would.
func (l *loaded) canUpdate(dirs []string, changes *changed.Set) bool {
	if l == nil || changes == nil || l.unreadable || !slices.Equal(l.dirs, dirs) {
		return false
	}
	for dir, names := range changes.Files {
		if !slices.Contains(dirs, dir) || l.entries+len(names) > files.MaxEntries {
			return false
		}
		for name := range names {
			if meantExtension(filepath.Ext(name)) != "" && !isConfig(name) {
				return false
			}
		}
		// A file may be in the place of a list's plugin directory.
		if slices.ContainsFunc(l.files, func(f *configFile) bool { return f.err == nil && names[f.Name] }) {
			return false
		}
	}
	return true
}

// update reads the changed files again, and the broken ones, since not every cause gives an event.
func (l *loaded) update(h host, all []string, changes *changed.Set) error {
	earlier := l.files
	l.files = slices.Clone(earlier)
	for _, f := range earlier {
		if f.err != nil || f.nameErr != nil {
			if err := l.read(h, f.dir, f.rank, filepath.Base(f.file), earlier); err != nil {
				return err
			}
		}
	}
	for dir, names := range changes.Files {
		l.entries += len(names)
		for name := range names {
			if err := l.read(h, dir, slices.Index(all, dir), name, earlier); err != nil {
				return err
			}
		}
	}
	return nil
}

func isConfig(name string) bool {
	ext := filepath.Ext(name)
	return ext == ".conflist" || ext == ".conf" || ext == ".json"
}

// read adds, replaces or removes one file. It skips what libcni skips, so it reads dot-files, an
// editor's lock included.
func (l *loaded) read(h host, dir string, rank int, name string, earlier []*configFile) error {
	path := filepath.Join(dir, name)
	if !isConfig(name) {
		if meant := meantExtension(filepath.Ext(name)); meant != "" && name[0] != '.' {
			l.warnf("%s: is ignored, because runtimes do not read %q files; rename it to end in %s", path, filepath.Ext(name), meant)
		}
		return nil
	}

	f := &configFile{network: network{file: path}, dir: dir, rank: rank}
	var last network
	if at, found := slices.BinarySearchFunc(earlier, f, compareFiles); found {
		last = earlier[at].network
	}
	at, found := slices.BinarySearchFunc(l.files, f, compareFiles)
	if found {
		l.size -= l.files[at].size
		l.files = slices.Delete(l.files, at, at+1)
	}
	n, err := loadFile(h, path, last)
	switch {
	case files.Exhausted(err), errors.Is(err, errUnlisted):
		return err
	case errors.Is(err, fs.ErrNotExist): // removed since the listing
		return nil
	case err != nil:
		f.err = err
	default:
		f.network, f.nameErr, f.size = n, checkName(n.Name), sizeOf(n.NetworkConfigList)
	}
	if l.size += f.size; l.size > maxTotalSize {
		return fmt.Errorf("%s: the CNI configs together pass the limit of %d MiB; move some away", dir, maxTotalSize>>20)
	}
	if resolved, _ := h.resolve(path); resolved != path {
		f.target = resolved
	}
	l.files = slices.Insert(l.files, at, f)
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
