package network

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/setting"
)

// address is one address of a link.
type address struct {
	netip.Prefix
	flags uint8  // IFA_F_*
	scope uint8  // RT_SCOPE_*
	label string // IPv4 only: the link's name, or an alias such as "eth0:1"
	order int    // in the kernel's list for its link
}

// addresses returns the lasting addresses of one link or of all, by link index.
func (n *rtnetlink) addresses(ctx context.Context, index int) (map[int][]address, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETADDR, unix.NLM_F_DUMP)
	filter := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	filter.Index = uint32(index)
	request.AddData(filter)
	byLink := map[int][]address{}
	err := n.ask(ctx, request, func(reply []byte) bool {
		header := nl.DeserializeIfAddrmsg(reply)
		// Temporary addresses rotate. In IPv4 the same bit only means "secondary".
		if header.Family == unix.AF_INET6 && header.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0 {
			return true
		}
		var own netip.Addr
		var label string
		for attribute, value := range attributes(reply[unix.SizeofIfAddrmsg:]) {
			switch {
			// Beside IFA_LOCAL, IFA_ADDRESS is the peer's.
			case attribute == unix.IFA_LOCAL, attribute == unix.IFA_ADDRESS && !own.IsValid():
				own, _ = netip.AddrFromSlice(value)
			case attribute == unix.IFA_LABEL:
				label = unix.ByteSliceToString(value)
			}
		}
		// "ip address add ... autojoin" lists a multicast group as an address.
		if own.IsValid() && !own.IsMulticast() {
			index := int(header.Index)
			byLink[index] = append(byLink[index], address{netip.PrefixFrom(own, int(header.Prefixlen)), header.Flags, header.Scope, label, len(byLink[index])})
		}
		return true
	})
	return byLink, err
}

// reach says who can use an address, widest first.
type reach int

const (
	reachRouted   reach = iota
	reachBorrowed       // routed, but only standing in for a link that has no such address
	reachNearby         // scope link, or a loopback address
	reachLinkLocal
	reachHost
)

func (a address) reach() reach {
	switch {
	case a.Addr().IsLoopback():
		return reachNearby
	case a.scope >= unix.RT_SCOPE_HOST:
		return reachHost
	case a.Addr().IsLinkLocalUnicast():
		return reachLinkLocal
	case a.scope == unix.RT_SCOPE_LINK:
		return reachNearby
	}
	return reachRouted
}

// A candidate is an address that a setting allows.
type candidate struct {
	address
	holder      *link
	position    int  // of its link among those searched
	routeSource bool // a default route names it as src
	borrowed    bool
}

// candidatesOn returns the addresses of links, in their order.
func (m *machine) candidatesOn(links ...*link) []candidate {
	var candidates []candidate
	for position, l := range links {
		for _, a := range l.addresses {
			isSource := slices.ContainsFunc(m.defaults, func(r route) bool { return r.source == a.Addr() })
			candidates = append(candidates, candidate{address: a, holder: l, position: position, routeSource: isSource})
		}
	}
	return candidates
}

// within returns the candidates that are in one of the networks.
func within(candidates []candidate, cidrs ...netip.Prefix) []candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool {
		return !slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(c.Addr()) })
	})
}

// best returns the candidate that ranks first. Of equals, it is the earlier.
func best(candidates []candidate, client *setting.Client) (winner candidate, found bool) {
	for _, c := range candidates {
		if client.DisallowLinkLocal && c.Addr().IsLinkLocalUnicast() {
			continue
		}
		if !found || slices.Compare(c.rank(client.PreferredAddressFamily), winner.rank(client.PreferredAddressFamily)) < 0 {
			winner, found = c, true
		}
	}
	return winner, found
}

// rank lists what counts against a candidate, the most important first.
func (c candidate) rank(preferredFamily string) []int {
	reach, is4 := c.reach(), c.Addr().Is4()
	if c.borrowed {
		reach = max(reach, reachBorrowed)
	}
	// An optimistic address is tentative too, but may be used.
	tentative := c.flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_OPTIMISTIC) == unix.IFA_F_TENTATIVE
	return []int{
		int(reach),
		oneIf(preferredFamily == "ipv4" && !is4 || preferredFamily == "ipv6" && is4),
		c.position,
		oneIf(!c.routeSource && (tentative || c.flags&unix.IFA_F_DEPRECATED != 0)),
		oneIf(!is4),
		oneIf(!c.routeSource),
		int(c.scope),
		oneIf(cmp.Or(c.label, c.holder.name) != c.holder.name),
		// A /128 is a floating address, unless it has a lifetime as one from DHCPv6 does.
		oneIf(!is4 && c.IsSingleIP() && c.flags&unix.IFA_F_PERMANENT != 0),
		// IPv6 lists the newest first, and a new address must not displace the link's own.
		-c.order * oneIf(!is4),
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
