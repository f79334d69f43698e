// Package nomad publishes facts as the dynamic metadata of the local Nomad client, closes
// and drains its node for package cordon, and reports what Nomad has of the node.
package nomad

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Name is that of the publisher, and of the source of the facts about Nomad.
const Name = "nomad"

// Kind declares publish "nomad".
func Kind() publish.Kind {
	return publish.Kind{
		Name: Name, Always: []string{"condition.*", "conditions.failing"},
		New: func() publish.Block { return &block{DrainDeadline: time.Hour} },
	}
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

	cordon.Settings
	DrainDeadline time.Duration `json:"-"`
	Daemon        string        `json:"-"` // names a daemon block
}

func (b *block) Fields() hclfile.Fields {
	fields := hclfile.Fields{
		"address":         setting.Address(&b.Address, "http", "https", "unix"),
		"token_file":      setting.Path(&b.TokenFile),
		"tls_ca_file":     setting.Path(&b.TLSCAFile),
		"tls_cert_file":   setting.Path(&b.TLSCertFile),
		"tls_key_file":    setting.Path(&b.TLSKeyFile),
		"tls_server_name": setting.Identifier(&b.TLSServerName),
		"drain_deadline":  hclfile.PositiveDuration(&b.DrainDeadline),
		"daemon":          hclfile.String(&b.Daemon),
	}
	maps.Copy(fields, b.Settings.Fields())
	return fields
}

func (b *block) Finish(at hclfile.Value, all *setting.All) {
	b.Agent = all.Nomad
	if b.Daemon != "" && !slices.ContainsFunc(all.Daemons, func(d setting.Daemon) bool { return d.Name == b.Daemon }) {
		at.Errorf(`publish "nomad" names the daemon %q, which has no block; add daemon %[1]q { unit = "nomad.service" }`, b.Daemon)
	}
}

func (b *block) Destination() (node, path string) { return "", "" }

func (b *block) Target() publish.Target { return newNomad(*b) }

func (b *block) Scheduler() (cordon.Scheduler, cordon.Settings) {
	return &scheduler{nomad: nomad{settings: *b}}, b.Settings
}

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
