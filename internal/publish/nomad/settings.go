// Package nomad publishes facts as the dynamic metadata of the local Nomad client.
package nomad

import (
	"encoding/json"
	"net/url"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Kind declares publish "nomad".
func Kind() publish.Kind {
	return publish.Kind{Name: "nomad", New: func() publish.Block { return &block{} }}
}

type block struct {
	// An empty one falls back on its NOMAD_* variable, and then on Agent.
	Address       string `json:"address,omitzero"`
	TokenFile     string `json:"token_file,omitzero"`
	TLSCAFile     string `json:"tls_ca_file,omitzero"`
	TLSCertFile   string `json:"tls_cert_file,omitzero"`
	TLSKeyFile    string `json:"tls_key_file,omitzero"`
	TLSServerName string `json:"tls_server_name,omitzero"`

	Agent setting.Nomad `json:"agent,omitzero"`
}

func (b *block) Fields() hclfile.Fields {
	return hclfile.Fields{
		"address":         setting.Address(&b.Address, "http", "https", "unix"),
		"token_file":      setting.Path(&b.TokenFile),
		"tls_ca_file":     setting.Path(&b.TLSCAFile),
		"tls_cert_file":   setting.Path(&b.TLSCertFile),
		"tls_key_file":    setting.Path(&b.TLSKeyFile),
		"tls_server_name": setting.Identifier(&b.TLSServerName),
	}
}

func (b *block) Finish(_ hclfile.Value, all *setting.All) { b.Agent = all.Nomad }

func (b *block) Destination() (node, path string) { return "", "" }

func (b *block) Target() publish.Target { return newNomad(*b) }

// MarshalJSON leaves out a password in the address.
func (b *block) MarshalJSON() ([]byte, error) {
	type plain block
	saved := plain(*b)
	if address, err := url.Parse(b.Address); err == nil && address.User != nil {
		address.User = nil
		saved.Address = address.String()
	}
	return json.Marshal(saved)
}
