//go:build vm

package vm

// These use eth0.
func linkSteps() []step {
	return []step{
		{name: "a link is enabled", shell: "ip link set eth0 up", want: "network.link.eth0.up=true network.link.eth0.speed_mbps=1000"},
		{name: "a link loses its carrier", monitor: "set_link eth0 off", want: "network.link.eth0.up=false !network.link.eth0.speed_mbps"},
		{name: "a link regains its carrier", monitor: "set_link eth0 on", want: "network.link.eth0.up=true network.link.eth0.speed_mbps=1000"},
		{name: "the MTU changes", shell: "ip link set eth0 mtu 1400", want: "network.link.eth0.mtu=1400"},
		{name: "the MAC address changes", shell: "ip link set eth0 address 52:54:00:00:01:00", want: "unique.network.link.eth0.mac=52:54:00:00:01:00"},
		{name: "the speed changes", shell: "ethtool -s eth0 speed 25000 duplex full", want: "network.link.eth0.speed_mbps=25000"},
		{name: "a link is made", shell: "modprobe dummy numdummies=0; ip link add made type dummy",
			want: "network.link.made.driver=dummy network.link.made.up=false"},
		{name: "the MTU of a disabled link changes", shell: "ip link set made mtu 9000", want: "network.link.made.mtu=9000"},
		{name: "the MTU of a disabled link changes by sysfs", shell: "echo 4000 >/sys/class/net/made/mtu", want: "network.link.made.mtu=4000"},
		{name: "a link is renamed", shell: "ip link set made name spare", want: "network.link.spare.driver=dummy !network.link.made."},
	}
}

// These follow linkSteps.
func routeSteps() []step {
	return []step{
		{name: "an address is added", shell: "ip address add 192.0.2.10/24 dev eth0", want: "unique.network.link.eth0.addresses=192.0.2.10/24"},
		{name: "a default route is added", shell: "ip route add default via 192.0.2.1 metric 20",
			want: "network.interface=eth0 unique.network.ip-address=192.0.2.10"},
		{name: "an IPv6 address is added", want: "unique.network.link.spare.addresses~2001:db8::10/64 unique.network.link.spare.addresses~fe80::",
			shell: `sysctl net.ipv6.conf.spare.disable_ipv6=0; ip link set spare up
				ip address add 2001:db8::10/64 dev spare; ip address add 2001:db8::20/64 dev spare`},
		{name: "a better route is added", shell: "ip route add default dev spare metric 10",
			want: "network.interface=spare unique.network.ip-address=2001:db8::10"},
		{name: "an address becomes deprecated", shell: "ip address change 2001:db8::10/64 dev spare preferred_lft 1",
			want: "unique.network.ip-address=2001:db8::20"},
		{name: "a route goes with its link", shell: "ip link set spare down", want: "network.interface=eth0 network.link.spare.up=false"},
		{name: "an address expires", shell: "ip address change 192.0.2.10/24 dev eth0 valid_lft 1 preferred_lft 1",
			want: "!unique.network.link.eth0.addresses !network.interface !unique.network.ip-address"},
		{name: "a route names a next-hop object", want: "network.interface=eth0",
			shell: "ip nexthop add id 1 dev eth0; ip route add default nhid 1"},
		{name: "a next-hop object is deleted", shell: "ip nexthop delete id 1", want: "!network.interface"},
		{name: "a route names only a next-hop object", want: "network.interface=eth0",
			shell: "sysctl net.ipv4.nexthop_compat_mode=0; ip nexthop add id 2 dev eth0; ip route add default nhid 2"},
		{name: "a policy rule hides that route", shell: "ip rule add unreachable priority 1", want: "!network.interface"},
		{name: "a policy rule is deleted", shell: "ip rule delete priority 1", want: "network.interface=eth0"},
		{name: "a route's link loses its carrier", want: "network.interface=eth0 network.link.eth0.up=false", monitor: "set_link eth0 off",
			shell: "await 'ip link show eth0 | grep NO-CARRIER'; ip route replace default dev eth0"},
		{name: "routes with no carrier are ignored", shell: "sysctl net.ipv4.conf.eth0.ignore_routes_with_linkdown=1", want: "!network.interface"},
		{name: "a link moves to another namespace", shell: "ip netns add other; ip link set spare netns other", want: "!network.link.spare."},
	}
}

