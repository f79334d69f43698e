package config

import (
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

func (l *loader) decodeCNINetwork(block hclfile.Value) {
	if name := block.Key; !madeOf(name, alphanumerics+"_.-") || !madeOf(name[:1], alphanumerics) {
		block.Errorf(`cni_network %q is not a CNI network's name; use the "name" in the network's file`, name)
	}
	block.Decode(hclfile.Fields{"ready": probe(l.cniNetworks.open(block, nil))})
}

func (l *loader) finishCNINetworks() {
	l.config.CNINetworks = map[string]Probe{}
	for _, name := range l.cniNetworks.labels() {
		if network := l.cniNetworks[name]; network.value == nil {
			network.at.Errorf(`cni_network %q has no probe; add ready { socket = "..." }, or command, tcp or http`, name)
		} else {
			l.config.CNINetworks[name] = *network.value
		}
	}
}

// probe decodes a ready block. It replaces an earlier one, since a probe is of
// one kind.
func probe(into **Probe) hclfile.Decoder {
	return func(block hclfile.Value) {
		p := &Probe{}
		*into = p
		fields := hclfile.Fields{
			"command": command(&p.Command),
			"socket":  path(&p.Socket),
			"tcp":     hostPort(&p.TCP),
			"http":    address(&p.HTTP, "http", "https"),
		}
		if !block.Decode(fields) {
			return
		}
		kinds := 0
		for _, set := range []bool{p.Command != nil, p.Socket != "", p.TCP != "", p.HTTP != ""} {
			if set {
				kinds++
			}
		}
		if kinds != 1 {
			block.Errorf("%s has %d probes; set exactly one of: %s", block.Key, kinds, strings.Join(fields.Names(), ", "))
		}
	}
}
