package config

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const everySetting = `
name = " gpu-07 ", datacenter = "dc2", log_level = "WARN", log_json = "true"
state_dir = "/state", run_dir = "/run/w", data_dir = "/data", stale_after = "0s"
client {
  cni_config_dir = "/a:/b::/a"
  cni_path = ["/c", "/d"]
  network_interface = "{{ GetDefaultInterfaces | attr \"name\" }}"
  preferred_address_family = "ipv6"
  network_speed = "1000"
  host_network "storage" { cidr = "192.0.2.7/24, 2001:db8::/32", interface = "ib0", reserved_ports = "22" }
  cpu_total_compute = 0x10, memory_total_mb = 1e3, disk_total_mb = 3
  reservable_cores = "8,0-2,1-3"
  reserved { cpu = 500, cores = 0, memory = 1 }
  alloc_dir = "/alloc", state_dir = "/nomad"
  Node_Class = "big", node_pool = "gpu"
  meta { rack = "r12", v = 1.20, empty = "" }
  options = { "fingerprint.denylist" = "gpu", fingerprint.network.disallow_link_local = "1" }
}
watch { enabled = false, poll_interval = "2m" }
api { listen = ":4650", token_file = "/t", tls_cert_file = "/c", tls_key_file = "/k" }
dra { kubelet_dir = "/kubelet" }
cni_network "a" { ready { socket = "/s" } }
cni_network "b" { ready { command = ["test", "-e", "x"] } }
cni_network "c" { ready { tcp = "[::1]:1" } }
cni_network "d" { ready { http = "http://localhost/up" } }
fingerprinter "raid" { command = ["/raid", "-v"], interval = "1h", timeout = "1s", watch = ["/w"] }
fingerprinter "bmc" { command = "bmc-facts" }
publish "nomad" {
  address = "unix:///n.sock", token_file = "/t", tls_server_name = "n"
  tls_ca_file = "/ca", tls_cert_file = "/c", tls_key_file = "/k"
  include = ["cni.*"], exclude = "*.file"
}
publish "kubernetes" { kubeconfig = "/kc", node_name = "n1", label_domain = "example.com" }
publish "nfd" {}
publish "file" { path = "/facts" }
`

func TestEverySetting(t *testing.T) {
	include := strings.Fields(`cni.network.*.ready cni.invalid_files cni.ready gpu.* imex.clique imex.fabric_state
		check.*.ok rule.* condition.*.state conditions.failing bmc.* raid.*`)
	c := mustLoad(t, everySetting)
	equal(t, c.All, setting.All{
		Root: "/", Name: "gpu-07", Datacenter: "dc2", LogLevel: "warn", LogJSON: true,
		StateDir: "/state", RunDir: "/run/w", DataDir: "/data", BesideNomad: true,
		Kubernetes: setting.Kubernetes{Kubeconfig: "/kc", NodeName: "n1"},
		Client: setting.Client{
			CNIConfigDirs: []string{"/a", "/b"}, CNIPath: []string{"/c", "/d"},
			NetworkInterface: `{{ GetDefaultInterfaces | attr "name" }}`, PreferredAddressFamily: "ipv6",
			NetworkSpeed: 1000, DisallowLinkLocal: true,
			HostNetworks: []setting.HostNetwork{{Name: "storage", Interface: "ib0", CIDRs: []netip.Prefix{
				netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/32"),
			}}},
			CPUTotalCompute: 16, MemoryTotalMB: 1000, DiskTotalMB: 3, AllocDir: "/alloc",
			ReservableCores: []int{0, 1, 2, 3, 8}, ReservedCores: []int{0}, ReservedCPU: 500,
			NodeClass: "big", NodePool: "gpu", Denylist: []string{"gpu"},
			Meta: map[string]string{"rack": "r12", "v": "1.20", "empty": ""},
		},
		Watch: setting.Watch{PollInterval: 2 * time.Minute},
		Fleet: setting.Fleet{Prefix: "/whorl", LeaseTTL: 30 * time.Second, RebootCommand: []string{"systemctl", "reboot"}},
		API:   setting.API{Listen: ":4650", TokenFile: "/t", TLSCertFile: "/c", TLSKeyFile: "/k"},
	})
	equal(t, describe(source(t, c, "bmc")), "bmc true 0s 10s []")
	equal(t, describe(source(t, c, "raid")), "raid true 1h0m0s 1s [/w]")
	equal(t, source(t, c, "dra").Fingerprinter.(fingerprint.Watcher).Watch().Paths, []string{"/kubelet/plugins_registry"})

	var publishers []string
	for _, p := range c.Publishers {
		block, err := json.Marshal(p.Block)
		testenv.Must(t, err)
		publishers = append(publishers, fmt.Sprint(p.Name, p.Include, p.Exclude, string(block)))
	}
	equal(t, publishers, []string{
		`file[*] []{"path":"/facts","format":"json"}`,
		fmt.Sprint("kubernetes", include, ` []{"kubeconfig":"/kc","node_name":"n1","label_domain":"example.com"}`),
		fmt.Sprint("nfd", include, ` []{"label_domain":"whorl.node","path":"/etc/kubernetes/node-feature-discovery/features.d/whorl"}`),
		`nomad[cni.*] [*.file]{"address":"unix:///n.sock","token_file":"/t","tls_ca_file":"/ca","tls_cert_file":"/c","tls_key_file":"/k","tls_server_name":"n"}`,
	})
}