// These use eth1 and eth2.
func bondSteps() []step {
	return []step{
		{name: "a bond is made", want: "network.link.bond0.driver=bond network.link.bond0.up=true network.link.bond0.speed_mbps=2000",
			shell: `modprobe bonding max_bonds=0
				ip link add bond0 type bond mode balance-xor miimon 100
				ip link set eth1 master bond0; ip link set eth2 master bond0; ip link set bond0 up`},
		{name: "a VLAN is made", shell: "modprobe 8021q; ip link add bond0.7 link bond0 up type vlan id 7",
			want: "network.link.bond0.7.driver=vlan network.link.bond0.7.up=true network.link.bond0.7.speed_mbps=2000"},
		{name: "a bond loses one carrier", monitor: "set_link eth1 off",
			want: "network.link.eth1.up=false network.link.bond0.up=true network.link.bond0.speed_mbps=1000 network.link.bond0.7.speed_mbps=1000"},
		{name: "a bond loses every carrier", monitor: "set_link eth2 off",
			want: "network.link.eth2.up=false network.link.bond0.up=false network.link.bond0.7.up=false"},
		{name: "a bond regains its carriers", monitor: "set_link eth1 on\n set_link eth2 on",
			want: "network.link.bond0.speed_mbps=2000 network.link.bond0.7.up=true"},
		{name: "a bond's MTU changes", shell: "ip link set bond0 mtu 1300",
			want: "network.link.bond0.mtu=1300 network.link.eth1.mtu=1300 network.link.bond0.7.mtu=1300"},
		{name: "a link leaves a bond", shell: "ip link set eth2 nomaster",
			want: "network.link.bond0.speed_mbps=1000 network.link.eth2.up=false network.link.eth2.mtu=1500"},
		{name: "a bond is deleted", shell: "ip link delete bond0", want: "!network.link.bond0. network.link.eth1.up=false"},
	}
}

// These use eth3.
func rdmaSteps() []step {
	return []step{
		{name: "a link for RDMA is enabled", shell: "modprobe -a crc32_generic rdma_rxe; ip link set eth3 up", want: "network.link.eth3.up=true"},
		{name: "an RDMA device is added", shell: "rdma link add rxe0 type rxe netdev eth3",
			want: "rdma.count=1 rdma.rxe0.links=eth3 rdma.rxe0.port.1.state=active rdma.rxe0.port.1.link_layer=ethernet rdma.rxe0.port.1.rate_gbps=2.5"},
		{name: "an RDMA port loses its carrier", monitor: "set_link eth3 off", want: "rdma.rxe0.port.1.state=down !rdma.rxe0.port.1.rate_gbps"},
		{name: "an RDMA port regains its carrier", monitor: "set_link eth3 on", want: "rdma.rxe0.port.1.state=active"},
		{name: "an RDMA port's rate changes", shell: "ethtool -s eth3 speed 40000 duplex full", want: "rdma.rxe0.port.1.rate_gbps=40"},
		{name: "an RDMA device is renamed", shell: "rdma dev set rxe0 name roce0", want: "rdma.roce0.port.1.state=active !rdma.rxe0."},
		{name: "an RDMA device's link is renamed", shell: "ip link set eth3 down; ip link set eth3 name storage0",
			want: "rdma.roce0.links=storage0 rdma.roce0.port.1.state=down"},
		{name: "an RDMA device is deleted", shell: "rdma link delete roce0", want: "!rdma. !unique.rdma."},
		{name: "a link gets its name back", shell: "ip link set storage0 name eth3", want: "network.link.eth3.up=false !network.link.storage0."},
	}
}
