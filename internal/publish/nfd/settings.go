// Package nfd publishes facts as a feature file of Node Feature Discovery.
package nfd

import (
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Kind declares publish "nfd".
func Kind() publish.Kind {
	return publish.Kind{Name: "nfd", Labels: true, New: func() publish.Block { return &block{LabelDomain: label.DefaultDomain, Path: defaultPath} }}
}

type block struct {
	LabelDomain string `json:"label_domain,omitzero"`
	Path        string `json:"path,omitzero"`
	ExpireAfter expiry `json:"expire_after,omitzero"`
}

func (b *block) Fields() hclfile.Fields {
	return hclfile.Fields{
		"path":         setting.UnlessZero(&b.Path, setting.Path),
		"label_domain": hclfile.Parsed(&b.LabelDomain, label.ParseDomain),
		"expire_after": hclfile.Parsed(&b.ExpireAfter, parseExpiry),
	}
}

func (*block) Finish(hclfile.Value, *setting.All) {}

func (b *block) Destination() (node, path string) { return "", b.Path }

func (b *block) Target() publish.Target { return newNFD(*b) }

const defaultPath = "/etc/kubernetes/node-feature-discovery/features.d/whorl"
