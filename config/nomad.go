package config

import (
	"math"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// The settings that only Nomad uses. Their values may be secrets, and are never
// decoded. Nomad's client.state_dir is its own, not whorl's.
const (
	nomadTopSettings = `acl advertise audit autopilot consul disable_anonymous_signature
		disable_update_check enable_debug enable_syslog eventlog http_api_response_headers keyring
		leave_on_interrupt leave_on_terminate license limits log_file log_include_location log_rotate_bytes
		log_rotate_duration log_rotate_max_files plugin plugin_dir region reporting rpc sentinel server
		syslog_facility telemetry ui vault`

	nomadClientSettings = `alloc_mounts_dir artifact bind_wildcard_default_host_network
		bridge_network_hairpin_mode bridge_network_name bridge_network_subnet bridge_network_subnet_ipv6
		cgroup_parent chroot_env client_max_port client_min_port common_plugin_dir
		default_ineligible disable_remote_exec disk_free_mb drain_on_shutdown fingerprint
		gc_disk_usage_threshold gc_inode_usage_threshold gc_interval gc_max_allocs gc_parallel_destroys
		gc_volumes_on_node_gc host_volume host_volume_plugin_dir host_volumes_dir log_file max_dynamic_port
		max_kill_timeout min_dynamic_port no_host_uuid node_max_allocs nomad_service_discovery server_join
		servers state_dir stats template users`

	nomadReservedSettings    = "disk iops memory reserved_ports"
	nomadHostNetworkSettings = "reserved_ports"
)

// nomadAPIFields decode where Nomad's HTTP API listens. These settings are Nomad's to
// refuse, so a bad one is only a warning, which leaves out its value.
func nomadAPIFields(n *setting.Nomad) hclfile.Fields {
	tolerant := func(decode hclfile.Decoder) hclfile.Decoder {
		return func(v hclfile.Value) {
			if !v.Try(decode) {
				v.Warnf(`Nomad's %s is not valid, and is skipped; check it with "nomad config validate"`, v.Key)
			}
		}
	}
	block := func(fields hclfile.Fields) hclfile.Decoder {
		return tolerant(func(v hclfile.Value) { v.DecodeOr(fields, func(hclfile.Value) {}) })
	}
	return hclfile.Fields{
		"bind_addr": tolerant(setting.UnlessZero(&n.BindAddr, hclfile.String)),
		"addresses": block(hclfile.Fields{"http": setting.UnlessZero(&n.HTTPAddresses, hclfile.String)}),
		"ports":     block(hclfile.Fields{"http": setting.UnlessZero(&n.HTTPPort, port)}),
		"tls": block(hclfile.Fields{
			"http":                setting.UnlessZero(&n.TLS, hclfile.Bool),
			"verify_https_client": setting.UnlessZero(&n.VerifyHTTPSClient, hclfile.Bool),
			"ca_file":             setting.UnlessZero(&n.CAFile, setting.Path),
			"cert_file":           setting.UnlessZero(&n.CertFile, setting.Path),
			"key_file":            setting.UnlessZero(&n.KeyFile, setting.Path),
		}),
	}
}

func port(into *int) hclfile.Decoder {
	return func(v hclfile.Value) {
		if hclfile.Int(into)(v); *into > math.MaxUint16 {
			*into = 0
			v.Errorf("%s is no port; write a number up to %d", v.Key, math.MaxUint16)
		}
	}
}

// decodeShared decodes a block that Nomad reads too. A newer Nomad may have more
// settings, so an unknown one is only a warning, unless it looks like a typo.
// If the setting belongs in the neighbouring block, the message says so.
func decodeShared(block hclfile.Value, fields hclfile.Fields, nomadOnly string, neighbour func() hclfile.Fields, there string) {
	skipped := strings.Fields(nomadOnly)
	block.DecodeOr(fields, func(v hclfile.Value) {
		key := strings.ToLower(v.Key)
		if slices.Contains(skipped, key) {
			return
		}
		if neighbour != nil && neighbour()[key] != nil {
			v.Warnf("%q has no effect here, and is skipped; move it %s", v.Key, there)
		} else if outer, inner, dotted := strings.Cut(key, "."); dotted && fields[outer] != nil {
			v.Errorf("unknown setting %q; write %s { %s = ... }", v.Key, outer, inner)
		} else if near, found := hclfile.NearMiss(key, append(fields.Names(), skipped...)); found {
			v.Errorf("unknown setting %q; did you mean %q?", v.Key, near)
		} else {
			v.Warnf("unknown setting %q is skipped; remove it, unless Nomad needs it", v.Key)
		}
	})
}

// unlessEmpty is [setting.UnlessZero] for a list.
func unlessEmpty[T any](into *[]T, decoder func(*[]T) hclfile.Decoder) hclfile.Decoder {
	return func(v hclfile.Value) {
		var values []T
		if decoder(&values)(v); len(values) > 0 {
			*into = values
		}
	}
}