func TestMerging(t *testing.T) {
	got := mustLoad(t, `
		name = "a", datacenter = "a", log_json = true, stale_after = "1h"
		client { enabled = true, cni_path = "/a", network_speed = 10, meta { x = "a", y = "a" }
			options { fingerprint.denylist = "gpu" }
			host_network "one" { interface = "a" } host_network "two" { cidr = "::/0" } }
		api { listen = "0.0.0.0:1" }
		cni_network "n" { ready { socket = "/a" } }
		fingerprinter "f" { timeout = "1s", watch = ["/a"] }
		publish "file" { format = "env" }`, `{
		"name": "", "datacenter": "b", "log_json": false, "stale_after": 0,
		"client": {"enabled": false, "cni_path": "", "network_speed": 0, "meta": {"y": "b"},
			"options": {"fingerprint.denylist": ""},
			"host_network": [{"two": [{"interface": "b"}]}]},
		"api": {"token_file": "/b"},
		"cni_network": {"n": {"ready": {"tcp": "b:1"}}},
		"fingerprinter": {"f": {"command": ["b"], "watch": ["/b"]}},
		"publish": [{"file": {"path": "/b"}}]}`)
	want := mustLoad(t, `
		name = "a", datacenter = "b", stale_after = "0s"
		client { enabled = true, cni_path = "/a", network_speed = 10, meta { x = "a", y = "b" }
			host_network "one" { interface = "a" } host_network "two" { interface = "b" } }
		api { listen = "0.0.0.0:1", token_file = "/b" }
		cni_network "n" { ready { tcp = "b:1" } }
		fingerprinter "f" { command = ["b"], timeout = "1s", watch = ["/b"] }
		publish "file" { format = "env", path = "/b" }`, "")
	equal(t, got, want)
}

func TestPublishingToNomadNarrowsCNIDefaults(t *testing.T) {
	c := mustLoad(t, `publish "nomad" {}`).Client
	equal(t, c.CNIConfigDirs, []string{"/opt/cni/config"})
	equal(t, c.CNIPath, []string{"/opt/cni/bin", "/usr/libexec/cni"})
}

func TestRelativePaths(t *testing.T) {
	c := mustLoad(t, `state_dir = "s", client { cni_path = "./bin:/x" } daemon "f" { command = ["./f", "./arg"] }`)
	dir, err := os.Getwd()
	testenv.Must(t, err)
	equal(t, c.StateDir, dir+"/s")
	equal(t, c.Client.CNIPath, []string{dir + "/bin", "/x"})
	equal(t, c.Daemons[0].Command, []string{dir + "/f", "./arg"})
}

func TestWarningIsWarn(t *testing.T) {
	for _, level := range []string{"warning", "WARNING"} {
		equal(t, mustLoad(t, `log_level = "`+level+`"`).LogLevel, "warn")
	}
}

