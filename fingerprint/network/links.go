package network

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// machine is one reading of a network namespace.
type machine struct {
	links       []*link // in index order
	defaultLink *link   // nil without a default route
	defaults    []route // of each family that was read, IPv4 first
}

type link struct {
	name          string
	index         int
	flags         uint32 // IFF_*
	mtu           int
	mac           net.HardwareAddr
	kind          string // "veth", "bond" and so on; empty for hardware
	peerElsewhere bool   // its other end or parent is in another namespace
	fromFixture   bool
	ignored       bool      // by ignore_links
	addresses     []address // in the kernel's order: IPv4 first, primary first
}

// up needs a carrier. IFF_RUNNING would follow that up to a second late.
func (l *link) up() bool       { return l.flags&unix.IFF_UP != 0 && l.flags&unix.IFF_LOWER_UP != 0 }
func (l *link) loopback() bool { return l.flags&unix.IFF_LOOPBACK != 0 }

// readMachine reads the IPv6 default route only if there is no IPv4 one, or if wantIPv6.
func readMachine(ctx context.Context, wantIPv6 bool) (*machine, error) {
	n := newRtnetlink()
	links, err := consistently(func() ([]*link, error) { return n.links(ctx) })
	if err != nil {
		return nil, fmt.Errorf("cannot list links: %w", err)
	}
	addresses, err := consistently(func() (map[int][]address, error) { return n.addresses(ctx) })
	if err != nil {
		return nil, fmt.Errorf("cannot list addresses: %w", err)
	}
	defaults, err := n.defaultRoutes(ctx, wantIPv6)
	if err != nil {
		return nil, fmt.Errorf("cannot list routes: %w", err)
	}
	slices.SortFunc(links, func(a, b *link) int { return a.index - b.index })
	m := &machine{links: links, defaults: defaults}
	for _, l := range links {
		l.addresses = addresses[l.index]
		if len(defaults) > 0 && l.index == slices.Min(defaults[0].links) {
			m.defaultLink = l
		}
	}
	return m, nil
}

func (n rtnetlink) links(ctx context.Context) ([]*link, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)))
	var links []*link
	err := n.ask(ctx, request, func(reply []byte) bool {
		links = append(links, parseLink(reply))
		return true
	})
	return links, err
}

func parseLink(reply []byte) *link {
	header := nl.DeserializeIfInfomsg(reply)
	l := &link{index: int(header.Index), flags: header.Flags}
	for attribute, value := range attributes(reply[unix.SizeofIfInfomsg:]) {
		switch attribute {
		case unix.IFLA_IFNAME:
			l.name = unix.ByteSliceToString(value)
		case unix.IFLA_MTU:
			l.mtu = int(uint32At(value, 0))
		case unix.IFLA_ADDRESS:
			// A tunnel puts its endpoint's IP address here.
			if header.Type == unix.ARPHRD_ETHER || header.Type == unix.ARPHRD_INFINIBAND {
				l.mac = slices.Clone(value)
			}
		case unix.IFLA_LINK_NETNSID:
			l.peerElsewhere = true
		case unix.IFLA_LINKINFO:
			for attribute, value := range attributes(value) {
				if attribute == unix.IFLA_INFO_KIND {
					l.kind = unix.ByteSliceToString(value)
				}
			}
		}
	}
	return l
}
