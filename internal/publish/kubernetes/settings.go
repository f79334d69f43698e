// Package kubernetes publishes facts as the labels of a Node.
package kubernetes

import (
	"cmp"
	"os"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Kind declares publish "kubernetes".
func Kind() publish.Kind {
	return publish.Kind{Name: "kubernetes", New: func() publish.Block { return &block{LabelDomain: label.DefaultDomain} }}
}

type block struct {
	Kubeconfig  string `json:"kubeconfig,omitzero"`
	NodeName    string `json:"node_name,omitzero"`
	LabelDomain string `json:"label_domain,omitzero"`
}

func (b *block) Fields() hclfile.Fields {
	return hclfile.Fields{
		"kubeconfig":   setting.Path(&b.Kubeconfig),
		"node_name":    setting.Identifier(&b.NodeName),
		"label_domain": hclfile.Parsed(&b.LabelDomain, label.ParseDomain),
	}
}

func (b *block) Finish(_ hclfile.Value, all *setting.All) {
	// The kubelet lowers the host name in the same way.
	b.NodeName = cmp.Or(b.NodeName, os.Getenv("NODE_NAME"), strings.ToLower(all.Name))
}

func (b *block) Destination() (node, path string) { return b.NodeName, "" }

func (b *block) Target() publish.Target { return newKubernetes(*b) }
