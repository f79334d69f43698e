package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/setting"
)

// addPrimary reports the machine's own interface and address, and returns that link.
// A network_interface that fails does not fall back on the default route, since a
// wrong address is worse than none.
func (r *report) addPrimary(m *machine, client *setting.Client, preferred []netip.Prefix) *link {
	named := client.NetworkInterface != ""
	primary, label := m.defaultLink, ""
	if named {
		var err error
		if primary, label, err = m.resolve(client.NetworkInterface); err != nil {
			r.Warn("network_interface %q: %v", client.NetworkInterface, err)
			return nil
		}
	}
	var candidates []candidate
	if label != "" {
		candidates = withLabel(m.candidatesOn(primary), label)
	} else if primary != nil {
		candidates = append(m.candidatesOn(primary), m.standIns(primary, named)...)
	}
	chosen, found := best(candidates, client)

	if len(preferred) > 0 {
		var elsewhere []candidate
		if !named {
			elsewhere = m.candidatesOn(slices.DeleteFunc(m.byPreference(primary), func(l *link) bool { return l.hidden })...)
		}
		if c, other, ok := bestPreferred(preferred, candidates, elsewhere, client); ok {
			if chosen, found = c, true; other {
				primary = c.holder
			}
		} else {
			r.Warn("network.prefer_cidr: no address that the node may use is in %v, so it has no effect; compare it with `ip address` and network_interface", preferred)
		}
	}
	if primary == nil {
		return nil
	}
	r.Set("network.interface", primary.name)
	if found {
		r.Set("unique.network.ip-address", chosen.Addr().String())
	} else if named {
		r.Warn("network_interface %q: %s has no usable address; give it one or name another link", client.NetworkInterface, primary.name)
	}
	return primary
}

// bestPreferred chooses within the first network that holds a candidate, and says
// whether it had to look beyond the primary link's own.
func bestPreferred(cidrs []netip.Prefix, own, elsewhere []candidate, client *setting.Client) (c candidate, other, found bool) {
	for _, cidr := range cidrs {
		if c, found = best(within(own, cidr), client); found {
			return c, false, true
		}
		if c, found = best(within(elsewhere, cidr), client); found {
			return c, true, true
		}
	}
	return c, false, false
}

// standIns returns the addresses of other links that the machine uses on this one: the
// src of a default route through it, and those on loopback, where a routed host keeps its
// own. A link that the operator named takes a src only for lack of an address.
func (m *machine) standIns(l *link, named bool) []candidate {
	var standIns []candidate
	for _, holder := range m.links {
		if holder == l {
			continue
		}
		for _, a := range holder.addresses {
			isSource := slices.ContainsFunc(m.defaults, func(r route) bool { return r.source == a.Addr() && slices.Contains(r.links, l.index) })
			if isSource || !named && holder.loopback() && a.reach() == reachRouted {
				standIns = append(standIns, candidate{address: a, holder: holder, routeSource: isSource, borrowed: named || !isSource})
			}
		}
	}
	return standIns
}

// withLabel returns all the candidates for an empty label.
func withLabel(candidates []candidate, label string) []candidate {
	return slices.DeleteFunc(candidates, func(c candidate) bool { return label != "" && c.label != label })
}

// addHostNetworks reports an address for each host_network, and returns the
// links that they select. Of blocks with one name, the first that matches wins.
func (r *report) addHostNetworks(m *machine, primary *link, client *setting.Client) []*link {
	if len(client.HostNetworks) == 0 {
		return nil
	}
	everyAddress := m.candidatesOn(m.byPreference(primary)...)
	var selected []*link
	for _, network := range client.HostNetworks {
		key := "unique.network.host_network." + network.Name + ".address"
		if r.Facts[key] != "" {
			continue
		}
		candidates := everyAddress
		if network.Interface != "" {
			named, label, err := m.resolve(network.Interface)
			if err != nil {
				r.Warn("host_network %q: interface %q: %v", network.Name, network.Interface, err)
				continue
			}
			candidates = withLabel(m.candidatesOn(named), label)
			selected = append(selected, named)
		}
		if len(network.CIDRs) > 0 {
			candidates = within(candidates, network.CIDRs...)
		}
		chosen, found := best(candidates, client)
		if !found {
			r.Warn("host_network %q: no address on this machine matches; check its cidr and interface", network.Name)
			continue
		}
		r.Set(key, chosen.Addr().String())
		selected = append(selected, chosen.holder)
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
		case l.loopback() || l.hidden:
			last = append(last, l)
		default:
			ordinary = append(ordinary, l)
		}
	}
	return slices.Concat(first, ordinary, last)
}

// resolve returns the one link that a name or a template stands for. If the name is an
// address label, such as "eth0:1", it returns that too.
func (m *machine) resolve(setting string) (*link, string, error) {
	name := setting
	if strings.Contains(setting, "{{") {
		output, err := m.evaluate(setting)
		if err != nil {
			return nil, "", err
		}
		names := slices.Compact(strings.Fields(output))
		if len(names) == 0 {
			return nil, "", errors.New("the template matches no link; compare it with `ip address`")
		}
		if len(names) > 1 {
			return nil, "", fmt.Errorf("the template gives %d names, not one; narrow it or add `limit 1`", len(names))
		}
		name = names[0]
	}
	for _, l := range m.links {
		if l.name == name {
			return l, "", nil
		}
	}
	for _, l := range m.links {
		if slices.ContainsFunc(l.addresses, func(a address) bool { return a.label == name }) {
			return l, name, nil
		}
	}
	return nil, "", fmt.Errorf("there is no link named %q; name a link or a label that `ip address` lists", name)
}
