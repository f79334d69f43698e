package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/changed"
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
	master        int       // the index of its bridge, bond or the like
	parent        int       // the index of its parent or its other end, in this namespace
	addresses     []address // in the kernel's order: IPv4 first, primary first

	classified bool
	hidden     bool                // left out of the facts, unless a setting or the default route selects it
	result     *fingerprint.Result // its facts, once they have been made
}

// up needs a carrier. IFF_RUNNING would follow that up to a second late.
func (l *link) up() bool       { return l.flags&unix.IFF_UP != 0 && l.flags&unix.IFF_LOWER_UP != 0 }
func (l *link) loopback() bool { return l.flags&unix.IFF_LOOPBACK != 0 }

// readDefaults reads the IPv6 default route only if there is no IPv4 one, or if wantIPv6.
func (m *machine) readDefaults(ctx context.Context, n *rtnetlink, wantIPv6 bool) (err error) {
	if m.defaults, err = n.defaultRoutes(ctx, wantIPv6); err != nil {
		return fmt.Errorf("cannot list routes: %w", err)
	}
	if len(m.defaults) > 0 {
		if at, found := findLink(m.links, slices.Min(m.defaults[0].links)); found {
			m.defaultLink = m.links[at]
		}
	}
	return nil
}

func findLink(links []*link, index int) (at int, found bool) {
	return slices.BinarySearchFunc(links, index, func(l *link, index int) int { return l.index - index })
}

// everyLink stands for an index in a request.
const everyLink = 0

// allLinks returns them in index order.
func (n *rtnetlink) allLinks(ctx context.Context) ([]*link, error) {
	links, err := n.linksWithAddresses(ctx, everyLink)
	slices.SortFunc(links, func(a, b *link) int { return a.index - b.index })
	return links, err
}

// updateLinks returns the known links, with those of some indexes read again. So are their masters,
// peers, parents and children, since the kernel changes those with no event, or a late one.
func (n *rtnetlink) updateLinks(ctx context.Context, known []*link, named map[int]bool) ([]*link, error) {
	links, speedsChanged, related := slices.Clone(known), false, map[int]bool{}
	// update returns the link as it was and as it is, where it was or is.
	update := func(index int) ([]*link, error) {
		now, err := n.linksWithAddresses(ctx, index)
		if answer, _ := errors.AsType[refusal](err); err != nil && answer.Errno != unix.ENODEV {
			return nil, err
		}
		start, found := findLink(links, index)
		end := start + oneIf(found)
		readings := slices.Concat(links[start:end], now)
		links, speedsChanged = slices.Replace(links, start, end, now...), speedsChanged || mayChangeOtherSpeeds(readings)
		return readings, nil
	}
	for index := range named {
		readings, err := update(index)
		if err != nil {
			return nil, err
		}
		for _, l := range readings {
			related[l.master], related[l.parent] = true, true
		}
	}
	for _, l := range links {
		if l.parent != 0 && named[l.parent] {
			related[l.index] = true
		}
	}
	maps.DeleteFunc(related, func(index int, _ bool) bool { return index == 0 || named[index] })
	if len(related) > changed.MaxNames {
		return n.allLinks(ctx)
	}
	for index := range related {
		if _, err := update(index); err != nil {
			return nil, err
		}
	}
	if speedsChanged {
		for _, l := range links {
			if l.kind != "veth" { // whose speed is fixed
				l.result = nil
			}
		}
	}
	return links, nil
}

// mayChangeOtherSpeeds takes one link as it was and as it is. Bonds, bridges, VLANs and the like take
// their speed from the links below them, and have no event of their own for that.
func mayChangeOtherSpeeds(readings []*link) bool {
	return slices.ContainsFunc(readings, func(l *link) bool { return l.kind == "" || l.master != 0 || l.up() != readings[0].up() })
}

func (n *rtnetlink) linksWithAddresses(ctx context.Context, index int) ([]*link, error) {
	links, err := consistently(func() ([]*link, error) { return n.links(ctx, index) })
	if err != nil {
		return nil, fmt.Errorf("cannot list links: %w", err)
	}
	addresses, err := consistently(func() (map[int][]address, error) { return n.addresses(ctx, index) })
	if err != nil {
		return nil, fmt.Errorf("cannot list addresses: %w", err)
	}
	for _, l := range links {
		l.addresses = addresses[l.index]
	}
	return links, nil
}

func (n *rtnetlink) links(ctx context.Context, index int) ([]*link, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP*oneIf(index == everyLink))
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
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
		case unix.IFLA_MASTER:
			l.master = int(uint32At(value, 0))
		case unix.IFLA_LINK:
			l.parent = int(uint32At(value, 0))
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
	if l.peerElsewhere {
		l.parent = 0
	}
	return l
}
