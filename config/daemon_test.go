package config

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/setting"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func loadSettings(t *testing.T, settings string) (*Config, error) {
	return Load(Options{Paths: []string{testenv.Write(t, filepath.Join(t.TempDir(), "w.hcl"), settings)}})
}

func TestDaemonsIMEXAndFleet(t *testing.T) {
	cfg, err := loadSettings(t, `
		daemon "a" { unit = "nomad", after = ["b"], on_change { facts = "cni.*", action = "hup" } }
		daemon "b" { command = ["/bin/b"], ready { tcp = "127.0.0.1:1" } }
		imex { daemon = "b", peers = ["192.0.2.1", "", "2001:DB8::1"] }
		fleet { endpoints = ["https://e1:2379"], prefix = "/x/" }`)
	testenv.Must(t, err)
	want := setting.All{
		Daemons: []setting.Daemon{
			{Name: "a", Unit: "nomad.service", After: []string{"b"}, StartTimeout: 90 * time.Second, StopTimeout: 30 * time.Second, OnChange: setting.OnChange{Facts: []string{"cni.*"}, Action: "SIGHUP"}},
			{Name: "b", Command: []string{"/bin/b"}, Autostart: true, StartTimeout: 90 * time.Second, StopTimeout: 30 * time.Second, Ready: setting.Probe{TCP: "127.0.0.1:1"}},
		},
		IMEX: &setting.IMEX{Daemon: "b", Domain: "default", Mode: "dns", Slots: 18, NodesFile: "/etc/nvidia-imex/nodes_config.cfg", HostsFile: "/etc/hosts",
			Peers: []string{"192.0.2.1", "", "2001:db8::1"}},
		Fleet: setting.Fleet{Endpoints: []string{"https://e1:2379"}, Prefix: "/x", LeaseTTL: 30 * time.Second, RebootCommand: []string{"systemctl", "reboot"}},
	}
	if diff := cmp.Diff(want, setting.All{Daemons: cfg.Daemons, IMEX: cfg.IMEX, Fleet: cfg.Fleet}); diff != "" {
		t.Error(diff)
	}
}

func TestBadDaemonsIMEXAndFleet(t *testing.T) {
	const d = `daemon "d" { unit = "d" } `
	for settings, want := range map[string]string{
		`daemon "a" { unit = "a", after = ["b"] }, daemon "b" { unit = "b", after = ["a"] }`: "(a after b after a)",
		`daemon "a" { unit = "a", after = ["nope"] }`:                                        "has no daemon block",
		`daemon "a" { unit = "a", command = ["/a"] }`:                                        "exactly one of",
		`daemon "a" { unit = "a", on_change { facts = "*", action = "x" } }`:                 "a signal such as",
		`daemon "a" { unit = "getty@" }`:                                                     "name an instance",
		`package "p" { version = 1 }`:                                                        "rollout apply -dry-run",
		`allow_rollouts = true`:                                                              "inside fleet",
		`fingerprinter "imex_peers" { command = ["/a"] }`:                                    "choose another",
		`publish "file" { path = "/a" }, publish "file" { path = "/b" }`:                     "keep one of them",
		`imex { daemon = "nope" }`:                                                           "is a block of this config",
		d + `imex { daemon = "d", peers = ["tray-1"] }`:                                      "write an IP address",
		d + `imex { daemon = "d", peers = ["::1", "::1"] }`:                                  "twice",
		d + `imex { daemon = "d", slots = 1, peers = ["::1", "::2"] }`:                       "2 peers but 1 slots",
		`fleet { endpoints = ["http://a", "https://b"] }`:                                    "mixes http and https",
		`fleet { username = "u" }`:                                                           "both or neither",
	} {
		if _, err := loadSettings(t, settings); err == nil || !strings.Contains(err.Error(), "w.hcl:1: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v", settings, err)
		}
	}
}
