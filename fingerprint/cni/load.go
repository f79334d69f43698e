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
	"github.com/containernetworking/cni/pkg/utils"

	"github.com/whorl-agent/whorl/internal/files"
)

// maxTotalSize bounds what a run holds, since a directory may have thousands of files of the largest size.
const maxTotalSize = 32 << 20

var errUnlisted = errors.New("it cannot be listed for now")

// configFile is what one config file gave: a network, or why it gave none.
type configFile struct {
	network
	err  error
	rank int // of its directory in cni_config_dir
}

// loaded is what the config directories hold.
type loaded struct {
	files    map[string]configFile // by path
	networks []network
	invalid  int
	size     int // of the networks read so far
	warnings []string
}

// readDirs reads the files in dirs, which are those of all that exist.
func readDirs(dirs, all []string) (*loaded, error) {
	l := &loaded{files: map[string]configFile{}}
	for _, dir := range dirs {
		entries, err := files.ReadDir(dir)
		if isTransient(err) {
			return nil, err
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.warnf("%v", err)
		}
		for _, entry := range entries {
			if err := l.add(dir, slices.Index(all, dir), entry); err != nil {
				return nil, err
			}
		}
	}
	return l, nil
}

// chooseNetworks takes the directories in order, and each one's files in byte order.
func (l *loaded) chooseNetworks() {
	fileOf := map[string]string{}
	for _, path := range slices.SortedFunc(maps.Keys(l.files), func(a, b string) int {
		return cmp.Or(l.files[a].rank-l.files[b].rank, strings.Compare(a, b))
	}) {
		switch r := l.files[path]; {
		case r.err != nil:
			l.invalid++
			l.warnf("%v", r.err)
		case fileOf[r.Name] != "":
			l.warnf("%s: is ignored, because %s already defines network %q; remove one, or change its \"name\"",
				path, fileOf[r.Name], r.Name)
		default:
			fileOf[r.Name] = path
			l.networks = append(l.networks, r.network)
		}
	}
}

func (l *loaded) add(dir string, rank int, entry fs.DirEntry) error {
	// ConfigMap volumes keep their data under "..", and Emacs locks a file
	// with a dangling link named ".#file".
	if strings.HasPrefix(entry.Name(), "..") || strings.HasPrefix(entry.Name(), ".#") {
		return nil
	}
	path := filepath.Join(dir, entry.Name())
	if ext := filepath.Ext(path); ext != ".conflist" && ext != ".conf" && ext != ".json" {
		if meant := meantExtension(ext); meant != "" && !entry.IsDir() && entry.Name()[0] != '.' {
			l.warnf("%s: is ignored, because runtimes do not read %q files; rename it to end in %s", path, ext, meant)
		}
		return nil
	}

	list, err := loadFile(path)
	switch {
	case files.Exhausted(err), errors.Is(err, errUnlisted):
		return err
	case errors.Is(err, fs.ErrNotExist): // removed since the listing
	case err != nil:
		l.files[path] = configFile{err: err, rank: rank}
	default:
		if l.size += sizeOf(list); l.size > maxTotalSize {
			return fmt.Errorf("%s: the CNI configs together pass the limit of %d MiB; move some away", dir, maxTotalSize>>20)
		}
		l.files[path] = configFile{network: newNetwork(path, list), rank: rank}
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

// loadFile does what libcni's file loaders do, but hands libcni only bytes:
// they would block on a FIFO, and join an unchecked name into a path. Errors
// read "path: cause".
func loadFile(path string) (*libcni.NetworkConfigList, error) {
	data, err := files.Read(path)
	if err != nil {
		return nil, err
	}
	parse := parseSingle
	if filepath.Ext(path) == ".conflist" {
		parse = parseList
	}
	list, err := parse(path, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

func parseSingle(path string, data []byte) (*libcni.NetworkConfigList, error) {
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		if hasKey(data, "plugins") && !hasKey(data, "type") {
			return nil, fmt.Errorf("holds a list of plugins, but a %s file is read as one plugin; rename it to %s",
				filepath.Ext(path), withExtension(path, ".conflist"))
		}
		return nil, explain(data, err)
	}
	return &libcni.NetworkConfigList{
		Name:       plugin.Network.Name,
		CNIVersion: plugin.Network.CNIVersion,
		Plugins:    []*libcni.PluginConfig{plugin},
	}, checkName(plugin.Network.Name)
}

func parseList(path string, data []byte) (*libcni.NetworkConfigList, error) {
	list, err := libcni.NetworkConfFromBytes(data)
	if err != nil {
		return nil, explain(data, err)
	}
	if err := checkName(list.Name); err != nil {
		return nil, err
	}
	if !list.LoadOnlyInlinedPlugins {
		more, err := loadSubdir(filepath.Join(filepath.Dir(path), list.Name))
		if err != nil {
			return nil, fmt.Errorf("cannot load its plugin directory: %w", err)
		}
		list.Plugins = append(list.Plugins, more...)
	}
	switch {
	case len(list.Plugins) > 0:
		return list, nil
	case hasKey(data, "type"):
		return nil, fmt.Errorf("holds one plugin, but a .conflist file is read as a list; rename it to %s", withExtension(path, ".conf"))
	default:
		return nil, fmt.Errorf("has no plugins; add a \"plugins\" list, or .conf files in the directory %s beside it", list.Name)
	}
}

func loadSubdir(dir string) ([]*libcni.PluginConfig, error) {
	entries, err := files.ReadDir(dir)
	if isTransient(err) {
		return nil, fmt.Errorf("%w: %w", errUnlisted, err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, files.ErrDanglingLink) {
		return nil, err
	}
	var plugins []*libcni.PluginConfig
	size := 0
	for _, entry := range entries {
		if entry.IsDir() || filepath.Ext(entry.Name()) != ".conf" || strings.HasPrefix(entry.Name(), ".#") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		data, err := files.Read(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if size += len(data); size > files.MaxSize {
			return nil, fmt.Errorf("%s: its files together pass the limit of %d MiB; move some away", dir, files.MaxSize>>20)
		}
		plugin, err := libcni.NetworkPluginConfFromBytes(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, explain(data, err))
		}
		plugins = append(plugins, plugin)
	}
	return plugins, nil
}

// checkName applies the rule that libcni leaves until a container starts.
func checkName(name string) error {
	const maxName = 255 // runtimes make a file of that name
	switch {
	case name == "":
		return errors.New(noName)
	case len(name) > maxName:
		return fmt.Errorf("network name %.40q... is longer than %d characters; shorten it", name, maxName)
	case utils.ValidateNetworkName(name) != nil:
		return fmt.Errorf("network name %q is invalid; start with a letter or digit, and use only those, \"_\", \".\" and \"-\"", name)
	}
	return nil
}

func withExtension(path, ext string) string {
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) + ext
}
