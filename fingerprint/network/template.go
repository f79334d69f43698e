package network

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"text/template"

	"github.com/hashicorp/go-sockaddr"
	socktemplate "github.com/hashicorp/go-sockaddr/template"
	"golang.org/x/sys/unix"
)

// evaluate runs a go-sockaddr template over this reading. It replaces the
// library's functions that would run `ip route`, some once for each comparison
// of a sort.
func (m *machine) evaluate(text string) (string, error) {
	all := m.ifAddrs()
	private := func() (sockaddr.IfAddrs, error) { return m.forwardable(all, sockaddr.IncludeIfs) }
	public := func() (sockaddr.IfAddrs, error) { return m.forwardable(all, sockaddr.ExcludeIfs) }
	parsed, err := template.New("sockaddr").Option("missingkey=error").
		Funcs(socktemplate.FilterFuncs).
		Funcs(socktemplate.HelperFuncs).
		Funcs(template.FuncMap{
			"GetAllInterfaces": func() sockaddr.IfAddrs { return slices.Clone(all) },
			"GetDefaultInterfaces": func() sockaddr.IfAddrs {
				return slices.DeleteFunc(slices.Clone(all), func(a sockaddr.IfAddr) bool { return !m.onDefaultLink(&a) })
			},
			"GetPrivateInterfaces": private,
			"GetPublicInterfaces":  public,
			"GetPrivateIP":         func() (string, error) { return firstAddress(private()) },
			"GetPublicIP":          func() (string, error) { return firstAddress(public()) },
			"sort":                 m.sortIfAddrs,
		}).Parse(text)
	if err != nil {
		return "", err
	}
	var output strings.Builder
	err = parsed.Execute(&output, all)
	return output.String(), err
}

func (m *machine) ifAddrs() sockaddr.IfAddrs {
	var all sockaddr.IfAddrs
	for _, l := range m.links {
		iface := net.Interface{Index: l.index, MTU: l.mtu, Name: l.name, HardwareAddr: l.mac, Flags: netFlags(l.flags)}
		for _, own := range l.addresses {
			if address, err := sockaddr.NewIPAddr(own.String()); err == nil {
				all = append(all, sockaddr.IfAddr{SockAddr: address, Interface: iface})
			}
		}
	}
	return all
}

func netFlags(kernel uint32) net.Flags {
	flag := func(bit uint32, meaning net.Flags) net.Flags {
		if kernel&bit == 0 {
			return 0
		}
		return meaning
	}
	return flag(unix.IFF_UP, net.FlagUp) | flag(unix.IFF_RUNNING, net.FlagRunning) |
		flag(unix.IFF_BROADCAST, net.FlagBroadcast) | flag(unix.IFF_MULTICAST, net.FlagMulticast) |
		flag(unix.IFF_LOOPBACK, net.FlagLoopback) | flag(unix.IFF_POINTOPOINT, net.FlagPointToPoint)
}

type ifFilter func(selector, value string, addresses sockaddr.IfAddrs) (sockaddr.IfAddrs, error)

// forwardable returns the routable addresses of enabled links, best first, with
// the private ones included or excluded.
func (m *machine) forwardable(all sockaddr.IfAddrs, filterPrivate ifFilter) (sockaddr.IfAddrs, error) {
	// The library's "forwardable" flag rebuilds its table of RFCs for each address.
	_, routable, err := sockaddr.IfByRFC(sockaddr.ForwardingBlacklistRFC, all)
	if err != nil {
		return nil, err
	}
	routable = slices.DeleteFunc(routable, func(a sockaddr.IfAddr) bool { return a.Flags&net.FlagUp == 0 })
	if routable, err = filterPrivate("rfc", "6890", routable); err != nil {
		return nil, err
	}
	return m.sortIfAddrs("default,type,size", routable)
}

func firstAddress(addresses sockaddr.IfAddrs, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return sockaddr.IfAttrs("address", addresses)
}

func (m *machine) onDefaultLink(address *sockaddr.IfAddr) bool {
	return m.defaultLink != nil && address.Name == m.defaultLink.name
}

// sortIfAddrs is stable, unlike the library's sort, so a tie does not fall
// differently when a container starts.
func (m *machine) sortIfAddrs(clauses string, addresses sockaddr.IfAddrs) (sockaddr.IfAddrs, error) {
	var order []sockaddr.CmpIfAddrFunc
	for clause := range strings.SplitSeq(clauses, ",") {
		key, descending := strings.CutPrefix(strings.ToLower(strings.TrimSpace(clause)), "-")
		compare := m.comparison(strings.TrimPrefix(key, "+"))
		switch {
		case compare == nil:
			return nil, fmt.Errorf("cannot sort by %q; use address, default, name, port, private, size or type", clause)
		case descending:
			order = append(order, func(a, b *sockaddr.IfAddr) int { return compare(b, a) })
		default:
			order = append(order, compare)
		}
	}
	return slices.SortedStableFunc(slices.Values(addresses), func(a, b sockaddr.IfAddr) int {
		for _, compare := range order {
			if result := compare(&a, &b); result != 0 {
				return result
			}
		}
		return 0
	}), nil
}

func (m *machine) comparison(key string) sockaddr.CmpIfAddrFunc {
	switch key {
	case "address":
		return sockaddr.AscIfAddress
	case "name":
		return sockaddr.AscIfName
	case "port":
		return sockaddr.AscIfPort
	case "private":
		return sockaddr.AscIfPrivate
	case "size":
		return sockaddr.AscIfNetworkSize
	case "type":
		return sockaddr.AscIfType
	case "default":
		return func(a, b *sockaddr.IfAddr) int {
			switch {
			case m.onDefaultLink(a) == m.onDefaultLink(b):
				return 0
			case m.onDefaultLink(a):
				return -1
			}
			return 1
		}
	}
	return nil
}
