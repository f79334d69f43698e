package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestTheNodesAddress(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const viaIPv6 = "route add 0.0.0.0/0 via inet6 fe80::1 dev e0"
	for name, c := range map[string]struct {
		addresses  []string // of e0, in the order of adding
		then       []string
		client     setting.Client
		prefer     string
		want, link string // the link is e0 unless it is given
		warning    string
	}{
		"deprecated /128":      {addresses: []string{"2001:db8::5/64", "2001:db8::100/128 preferred_lft 0"}, want: "2001:db8::5"},
		"deprecated and older": {addresses: []string{"2001:db8:1::9/64 preferred_lft 0", "2001:db8::5/64"}, want: "2001:db8::5"},
		"deprecated IPv4":      {addresses: []string{"192.0.2.9/24 preferred_lft 0", "10.0.0.5/24"}, want: "10.0.0.5"},
		"only deprecated":      {addresses: []string{"fe80::5/64", "2001:db8::5/64 preferred_lft 0"}, want: "2001:db8::5"},
		"older floating /128":  {addresses: []string{"2001:db8::100/128", "2001:db8::5/64"}, want: "2001:db8::5"},
		"newer floating /64":   {addresses: []string{"2001:db8::5/64", "2001:db8::100/64"}, want: "2001:db8::5"},
		"scope host":           {addresses: []string{"192.0.2.9/32 scope host", "10.0.0.5/24"}, want: "10.0.0.5"},
		"an alias comes first": {addresses: []string{"192.0.2.9/24 label e0:vip", "10.0.0.5/24"}, want: "10.0.0.5"},

		"src on lo":             {addresses: []string{"fe80::5/64"}, then: []string{"addr add 192.0.2.77/32 dev lo", viaIPv6 + " src 192.0.2.77"}, want: "192.0.2.77"},
		"lo and no src":         {addresses: []string{"fe80::5/64"}, then: []string{"addr add 192.0.2.77/32 dev lo", viaIPv6}, want: "192.0.2.77"},
		"service address on lo": {addresses: []string{"10.0.0.5/24"}, then: []string{"addr add 192.0.2.77/32 dev lo"}, want: "10.0.0.5"},
		"src on another link":   {addresses: []string{"10.0.0.5/31"}, then: []string{"route add default dev e0 src 198.51.100.7"}, want: "198.51.100.7"},
		"src is secondary":      {addresses: []string{"10.0.0.5/24", "10.0.0.6/24"}, then: []string{"route add default dev e0 src 10.0.0.6"}, want: "10.0.0.6"},
		"IPv6 src": {
			addresses: []string{"10.0.0.5/24", "2001:db8::5/64", "2001:db8::6/64"}, then: []string{"route add default dev e0", "route add ::/0 dev e0 src 2001:db8::6"},
			client: setting.Client{PreferredAddressFamily: "ipv6"}, want: "2001:db8::6",
		},
		"a named link keeps its own": {
			addresses: []string{"10.0.0.5/31"}, then: []string{"route add default dev e0 src 198.51.100.7"},
			client: setting.Client{NetworkInterface: "e0"}, want: "10.0.0.5",
		},

		"label":                 {addresses: []string{"203.0.113.5/24", "10.0.0.5/24 label e0:1"}, client: setting.Client{NetworkInterface: "e0:1"}, want: "10.0.0.5"},
		"prefer_cidr":           {addresses: []string{"203.0.113.5/24", "10.0.0.5/24"}, prefer: "10.0.0.0/8", want: "10.0.0.5"},
		"prefer_cidr in turn":   {addresses: []string{"10.0.0.5/24", "2001:db8::5/64"}, prefer: "172.16.0.0/12 2001:db8::/32 10.0.0.0/8", want: "2001:db8::5"},
		"prefer_cidr elsewhere": {addresses: []string{"10.0.0.5/24"}, prefer: "198.51.100.0/24", want: "198.51.100.7", link: "e1"},
		"prefer_cidr unmatched": {addresses: []string{"10.0.0.5/24"}, prefer: "172.16.0.0/12", want: "10.0.0.5", warning: "prefer_cidr"},
		"prefer_cidr stays on a named link": {
			addresses: []string{"10.0.0.5/24"}, client: setting.Client{NetworkInterface: "e0"}, prefer: "198.51.100.0/24", want: "10.0.0.5", warning: "prefer_cidr",
		},
	} {
		t.Run(name, func(t *testing.T) {
			addVeth(t, "e0", c.addresses...)
			addVeth(t, "e1", "198.51.100.7/24")
			defer testenv.IP(t, "link del e0", "link del e1", "addr flush dev lo scope global")
			testenv.IP(t, append(c.then, "route add default dev e0 metric 100")...)
			var own settings
			for cidr := range strings.FieldsSeq(c.prefer) {
				own.preferCIDRs = append(own.preferCIDRs, netip.MustParsePrefix(cidr))
			}
			result := testenv.ResultOf(t, newFingerprinter(&setting.All{Root: "/", Client: c.client}, own))
			testenv.CheckResult(t, result, facts{ipAddress: c.want, "network.interface": cmp.Or(c.link, "e0")}, strings.Fields(c.warning)...)
		})
	}
}

func TestHostNetworksRankAddressesToo(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "e0", "203.0.113.5/24", "10.0.0.5/24 label e0:1", "2001:db8::5/64", "2001:db8::100/128 preferred_lft 0")
	key := func(name string) string { return fmt.Sprintf("unique.network.host_network.%s.address", name) }
	testenv.CheckResult(t, run(t, "/", setting.Client{HostNetworks: []setting.HostNetwork{
		{Name: "label", Interface: "e0:1"}, {Name: "six", CIDRs: []netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}},
	}}), facts{key("label"): "10.0.0.5", key("six"): "2001:db8::5"})
}
