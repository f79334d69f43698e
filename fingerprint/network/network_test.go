package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

const ipAddress = "unique.network.ip-address"

func run(t *testing.T, root string, client setting.Client) fingerprint.Result {
	t.Helper()
	result, err := newFingerprinter(&setting.All{Root: root, Client: client}, settings{}).Fingerprint(t.Context())
	testenv.Must(t, err)
	return result
}

// addVeth makes a link with a carrier and exactly these addresses.
func addVeth(t *testing.T, name string, addresses ...string) {
	t.Helper()
	lines := []string{fmt.Sprintf("link add %s type veth peer name veth-%[1]s", name)}
	for _, end := range []string{name, "veth-" + name} {
		lines = append(lines, "link set "+end+" addrgenmode none", "link set "+end+" up")
	}
	for _, address := range addresses {
		if strings.Contains(address, ":") {
			address += " nodad"
		}
		lines = append(lines, "addr add dev "+name+" "+address)
	}
	testenv.IP(t, lines...)
}

func TestRealLinks(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{
		"network.interface": "", ipAddress: "", "network.link.lo.up": "true", "unique.network.link.lo.mac": "",
	})

	addVeth(t, "a0", "192.0.2.10/24", "192.0.2.9/24", "2001:db8::10/64", "198.51.100.1 peer 198.51.100.2/32")
	testenv.IP(t, "link set a0 mtu 1400 address 02:00:00:00:00:0a", "route add default dev a0",
		"link add br0 type bridge", "link add link a0 name mv0 type macvlan", "link set mv0 up")
	testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{
		"network.interface":                "a0",
		ipAddress:                          "192.0.2.10",
		"network.link.a0.up":               "true",
		"network.link.a0.mtu":              "1400",
		"network.link.a0.speed_mbps":       "10000",
		"network.link.a0.driver":           "veth",
		"unique.network.link.a0.mac":       "02:00:00:00:00:0a",
		"unique.network.link.a0.addresses": "192.0.2.9/24,192.0.2.10/24,198.51.100.1/32,2001:db8::10/64",
		"network.link.br0.up":              "false",
		"network.link.br0.driver":          "bridge",
		"network.link.br0.speed_mbps":      "",
		"network.link.mv0.up":              "true",
		"network.link.mv0.driver":          "macvlan",
		"network.link.veth-a0.up":          "",
	})
	testenv.CheckResult(t, run(t, "/", setting.Client{PreferredAddressFamily: "ipv6", NetworkSpeed: 250}), facts{
		ipAddress: "2001:db8::10", "network.link.a0.speed_mbps": "250", "network.link.mv0.speed_mbps": "10000",
	})

	testenv.IP(t, "link set veth-a0 down", "link del br0")
	testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{
		"network.interface": "a0", "network.link.a0.up": "false", "network.link.a0.speed_mbps": "", "network.link.br0.up": "",
	})
}

func TestATapLink(t *testing.T) {
	testenv.NeedTapLinks(t)
	if !testenv.Isolate(t) {
		return
	}
	testenv.IP(t, "tuntap add t0 mode tap", "link set t0 up")
	testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{
		"network.link.t0.up":     "false", // enabled, but nothing holds it open
		"network.link.t0.driver": "tun",
	})
}

func TestTemporaryAddressesAreLeftOut(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "a0")
	testenv.Write(t, "/proc/sys/net/ipv6/conf/a0/use_tempaddr", "2")
	testenv.IP(t, "addr add 2001:db8::1/64 dev a0 mngtmpaddr nodad")
	testenv.Eventually(t, "the kernel adds a temporary address", func() bool {
		return strings.Count(testenv.Read(t, "/proc/net/if_inet6"), "20010db8") == 2
	})
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "a0"}), facts{
		ipAddress: "2001:db8::1", "unique.network.link.a0.addresses": "2001:db8::1/64",
	})
}

