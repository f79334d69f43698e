package cni

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
)

// oldestVersion is what a config without a cniVersion means.
const oldestVersion = "0.1.0"

// network is one loaded file.
type network struct {
	*libcni.NetworkConfigList
	file      string
	version   string   // the one that a runtime will speak
	offered   []string // cniVersions, as written
	chain     []need   // each plugin, followed by its IPAM plugin
	delegates []need   // what Multus calls in turn
}

// need is a binary that a network calls, and the CNI version it is called with.
type need struct {
	name    string
	role    role
	version string
}

type role string

const (
	rolePlugin   role = "plugin"
	roleIPAM     role = "IPAM plugin"
	roleDelegate role = "delegate plugin"
)

func newNetwork(file string, list *libcni.NetworkConfigList) network {
	n := network{NetworkConfigList: list, file: file, version: cmp.Or(list.CNIVersion, oldestVersion)}
	for _, plugin := range list.Plugins {
		n.chain = appendNeeds(n.chain, plugin.Network, rolePlugin, n.version)
		if plugin.Network.Type == "multus" {
			n.delegates = append(n.delegates, multusDelegates(plugin.Bytes, n.version)...)
		}
	}
	// libcni keeps only its choice. Few files have the key, so look before parsing again.
	if bytes.Contains(list.Bytes, []byte(`"cniVersions"`)) {
		var conf struct{ CNIVersions []string }
		if json.Unmarshal(list.Bytes, &conf) == nil {
			n.offered = conf.CNIVersions
		}
	}
	return n
}

// multusDelegates reads the networks written inside a Multus config. Each is one
// plugin or a list. A shape that does not fit is left for Multus to check.
func multusDelegates(data []byte, version string) []need {
	var conf struct {
		Delegates []struct {
			types.PluginConf
			Plugins []types.PluginConf
		}
	}
	if json.Unmarshal(data, &conf) != nil {
		return nil
	}
	var needs []need
	for _, delegate := range conf.Delegates {
		for _, plugin := range append(delegate.Plugins, delegate.PluginConf) {
			if plugin.Type != "" {
				needs = appendNeeds(needs, &plugin, roleDelegate, cmp.Or(delegate.CNIVersion, version))
			}
		}
	}
	return needs
}

func appendNeeds(needs []need, plugin *types.PluginConf, as role, version string) []need {
	needs = append(needs, need{plugin.Type, as, version})
	if plugin.IPAM.Type != "" {
		needs = append(needs, need{plugin.IPAM.Type, roleIPAM, version})
	}
	return needs
}

func (n network) needs() []need {
	return append(n.chain[:len(n.chain):len(n.chain)], n.delegates...)
}

func names(needs []need) []string {
	list := make([]string, len(needs))
	for i, need := range needs {
		list[i] = need.name
	}
	return list
}
