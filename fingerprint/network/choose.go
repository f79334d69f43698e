package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/setting"
)

// addPrimary reports the machine's own interface and address, and returns that
// link. A setting that fails does not fall back on the default route, since a
// wrong address is worse than none.
func (r *report) addPrimary(m *machine, client *setting.Client) *link {
	primary := m.defaultLink
	if client.NetworkInterface != "" {
		var err error
		if primary, err = m.resolve(client.NetworkInterface); err != nil {
			r.warn("network_interface %q: %v", client.NetworkInterface, err)
		}
	}
	if primary == nil {
		return nil
	}
	r.set("network.interface", primary.name)
	if address, holder := chooseAddress([]*link{primary}, nil, client); holder != nil {
		r.set("unique.network.ip-address", address.String())
	} else if client.NetworkInterface != "" {
		r.warn("network_interface %q: %s has no usable address; give it one or name another link", client.NetworkInterface, primary.name)
	}
	return primary
}

// addHostNetworks reports an address for each host_network, and returns the
// links that they select. Of blocks with one name, the first that matches wins.
func (r *report) addHostNetworks(m *machine, primary *link, client *setting.Client) []*link {
	if len(client.HostNetworks) == 0 {
		return nil
	}
	everyLink := m.byPreference(primary)
	var selected []*link
	for _, network := range client.HostNetworks {
		key := "unique.network.host_network." + network.Name + ".address"
		if r.Facts[key] != "" {
			continue
		}
		candidates := everyLink
		if network.Interface != "" {
			named, err := m.resolve(network.Interface)
			if err != nil {
				r.warn("host_network %q: interface %q: %v", network.Name, network.Interface, err)
				continue
			}
			candidates = []*link{named}
			selected = append(selected, named)
		}
		address, holder := chooseAddress(candidates, network.CIDRs, client)
		if holder == nil {
			r.warn("host_network %q: no address on this machine matches; check its cidr and interface", network.Name)
			continue
		}
		r.set(key, address.String())
		selected = append(selected, holder)
	}
	return selected
}

// byPreference orders links by how likely an operator is to mean them.
func (m *machine) byPreference(primary *link) []*link {
	var first, ordinary, last []*link
	for _, l := range m.links {
		switch {
		case l == primary:
			first = append(first, l)
		case l.loopback() || l.forContainers():
			last = append(last, l)
		default:
			ordinary = append(ordinary, l)
		}
	}
	return slices.Concat(first, ordinary, last)
}

// chooseAddress returns the first address within cidrs and the link that holds
// it, or a nil link. The preferred family goes first, and link-local last.
func chooseAddress(links []*link, cidrs []netip.Prefix, client *setting.Client) (netip.Addr, *link) {
	var best netip.Addr
	var holder *link
	for _, l := range links {
		for _, prefix := range l.addresses {
			address := prefix.Addr()
			within := func(cidr netip.Prefix) bool { return cidr.Contains(address) }
			if len(cidrs) > 0 && !slices.ContainsFunc(cidrs, within) || client.DisallowLinkLocal && address.IsLinkLocalUnicast() {
				continue
			}
			if holder == nil || rank(address, client.PreferredAddressFamily) < rank(best, client.PreferredAddressFamily) {
				best, holder = address, l
			}
		}
	}
	return best, holder
}

func rank(address netip.Addr, preferredFamily string) int {
	penalty := 0
	if address.IsLinkLocalUnicast() {
		penalty += 2
	}
	if preferredFamily == "ipv4" && !address.Is4() || preferredFamily == "ipv6" && address.Is4() {
		penalty++
	}
	return penalty
}

// resolve returns the one link that a name or a template stands for.
func (m *machine) resolve(setting string) (*link, error) {
	name := setting
	if strings.Contains(setting, "{{") {
		output, err := m.evaluate(setting)
		if err != nil {
			return nil, err
		}
		names := slices.Compact(strings.Fields(output))
		if len(names) == 0 {
			return nil, errors.New("the template matches no link; compare it with `ip address`")
		}
		if len(names) > 1 {
			return nil, fmt.Errorf("the template gives %d names, not one; narrow it or add `limit 1`", len(names))
		}
		name = names[0]
	}
	for _, l := range m.links {
		if l.name == name {
			return l, nil
		}
	}
	return nil, fmt.Errorf("there is no link named %q; name one that `ip link` lists", name)
}
