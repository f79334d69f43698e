// Package file publishes facts as a JSON or env file.
package file

import (
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Kind declares publish "file".
func Kind() publish.Kind {
	return publish.Kind{Name: "file", Include: []string{"*"}, New: func() publish.Block { return &block{Format: "json"} }}
}

type block struct {
	Path   string `json:"path,omitzero"`
	Format string `json:"format,omitzero"`
}

func (b *block) Fields() hclfile.Fields {
	return hclfile.Fields{
		"path":   setting.Path(&b.Path),
		"format": hclfile.OneOf(&b.Format, "json", "env"),
	}
}

func (b *block) Finish(at hclfile.Value, _ *setting.All) {
	if b.Path == "" {
		at.Errorf(`publish "file" has no path; add path = "/path/to/facts.json"`)
	}
}

func (b *block) Destination() (node, path string) { return "", b.Path }

func (b *block) Target() publish.Target { return file{b.Path, b.Format == "env"} }