func TestChoosingAddresses(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "a0", "169.254.1.1/16", "192.0.2.10/24")
	addVeth(t, "b0", "198.51.100.7/24", "2001:db8::7/64")
	addVeth(t, "c0", "fe80::7/64")
	addVeth(t, "docker0", "203.0.113.1/24")
	testenv.IP(t, "route add default dev b0")

	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "a0"}), facts{ipAddress: "192.0.2.10", "network.link.docker0.up": ""})
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "a0", PreferredAddressFamily: "ipv6"}), facts{ipAddress: "192.0.2.10"})
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "c0"}), facts{ipAddress: "fe80::7"})
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "c0", DisallowLinkLocal: true}),
		facts{"network.interface": "c0", ipAddress: ""}, "no usable address")
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "docker0"}), facts{"network.link.docker0.up": "true"})
	testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: "eth9"}),
		facts{"network.interface": "", ipAddress: "", "network.link.a0.up": "true"}, `no link named "eth9"`)

	in := func(cidr string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(cidr)} }
	key := func(name string) string { return "unique.network.host_network." + name + ".address" }
	testenv.CheckResult(t, run(t, "/", setting.Client{HostNetworks: []setting.HostNetwork{
		{Name: "any"},
		{Name: "any", Interface: "a0"},
		{Name: "both", Interface: "b0", CIDRs: in("2001:db8::/32")},
		{Name: "containers", CIDRs: in("203.0.113.0/24")},
		{Name: "local", Interface: `{{ GetAllInterfaces | include "flags" "loopback" | attr "name" }}`},
		{Name: "disjoint", Interface: "a0", CIDRs: in("198.51.100.0/24")},
		{Name: "missing", Interface: "eth9"},
	}}), facts{
		key("any"): "198.51.100.7", key("both"): "2001:db8::7", key("containers"): "203.0.113.1",
		key("local"): "127.0.0.1", key("disjoint"): "", key("missing"): "", "network.link.docker0.up": "true",
	}, `"disjoint": no address`, `no link named "eth9"`)
}

func TestTemplates(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "small", "10.1.0.1/24", "fd00::1/64")
	addVeth(t, "large", "10.2.0.1/16")
	addVeth(t, "public", "11.0.0.1/24")
	addVeth(t, "uplink", "2001:db8::1/64")
	// go-sockaddr's own functions know only IPv4 default routes.
	testenv.IP(t, "route add ::/0 dev uplink")
	t.Setenv("PATH", "")

	for template, want := range map[string]string{
		`{{ GetDefaultInterfaces | attr "name" }}`:                                       "uplink",
		`{{ GetAllInterfaces | sort "default" | attr "name" }}`:                          "uplink",
		`{{ GetAllInterfaces | sort "-default,-name" | attr "name" }}`:                   "small",
		`{{ GetPrivateInterfaces | include "network" "10.0.0.0/8" | attr "name" }}`:      "large",
		`{{ GetPublicInterfaces | attr "name" }}`:                                        "public",
		`{{ GetAllInterfaces | include "address" GetPublicIP | attr "name" }}`:           "public",
		`{{ . | include "name" "^sm" | include "flags" "up" | join "name" " " }}` + "\n": "small",
	} {
		t.Run(template, func(t *testing.T) {
			testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: template}), facts{"network.interface": want})
		})
	}
	for template, warning := range map[string]string{
		`{{ GetAllInterfaces | include "name" "^none" | attr "name" }}`: "matches no link",
		`{{ GetPrivateInterfaces | join "name" " " }}`:                  "not one",
		`{{ GetPublicIP }}`:                   `no link named "11.0.0.1"`,
		`{{ GetAllInterfaces | sort "hue" }}`: `cannot sort by "hue"`,
		`{{ GetEverything }}`:                 "not defined",
	} {
		t.Run(template, func(t *testing.T) {
			testenv.CheckResult(t, run(t, "/", setting.Client{NetworkInterface: template}), facts{"network.interface": ""}, warning)
		})
	}
}

