package cni

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

// maxParts bounds the networks that one Multus config leads to, directly or not.
const maxParts = 32

type multusConf struct {
	BinDir                 string            `json:"binDir"`
	ConfDir                string            `json:"confDir"`
	Kubeconfig             string            `json:"kubeconfig"`
	ClusterNetwork         string            `json:"clusterNetwork"`
	DefaultNetworks        []string          `json:"defaultNetworks"`
	Delegates              []json.RawMessage `json:"delegates"`
	ReadinessIndicatorFile string            `json:"readinessindicatorfile"`
	DaemonSocketDir        string            `json:"daemonSocketDir"`
}

// inspectMultus follows Multus to the networks that every pod gets from it.
func (c call) inspectMultus() {
	var conf multusConf
	if !c.decode(&conf) {
		return
	}
	binDir := c.host.join(cmp.Or(conf.BinDir, "/opt/cni/bin"))
	c.found.watch(c.host, binDir)
	for _, data := range conf.Delegates {
		c.inspectDelegate(data, binDir)
	}
	switch {
	case conf.ClusterNetwork != "":
		c.inspectPart("clusterNetwork", conf.ClusterNetwork, conf, binDir)
		for _, name := range conf.DefaultNetworks {
			c.inspectPart("defaultNetworks", name, conf, binDir)
		}
	case len(conf.Delegates) == 0 && c.name == "multus": // the shim's daemon has a config of its own
		c.faultf(`has neither "delegates" nor "clusterNetwork"`)
	}
	if conf.ReadinessIndicatorFile != "" {
		c.requireFile(c.outsideMultusPod(conf.ReadinessIndicatorFile))
	}
	if socket := filepath.Join(cmp.Or(conf.DaemonSocketDir, "/run/multus"), "multus.sock"); c.name == "multus-shim" && !c.isHidden(socket) {
		c.requireSocket(socket)
	}
}

// inspectDelegate takes a network written inside the config: one plugin, or a list.
func (c call) inspectDelegate(data []byte, binDir string) {
	var delegate struct {
		CNIVersion string
		Plugins    []json.RawMessage
	}
	if json.Unmarshal(data, &delegate) != nil || len(delegate.Plugins) == 0 {
		delegate.Plugins = []json.RawMessage{data}
	}
	var plugins []*libcni.PluginConfig
	for _, data := range delegate.Plugins {
		plugin, err := libcni.NetworkPluginConfFromBytes(data)
		if err != nil {
			c.faultf("has a delegate that %v", explain(data, err))
			return
		}
		plugins, c.candidate.delegates = append(plugins, plugin), appendNames(c.candidate.delegates, plugin.Network)
	}
	c.role, c.dir, c.version, c.depth = roleDelegate, binDir, cmp.Or(delegate.CNIVersion, c.version), c.depth+1
	c.inspectChain(plugins)
}

// inspectPart takes a network that the config refers to by its name, its file or its directory.
func (c call) inspectPart(key, reference string, conf multusConf, binDir string) {
	var part network
	var err error
	if strings.Contains(reference, "/") {
		part, err = c.networkAt(c.host.join(c.outsideMultusPod(reference)))
	} else {
		part, err = c.networkNamed(reference, c.host.join(c.outsideMultusPod(cmp.Or(conf.ConfDir, "/etc/cni/multus/net.d"))))
		if errors.Is(err, errNoSuchNetwork) && (conf.Kubeconfig != "" || c.name == "multus-shim") {
			c.doubtf("has %q %.80q, which is in no file, and may be defined in the cluster", key, reference)
			return
		}
	}
	top, circular := c.candidate, false
	for each := c.candidate; each != nil; each = each.parent {
		top, circular = each, circular || each.file == part.file
	}
	switch {
	case isUnreadable(err), errors.Is(err, fs.ErrNotExist) && c.isHidden(c.outsideMultusPod(reference)):
		c.doubtf("has %q %.200q, which cannot be read: %v", key, reference, err)
	case err != nil:
		c.faultf("has %q %.200q, which gives no network: %v", key, reference, err)
	case circular:
		c.faultf("has %q %.200q, which leads back to itself", key, reference)
	case len(c.candidates)-slices.Index(c.candidates, top) > maxParts:
		c.doubtf("leads to more than %d networks", maxParts)
	default:
		inspected := c.inspect(part, c.candidate, binDir)
		c.candidate.parts = append(c.candidate.parts, inspected)
		c.candidate.untestable = cmp.Or(c.candidate.untestable, inspected.untestable)
	}
}

// outsideMultusPod undoes the mounts of Multus's DaemonSet, whose daemon reads the paths.
func (c call) outsideMultusPod(path string) string {
	for _, mount := range []string{"/host/", "/hostroot/"} {
		if inside, ok := strings.CutPrefix(path, mount); ok {
			if _, err := c.host.stat(c.host.join(path)); err != nil {
				return "/" + inside
			}
		}
	}
	return path
}

var errNoSuchNetwork = errors.New("no file defines it")

// networkAt loads a file, or the first in a directory.
func (c call) networkAt(path string) (network, error) {
	// What this run has already read is kept whole while it is being saved.
	if i := slices.IndexFunc(c.files, func(f *configFile) bool { return f.file == path }); i >= 0 {
		return c.files[i].network, c.files[i].err
	}
	c.found.watch(c.host, path)
	if info, err := c.host.stat(path); err != nil || !info.IsDir() {
		return loadFile(c.host, path, network{})
	}
	l, err := readDirs(c.host, []string{path}, nil, nil)
	if err != nil {
		return network{}, err
	}
	if len(l.files) > 0 {
		return l.files[0].network, l.files[0].err
	}
	return network{}, errNoSuchNetwork
}

// networkNamed looks in Multus's own directory, and then in cni_config_dir.
func (c call) networkNamed(name, confDir string) (network, error) {
	c.found.watch(c.host, confDir)
	l, err := readDirs(c.host, []string{confDir}, nil, nil)
	if err != nil {
		return network{}, err
	}
	for _, f := range slices.Concat(l.files, c.files) {
		// Multus may be told to take the name of the network behind it.
		if f.err == nil && f.Name == name && f.file != c.candidate.file {
			return f.network, nil
		}
	}
	return network{}, errNoSuchNetwork
}