func TestLoopbackNeedsNoToken(t *testing.T) {
	for _, listen := range []string{"127.0.0.1:0", "[::1]:4650", "localhost:4650"} {
		equal(t, mustLoad(t, `api { listen = "`+listen+`" }`).API.Listen, listen)
	}
}

func TestAllowAndDenyLists(t *testing.T) {
	for options, want := range map[string]string{
		`allowlist = "arch, cpu,plugins_cni,signal,env_gce,raid"`: "[cni cpu host platform raid] []",
		`allowlist = "consul"`:                                "[consul] []",
		`denylist = "arch,plugins_cni,signal,env_aws,consul"`: "[] []",
		`denylist = ["gpu", "cni", "raid", "vault"]`:          "[] [cni gpu raid vault]",
		`whitelist = "cpu", blacklist = "gpu"`:                "[cpu] [gpu]",
		`allowlist = "", whitelist = "cpu"`:                   "[] []",
	} {
		c := mustLoad(t, `client { options { fingerprint { `+options+` } } }
			fingerprinter "raid" { command = "r" } fingerprinter "vault" { command = "v" }`)
		equal(t, fmt.Sprint(c.Client.Allowlist, c.Client.Denylist), want)
		equal(t, c.Warnings, nil)
	}
}

func TestNomadsValuesAppearNowhere(t *testing.T) {
	const secrets = `vault { token = "s3cret" } region = ["s3cret"] future = "s3cret"
		client { servers = "s3cret", future { a = "s3cret" } options { docker.auth = ["s3cret"], fingerprint.x = "s3cret" } }`
	c := mustLoad(t, secrets)
	_, err := loadTexts(t, secrets+` valut = "s3cret", publish "nomad" { address = "ftp://u:s3cret@h", token = "s3cret" }`)
	if all := fmt.Sprintf("%+v %v", c, err); err == nil || len(c.Warnings) != 3 || strings.Contains(all, "s3cret") {
		t.Error(all)
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		`client { host_network { cidr = "::/0" } }`: "host_network has no label, and is skipped",
		`future = 1`:                                              `unknown setting "future" is skipped; remove it, unless Nomad needs it`,
		`client { "a\u001b[0m" {} }`:                              `unknown setting "a\x1b[0m" is skipped`,
		`cni_path = "/a"`:                                         `"cni_path" has no effect here, and is skipped; move it inside client`,
		`client { publish "nomad" {} }`:                           `"publish" has no effect here, and is skipped; move it out of client`,
		`api { token_file = "/t" }`:                               "api has no listen address",
		`publish "nfd" { include = [] }`:                          `publish "nfd" includes no facts`,
		`client "options" { fingerprint.allowlist = "networks" }`: `fingerprint.allowlist names the unknown fingerprinter "networks"; did you mean "network"?`,
		`client "options" { fingerprint.denylist = "disk" }`:      `fingerprint.denylist names the unknown fingerprinter "disk"; use one of: block, cgroup,`,
	} {
		if got := mustLoad(t, "\n"+text).Warnings; len(got) != 1 || !strings.HasPrefix(got[0], "1.hcl:2: "+want) {
			t.Errorf("%s: got %q; want %s", text, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{`clinet {}`, `unknown setting "clinet"; did you mean "client"?`},
		{`bind_adr = "a"`, `unknown setting "bind_adr"; did you mean "bind_addr"?`},
		{`client.cni_path = "a"`, `unknown setting "client.cni_path"; write client { cni_path = ... }`},
		{`name = ["a"]`, "name must be a single value"},
		{`name = "a\x00"`, "name holds an escape for a byte that is not text"},
		{`log_level = "loud"`, `log_level cannot be "loud"; use one of: trace,`},
		{`stale_after = 30`, `stale_after cannot be "30"; write a duration with its unit`},
		{`stale_after = "-1s"`, `stale_after cannot be "-1s"`},
		{`state_dir = "~/s"`, `state_dir cannot be "~/s", since ~ is not expanded`},
		{`client { cni_conf_dir = "a" }`, `unknown setting "cni_conf_dir"; did you mean "cni_config_dir"?`},
		{`client { network_speed = -1 }`, `network_speed cannot be "-1"`},
		{`client { memory_total_mb = 1.5 }`, `memory_total_mb cannot be "1.5"`},
		{`client { preferred_address_family = "ip6" }`, `preferred_address_family cannot be "ip6"; did you mean "ipv6"?`},
		{`client { network_interface = "{{ Nope }}" }`, `network_interface is not a go-sockaddr template (function "Nope" not defined)`},
		{`client { host_network "a" { interface = "{{ GetPrivateIP" } }`, "interface is not a go-sockaddr template (unclosed action)"},
		{`client { host_network "a" { cidr = "192.0.2.1" } }`, `cidr cannot hold "192.0.2.1"`},
		{`publish { path = "/p" }`, "publish must be a block with a label"},
		{`name = "a\nb"`, `name cannot be "a\nb"; remove its control characters`},
		{`client { reservable_cores = "3-1" }`, `reservable_cores cannot hold "3-1"`},
		{`client { reserved { cores = "0-99999999" } }`, `cores cannot hold "0-99999999"`},
		{`client { meta { "a..b" = 1 } }`, `meta key "a..b" has an empty part`},
		{`client { meta { a = [1] } }`, "a must be a single value"},
		{`client { options { fingerprint.deny_list = "gpu" } }`, `unknown option "fingerprint.deny_list"; did you mean "fingerprint.denylist"?`},
		{`watch = false`, "watch must be a block"},
		{`watch { often = true }`, `unknown setting "often"; use one of: enabled, poll_interval`},
		{`watch { poll_interval = "0s" }`, "poll_interval cannot be zero"},
		{`api { listen = 4650 }`, `listen cannot be "4650"`},
		{`api { listen = ":4650" }`, `api listens on ":4650", beyond loopback, with no token`},
		{`api { listen = "localhost.example:1" }`, `api listens on "localhost.example:1", beyond loopback`},
		{`api { listen = "[::1]:1", tls_key_file = "/k" }`, "api has only one of tls_cert_file and tls_key_file"},
		{`cni { runtime = "docker" }`, `runtime cannot be "docker"; use one of: containerd, crio, nomad`},
		{`cni_network "a" { ignore_plugins = ["a/b"] }`, `ignore_plugins cannot hold "a/b"`},
		{`cni_network "a/b" { ready { tcp = "a:1" } }`, `cni_network "a/b" is not a CNI network's name`},
		{`cni_network "a" { ready {} }`, "ready has 0 probes"},
		{`cni_network "a" { ready { tcp = "a:1", socket = "/s" } }`, "ready has 2 probes"},
		{`cni_network "a" { ready { http = "localhost:80" } }`, "http is not a full URL"},
		{`fingerprinter "a" {}`, `fingerprinter "a" has no command`},
		{`fingerprinter "whorl" {}`, `fingerprinter "whorl" has no command, and whorl's own source`},
		{`fingerprinter "a" { command = [] }`, "command names no program"},
		{`fingerprinter "a" { command = "ls -l" }`, "command is not run by a shell"},
		{`fingerprinter "a.b" { command = "a" }`, `fingerprinter "a.b" cannot start a fact's key`},
		{`fingerprinter "gpu" { command = "a" }`, `fingerprinter "gpu" has a name that whorl's own facts use`},
		{`fingerprinter "unique" { command = "a" }`, `fingerprinter "unique" has a name that whorl's own facts use`},
		{`publish "nomda" {}`, `unknown publisher "nomda"; did you mean "nomad"?`},
		{`publish "nomad" { path = "/p" }`, `unknown setting "path"`},
		{`publish "nomad" { include = "a,b" }`, `include cannot hold "a,b"`},
		{`publish "file" { path = "/p", format = "yaml" }`, `format cannot be "yaml"; use one of: json, env`},
		{`publish "nfd" { label_domain = "Example.com/" }`, `label_domain cannot be "Example.com/"`},
	} {
		_, err := loadTexts(t, "\n"+test.text)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "1.hcl:2: "+test.want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %v; want one error, %s", test.text, err, test.want)
		}
	}
}
