package config

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestRealNomadConfigs(t *testing.T) {
	hostname, err := os.Hostname()
	testenv.Must(t, err)
	// The table leaves out defaults, and the CNI ones depend on client.enabled.
	notEnabled := map[string]bool{"grapl.hcl": true, "labelled-blocks.hcl": true, "typed-meta.json": true}

	for path, rows := range testenv.Expected(t, "nomad-config") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			c, err := Load(Options{Paths: []string{path}})
			testenv.Must(t, err)
			equal(t, c.Warnings, nil)

			defaults := map[string]string{
				"name": hostname, "datacenter": "dc1",
				"cni_path": "/opt/cni/bin:/usr/libexec/cni", "cni_config_dir": "/opt/cni/config",
			}
			if notEnabled[filepath.Base(path)] {
				defaults["cni_path"] += ":/usr/lib/cni"
				defaults["cni_config_dir"] += ":/etc/cni/net.d"
			}
			want := map[string]string{}
			for key, value := range rows {
				want[key] = cmp.Or(value, defaults[key])
			}

			var networks []string
			for _, network := range c.Client.HostNetworks {
				networks = append(networks, network.Name)
			}
			got := map[string]string{
				"name":              c.Name,
				"datacenter":        c.Datacenter,
				"cni_path":          strings.Join(c.Client.CNIPath, ":"),
				"cni_config_dir":    strings.Join(c.Client.CNIConfigDirs, ":"),
				"network_interface": c.Client.NetworkInterface,
				"host_networks":     strings.Join(networks, ","),
				"meta_count":        strconv.Itoa(len(c.Client.Meta)),
			}
			for key, value := range c.Client.Meta {
				got["meta."+key] = value
			}
			equal(t, got, want)
		})
	}
}
