package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/setting"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

const maxSlots = 1024

func (l *loader) decodeFleet(block hclfile.Value) {
	l.fleetAt = block
	f := &l.config.Fleet
	block.Decode(hclfile.Fields{
		"endpoints":      setting.Separated(&f.Endpoints, ",", endpoint),
		"prefix":         hclfile.Parsed(&f.Prefix, fleetPrefix),
		"tls_ca_file":    setting.Path(&f.TLSCAFile),
		"tls_cert_file":  setting.Path(&f.TLSCertFile),
		"tls_key_file":   setting.Path(&f.TLSKeyFile),
		"username":       setting.Identifier(&f.Username),
		"password_file":  setting.Path(&f.PasswordFile),
		"lease_ttl":      hclfile.PositiveDuration(&f.LeaseTTL),
		"reboot_command": setting.Command(&f.RebootCommand),
		"allow_rollouts": hclfile.Bool(&f.AllowRollouts),
	})
}

func endpoint(text string) (string, error) { return setting.ParseAddress(text, "http", "https") }

func fleetPrefix(text string) (string, error) {
	if !strings.HasPrefix(text, "/") || strings.Trim(text, "/") == "" {
		return "", fmt.Errorf(`cannot be %q; write a path such as "/whorl"`, text)
	}
	return strings.TrimRight(text, "/"), nil
}

func (l *loader) checkFleet() {
	f := l.config.Fleet
	secure := func(endpoint string) bool { return strings.HasPrefix(endpoint, "https:") }
	if slices.ContainsFunc(f.Endpoints, func(e string) bool { return secure(e) != secure(f.Endpoints[0]) }) {
		l.fleetAt.Errorf("fleet mixes http and https endpoints; use one kind")
	} else if f.TLSCAFile+f.TLSCertFile != "" && len(f.Endpoints) > 0 && !secure(f.Endpoints[0]) {
		l.fleetAt.Errorf("fleet has TLS files but http endpoints; write https://")
	}
	if (f.TLSCertFile == "") != (f.TLSKeyFile == "") {
		l.fleetAt.Errorf("fleet has only one of tls_cert_file and tls_key_file; set both or neither")
	}
	if (f.Username == "") != (f.PasswordFile == "") {
		l.fleetAt.Errorf("fleet has only one of username and password_file; set both or neither")
	}
	if f.LeaseTTL < 2*time.Second {
		l.fleetAt.Errorf(`lease_ttl is under etcd's least lease; write "2s" or more`)
	}
}

func (l *loader) decodeIMEX(block hclfile.Value) {
	l.imexAt = block
	if l.config.IMEX == nil {
		l.config.IMEX = &setting.IMEX{Domain: "default", Mode: "dns", Slots: 18, NodesFile: "/etc/nvidia-imex/nodes_config.cfg"}
	}
	x := l.config.IMEX
	block.Decode(hclfile.Fields{
		"daemon":     hclfile.String(&x.Daemon),
		"domain":     setting.Identifier(&x.Domain),
		"mode":       hclfile.OneOf(&x.Mode, "dns", "ip"),
		"slots":      hclfile.Int(&x.Slots),
		"nodes_file": setting.Path(&x.NodesFile),
		"hosts_file": setting.Path(&x.HostsFile),
		"address":    hclfile.Parsed(&x.Address, ipAddress),
		"clique":     setting.Identifier(&x.Clique),
		"peers": func(v hclfile.Value) {
			hclfile.List(&x.Peers, ipAddress)(v)
			x.Peers = append([]string{}, x.Peers...)
		},
	})
}

func ipAddress(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return "", fmt.Errorf(`cannot hold %q; write an IP address, such as "192.0.2.11"`, text)
	}
	return address.String(), nil
}

func (l *loader) checkIMEX() {
	x, at := l.config.IMEX, l.imexAt
	if x == nil {
		return
	}
	if x.HostsFile == "" {
		x.HostsFile = "/etc/hosts"
	}
	if l.daemons[x.Daemon] == nil {
		at.Errorf(`imex needs daemon = "NAME", where daemon "NAME" { ... } is a block of this config`)
	}
	if x.Domain == "" || x.NodesFile == "" {
		at.Errorf("imex has an empty domain or nodes_file; fill it in, or remove it for the default")
	}
	switch {
	case x.Slots < 1 || x.Slots > maxSlots:
		at.Errorf("imex has %d slots; set 1 to %d", x.Slots, maxSlots)
	case len(x.Peers) > x.Slots:
		at.Errorf("imex has %d peers but %d slots; raise slots on every node", len(x.Peers), x.Slots)
	default:
		for i, peer := range x.Peers {
			if peer != "" && slices.Index(x.Peers, peer) < i {
				at.Errorf(`imex lists the peer %s twice; replace one with "" to keep the others' slots`, peer)
			}
		}
	}
}
