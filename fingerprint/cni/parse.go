package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"

	"github.com/whorl-agent/whorl/internal/files"
)

var errUnlisted = errors.New("it cannot be listed for now")

// loadFile does what libcni's file loaders do, but hands libcni only bytes, since they
// would block on a FIFO. Like them, it does not check the name. Errors read "path: cause".
// last is what the path gave before, or zero. Only the same bytes prove a file unchanged.
func loadFile(h host, path string, last network) (network, error) {
	data, err := h.read(path)
	if err != nil {
		return network{}, err
	}
	n, same := last, last.NetworkConfigList != nil && bytes.Equal(last.Bytes, data)
	switch {
	case same && isList(path):
		list := *last.NetworkConfigList
		list.Plugins = slices.Clip(list.Plugins[:last.inlined])
		n, err = completeList(h, path, &list)
	case isList(path):
		n, err = parseList(h, path, data)
	case !same:
		n, err = parseSingle(path, data)
	}
	if err != nil {
		return network{}, fmt.Errorf("%s: %w", path, err)
	}
	return n, nil
}

func parseSingle(path string, data []byte) (network, error) {
	plugin, err := parsePlugin(data)
	if err != nil {
		if hasKey(data, "plugins") && !hasKey(data, "type") {
			err = fmt.Errorf("holds a list of plugins, but a %s file is read as one plugin; rename it to %s",
				filepath.Ext(path), withExtension(path, ".conflist"))
		}
		return network{}, err
	}
	return newNetwork(path, &libcni.NetworkConfigList{
		Name:       plugin.Network.Name,
		CNIVersion: plugin.Network.CNIVersion,
		Plugins:    []*libcni.PluginConfig{plugin},
		Bytes:      data,
	}, 1), nil
}

// parsePlugin gives a plugin's bytes the form that libcni gives those in a list: sorted
// keys and no white space.
func parsePlugin(data []byte) (*libcni.PluginConfig, error) {
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	var object map[string]any
	if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err != nil {
		return nil, explain(data, err)
	}
	plugin.Bytes, err = json.Marshal(object)
	return plugin, err
}

func parseList(h host, path string, data []byte) (network, error) {
	list, err := libcni.NetworkConfFromBytes(data)
	if err != nil {
		return network{}, explain(data, err)
	}
	return completeList(h, path, list)
}

// completeList adds the plugins in the directory that is named after a list.
func completeList(h host, path string, list *libcni.NetworkConfigList) (network, error) {
	inlined := len(list.Plugins)
	// libcni would also follow a name that leads out of the directory.
	if !list.LoadOnlyInlinedPlugins && filepath.IsLocal("./"+list.Name) {
		more, err := loadSubdir(h, filepath.Join(filepath.Dir(path), list.Name))
		if err != nil {
			if nameErr := checkName(list.Name); nameErr != nil && !isTransient(err) {
				return network{}, nameErr
			}
			return network{}, fmt.Errorf("cannot load its plugin directory: %w", err)
		}
		list.Plugins = append(list.Plugins, more...)
	}
	switch {
	case len(list.Plugins) > 0:
		return newNetwork(path, list, inlined), nil
	case hasKey(list.Bytes, "type"):
		return network{}, fmt.Errorf("holds one plugin, but a .conflist file is read as a list; rename it to %s", withExtension(path, ".conf"))
	default:
		return network{}, fmt.Errorf("has no plugins; add a \"plugins\" list, or .conf files in the directory %.255s beside it", list.Name)
	}
}

func loadSubdir(h host, dir string) ([]*libcni.PluginConfig, error) {
	entries, err := h.readDir(dir)
	if isTransient(err) {
		return nil, fmt.Errorf("%w: %w", errUnlisted, err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, files.ErrDanglingLink) {
		return nil, err
	}
	var plugins []*libcni.PluginConfig
	size := 0
	for _, entry := range entries {
		if entry.IsDir() || filepath.Ext(entry.Name()) != ".conf" {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		data, err := h.read(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if size += len(data); size > files.MaxSize {
			return nil, fmt.Errorf("%s: its files together pass the limit of %d MiB; move some away", dir, files.MaxSize>>20)
		}
		plugin, err := parsePlugin(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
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

func isList(path string) bool { return filepath.Ext(path) == ".conflist" }
