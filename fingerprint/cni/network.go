package cni

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
)

// oldestVersion is what a config without a cniVersion means.
const oldestVersion = "0.1.0"

// network is one loaded file.
type network struct {
	*libcni.NetworkConfigList
	file    string
	inlined int      // how many of its plugins are in the file itself
	version string   // the one that a runtime will speak
	offered []string // cniVersions, as written
}

func newNetwork(file string, list *libcni.NetworkConfigList, inlined int) network {
	n := network{NetworkConfigList: list, file: file, inlined: inlined, version: cmp.Or(list.CNIVersion, oldestVersion)}
	// libcni keeps only its choice. Few files have the key, so look before parsing again.
	if isList(file) && bytes.Contains(list.Bytes, []byte(`"cniVersions"`)) {
		var conf struct{ CNIVersions []string }
		if json.Unmarshal(list.Bytes, &conf) == nil {
			n.offered = conf.CNIVersions
		}
	}
	return n
}

// chain names each plugin, followed by its IPAM plugin.
func (n network) chain() []string {
	var names []string
	for _, plugin := range n.Plugins {
		names = appendNames(names, plugin.Network)
	}
	return names
}

func appendNames(names []string, plugin *types.PluginConf) []string {
	if names = append(names, plugin.Type); plugin.IPAM.Type != "" {
		names = append(names, plugin.IPAM.Type)
	}
	return names
}

// digest covers what a runtime takes from the config, and not its layout or its file's name.
func (n network) digest() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q %t %t", n.Name, n.version, n.offered, n.DisableCheck, n.DisableGC)
	for _, plugin := range n.Plugins {
		hash.Write(plugin.Bytes)
	}
	return hex.EncodeToString(hash.Sum(nil)[:6])
}
