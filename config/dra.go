package config

import "github.com/whorl-agent/whorl/internal/hclfile"

const defaultKubeletDir = "/var/lib/kubelet"

func (l *loader) decodeDRA(block hclfile.Value) {
	block.Decode(hclfile.Fields{"kubelet_dir": path(&l.config.KubeletDir)})
}