func TestContainersChangeNoFact(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	before := run(t, "/", setting.Client{})
	testenv.IP(t, "link add docker0 type bridge", "link add br-3f2a9c1d0b7e type bridge", "link add nomad type bridge",
		"link add cni0 type bridge", "link add cilium_host type veth peer name cilium_net")
	var lines []string
	for i := range 500 {
		lines = append(lines, fmt.Sprintf("link add cali%d type veth peer name lxc%[1]d", i))
	}
	testenv.IP(t, lines...)
	if diff := cmp.Diff(before, run(t, "/", setting.Client{})); diff != "" {
		t.Error(diff)
	}

	testenv.IP(t, "link set lxc499 up", "route add default dev lxc499")
	testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{"network.interface": "lxc499", "network.link.lxc499.up": "false"})
}

func TestForContainers(t *testing.T) {
	addressed := []address{{Prefix: netip.MustParsePrefix("192.0.2.1/24")}}
	for l, want := range map[*link]bool{
		{name: "flannel.1", kind: "vxlan"}:                                      true,
		{name: "tunl0", kind: "ipip"}:                                           true,
		{name: "kube-ipvs0", kind: "dummy"}:                                     true,
		{name: "eni0a1b2c3d4e5", kind: "veth"}:                                  true,
		{name: "tap1a2b3c4d-5e", kind: "tun"}:                                   true,
		{name: "odd", kind: "netkit", peerElsewhere: true}:                      true,
		{name: "net1", kind: "veth", peerElsewhere: true, addresses: addressed}: false,
		{name: "br-storage", kind: "bridge"}:                                    false,
		{name: "tap0", kind: "tun"}:                                             false,
		{name: "vnet0"}:                                                         false,
	} {
		if got := l.forContainers(); got != want {
			t.Errorf("%s: forContainers = %t", l.name, got)
		}
	}
}

func TestFixtureTree(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "eth0", "192.0.2.10/24")
	const net, ib = netDir + "/", rdmaDir + "/"
	root := testenv.Tree(t, facts{
		net + "bonding_masters":    "bond0\n",
		net + "bond0/uevent":       "DEVTYPE=bond\nINTERFACE=bond0\n",
		net + "bond0/operstate":    "up\n",
		net + "bond0/speed":        "200000\n",
		net + "bond0/mtu":          "9000\n",
		net + "bond0/address":      "02:00:00:00:00:0b\n",
		net + "bond0.7/uevent":     "DEVTYPE=vlan\n",
		net + "bond0.7/operstate":  "lowerlayerdown\n",
		net + "bond0.7/speed":      "200000\n",
		net + "eth0/speed":         "100000\n",
		net + "eth0/device/driver": "-> ../../bus/pci/drivers/mlx5_core",
		net + "eth1/carrier":       "1\n",
		net + "eth1/speed":         "4294967295\n",
		net + "veth1/carrier":      "1\n",

		ib + "mlx5_0/fw_ver":              "28.39.1002\n",
		ib + "mlx5_0/node_guid":           "0200:0000:0000:0001\n",
		ib + "mlx5_0/device/driver":       "-> ../mlx5_core",
		ib + "mlx5_0/device/numa_node":    "1\n",
		ib + "mlx5_0/device/net/eth0/mtu": "1500\n",
		ib + "mlx5_0/ports/1/state":       "4: ACTIVE\n",
		ib + "mlx5_0/ports/1/rate":        "400 Gb/sec (4X NDR)\n",
		ib + "mlx5_0/ports/1/link_layer":  "InfiniBand\n",
		ib + "mlx5_1/node_guid":           "0000:0000:0000:0000\n",
		ib + "mlx5_1/device/numa_node":    "-1\n",
		ib + "mlx5_1/ports/1/state":       "1: DOWN\n",
		ib + "mlx5_1/ports/1/rate":        "10 Gb/sec (4X SDR)\n",
	})
	testenv.CheckResult(t, run(t, root, setting.Client{NetworkInterface: "eth0"}), facts{
		ipAddress:                         "192.0.2.10",
		"network.link.eth0.speed_mbps":    "100000",
		"network.link.eth0.driver":        "mlx5_core",
		"network.link.bond0.up":           "true",
		"network.link.bond0.driver":       "bond",
		"network.link.bond0.speed_mbps":   "200000",
		"network.link.bond0.mtu":          "9000",
		"unique.network.link.bond0.mac":   "02:00:00:00:00:0b",
		"network.link.bond0.7.up":         "false",
		"network.link.bond0.7.driver":     "vlan",
		"network.link.bond0.7.speed_mbps": "",
		"network.link.eth1.up":            "true",
		"network.link.eth1.speed_mbps":    "",
		"network.link.veth1.up":           "",
		"network.link.bonding_masters.up": "",

		"rdma.count":                    "2",
		"rdma.mlx5_0.driver":            "mlx5_core",
		"rdma.mlx5_0.firmware":          "28.39.1002",
		"rdma.mlx5_0.links":             "eth0",
		"rdma.mlx5_0.numa_node":         "1",
		"rdma.mlx5_0.port.1.state":      "active",
		"rdma.mlx5_0.port.1.rate_gbps":  "400",
		"rdma.mlx5_0.port.1.link_layer": "infiniband",
		"unique.rdma.mlx5_0.guid":       "0200:0000:0000:0001",
		"rdma.mlx5_1.port.1.state":      "down",
		"rdma.mlx5_1.port.1.rate_gbps":  "",
		"rdma.mlx5_1.numa_node":         "",
		"unique.rdma.mlx5_1.guid":       "",
	})
}

