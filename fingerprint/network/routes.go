package network

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// maxRoutes is how many routes are worth reading in search of the default one.
// IPv6 dumps it last, and a router has hundreds of thousands.
const maxRoutes = 2000

type route struct {
	destination netip.Addr // invalid for a default route
	source      netip.Addr // its src, if it has one
	isDefault   bool
	metric      uint32
	links       []int // of the live next hops
	opaque      bool  // it names a next-hop object, and no link
}

// defaultRoutes returns the main table's default routes, IPv4 first. Each has a link.
// It stops at the first unless both families are wanted.
func (n *rtnetlink) defaultRoutes(ctx context.Context, both bool) ([]route, error) {
	var found []route
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		r, err := consistently(func() (route, error) { return n.defaultRouteOf(ctx, family) })
		if err != nil && !noRoute(err) {
			return nil, err
		}
		if len(r.links) > 0 {
			if found = append(found, r); !both {
				break
			}
		}
	}
	return found, nil
}

// noRoute reports whether the kernel answered that there is no such table, family or
// route. The last three answers are those of blackhole, prohibit and throw routes.
func noRoute(err error) bool {
	answer, refused := errors.AsType[refusal](err)
	return refused && slices.Contains([]unix.Errno{
		unix.ENOENT, unix.EAFNOSUPPORT, unix.EOPNOTSUPP, unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EINVAL, unix.EACCES, unix.EAGAIN,
	}, answer.Errno)
}

func (n *rtnetlink) defaultRouteOf(ctx context.Context, family uint8) (route, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	request.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: family, Table: unix.RT_TABLE_MAIN}})
	var defaults []route
	seen := 0
	err := n.ask(ctx, request, func(reply []byte) bool {
		if header := nl.DeserializeRtMsg(reply); header.Family != family || header.Table != unix.RT_TABLE_MAIN {
			return true
		}
		r := parseRoute(reply)
		if r.isDefault && (r.opaque || len(r.links) > 0) {
			defaults = append(defaults, r)
		}
		seen++
		// IPv4 is dumped in order of address, so its default routes come first.
		pastDefaults := r.destination.Is4() && !r.destination.IsUnspecified()
		return !pastDefaults && seen < maxRoutes
	})
	if err != nil || len(defaults) == 0 && seen < maxRoutes {
		return route{}, err
	}
	var lowest route
	if len(defaults) > 0 {
		lowest = slices.MinFunc(defaults, func(a, b route) int { return cmp.Compare(a.metric, b.metric) })
	}
	if len(lowest.links) == 0 {
		lowest.links, err = n.lookUpDefault(ctx, family)
	}
	return lowest, err
}

// lookUpDefault asks which way an unassigned address would go. Nothing is sent.
// It is only a fallback, because policy rules and broad routes can change the answer.
func (n *rtnetlink) lookUpDefault(ctx context.Context, family uint8) ([]int, error) {
	unassigned := netip.MustParseAddr("240.0.0.1")
	if family == unix.AF_INET6 {
		unassigned = netip.MustParseAddr("4000::1")
	}
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, 0)
	request.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: family, Dst_len: uint8(unassigned.BitLen())}})
	request.AddData(nl.NewRtAttr(unix.RTA_DST, unassigned.AsSlice()))
	var links []int
	err := n.ask(ctx, request, func(reply []byte) bool {
		links = parseRoute(reply).links
		return false
	})
	return links, err
}

func parseRoute(reply []byte) route {
	header := nl.DeserializeRtMsg(reply)
	r := route{isDefault: header.Dst_len == 0 && header.Tos == 0 && header.Type == unix.RTN_UNICAST}
	named := false
	for attribute, value := range attributes(reply[unix.SizeofRtMsg:]) {
		switch attribute {
		case unix.RTA_DST:
			r.destination, _ = netip.AddrFromSlice(value)
		case unix.RTA_PREFSRC:
			r.source, _ = netip.AddrFromSlice(value)
		case unix.RTA_PRIORITY:
			r.metric = uint32At(value, 0)
		case unix.RTA_OIF:
			named = true
			if header.Flags&unix.RTNH_F_DEAD == 0 {
				r.links = append(r.links, int(uint32At(value, 0)))
			}
		case unix.RTA_MULTIPATH:
			named = true
			for hop := range records(value, unix.SizeofRtNexthop) {
				if flags, index := hop[2], uint32At(hop, 4); flags&unix.RTNH_F_DEAD == 0 {
					r.links = append(r.links, int(index))
				}
			}
		}
	}
	r.opaque = !named
	return r
}