func TestCancelledRunFails(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := newFingerprinter(&setting.All{Root: "/"}, settings{}).Fingerprint(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("err = %v", err)
	}
}

func TestGuestsAndIgnoredLinksChangeNoFact(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	source := newFingerprinter(&setting.All{Root: "/"}, settings{ignoreLinks: []string{"lab*"}})
	before := testenv.ResultOf(t, source)
	testenv.IP(t, "link add fwln100i0 type veth peer name fwpr100p0")
	for name := range strings.FieldsSeq("tap100i0 fwbr100i0 vif3.0 macvtap2 virbr0 qbr0a1b2c3d-4e one-12-0 lab7") {
		testenv.IP(t, "link add "+name+" type bridge")
	}
	if diff := cmp.Diff(before, testenv.ResultOf(t, source)); diff != "" {
		t.Error(diff)
	}

	testenv.IP(t, "link add vmbr0 type bridge", "link set lab7 up", "route add default dev lab7")
	testenv.CheckResult(t, testenv.ResultOf(t, source), facts{"network.link.vmbr0.mtu": "1500", "network.link.lab7.mtu": "1500"})
}

func TestSoftwareRDMALinks(t *testing.T) {
	const ib = rdmaDir + "/"
	testenv.CheckResult(t, run(t, testenv.Tree(t, facts{
		ib + "rxe0/parent": "eth2\n", ib + "siw0/ports/1/gid_attrs/ndevs/0": "eth3\n",
	}), setting.Client{}), facts{"rdma.rxe0.links": "eth2", "rdma.siw0.links": "eth3"})
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "e0")
	result := run(t, testenv.Tree(t, facts{
		netDir + "/e0/speed": "-> speed", rdmaDir + "/mlx5_0/ports/1/state": "-> state", rdmaDir + "/mlx5_1/ports/1/state": "4: ACTIVE\n",
	}), setting.Client{})
	testenv.CheckResult(t, result, facts{"network.link.e0.up": "true", "rdma.mlx5_1.port.1.state": "active"}, "e0/speed")
	testenv.CheckUnknown(t, result, "network.link.e0.speed_mbps", "rdma.mlx5_0.", "unique.rdma.mlx5_0.")
}
