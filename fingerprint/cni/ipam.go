package cni

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"
)

// maxRanges bounds the search for overlaps, which compares every pair.
const maxRanges = 1000

// inspectIPAM is for the IPAM plugin that c calls, which is given c's whole config.
func (c call) inspectIPAM(name string) {
	// azure-vnet asks a daemon for addresses when it is told "azure-cns".
	if name == "" || c.candidate.settings.ignores(name) || name == "azure-cns" && c.name == "azure-vnet" {
		return
	}
	// Another plugin may add to the section before it passes it on.
	complete := isReference(c.name)
	c.name, c.role = name, roleIPAM
	c.candidate.needs = append(c.candidate.needs, c.need)
	switch name {
	case "host-local":
		c.inspectHostLocal(complete)
	case "static":
		c.inspectStatic(complete)
	case "dhcp":
		var conf struct {
			IPAM struct{ DaemonSocketPath string }
		}
		if c.decode(&conf) {
			socket := cmp.Or(conf.IPAM.DaemonSocketPath, "/run/cni/dhcp.sock")
			if c.isHidden(socket) && c.host.isPartial() {
				c.doubtf("needs its daemon, and %.200s is not mounted", c.host.join(filepath.Dir(socket)))
			} else {
				c.requireSocket(socket)
			}
		}
	}
}

// addressRange is one of host-local's ranges, as written.
type addressRange struct {
	Subnet     string `json:"subnet"`
	RangeStart string `json:"rangeStart"`
	RangeEnd   string `json:"rangeEnd"`
	Gateway    string `json:"gateway"`
}

func (c call) inspectHostLocal(complete bool) {
	if !complete && bytes.Contains(bytes.ToLower(c.data), []byte(`"usepodcidr`)) {
		return // Calico puts the node's subnet there
	}
	var conf struct {
		IPAM struct {
			addressRange
			Ranges     [][]addressRange `json:"ranges"`
			Routes     []types.Route    `json:"routes"`
			ResolvConf string           `json:"resolvConf"`
			DataDir    string           `json:"dataDir"`
		} `json:"ipam"`
		RuntimeConfig struct {
			IPRanges [][]addressRange `json:"ipRanges"`
		} `json:"runtimeConfig"`
	}
	if !c.decode(&conf) {
		return
	}
	if dir := cmp.Or(conf.IPAM.DataDir, "/var/lib/cni/networks"); c.candidate.settings.attaches() && c.host.isPartial() && !c.host.shares(dir) {
		c.candidate.untestable = fmt.Sprintf("whorl's %.200s is not the machine's, so host-local could give it an address that is in use", dir)
	}
	sets := slices.Concat(conf.RuntimeConfig.IPRanges, conf.IPAM.Ranges)
	if conf.IPAM.Subnet != "" {
		sets = append(sets, []addressRange{conf.IPAM.addressRange})
	}
	switch {
	case len(sets) > 0:
		if err := checkRangeSets(sets, c.version); err != nil {
			c.faultf("%v", err)
		}
	case c.conf.Capabilities["ipRanges"]:
		c.candidate.untestable = "only the runtime knows its address ranges"
	case complete:
		c.faultf(`has no "subnet" or "ranges"`)
	}
	if conf.IPAM.ResolvConf != "" {
		c.requireFile(conf.IPAM.ResolvConf)
	}
}

// checkRangeSets applies host-local's rules. A container gets one address from each set.
func checkRangeSets(sets [][]addressRange, cniVersion string) error {
	type span struct{ first, last netip.Addr }
	var spans []span
	setsOfFamily := map[bool]int{}
	for _, set := range sets {
		if len(set) == 0 {
			return errors.New(`has an empty list in "ranges"`)
		}
		for i, r := range set {
			first, last, err := r.bounds()
			if err != nil {
				return err
			}
			if i > 0 && first.Is4() != spans[len(spans)-1].first.Is4() {
				return errors.New(`has IPv4 and IPv6 in one list of "ranges"; give each its own`)
			}
			for _, other := range spans[:min(len(spans), maxRanges)] {
				if !last.Less(other.first) && !other.last.Less(first) {
					return fmt.Errorf("has ranges that overlap: %s-%s and %s-%s", other.first, other.last, first, last)
				}
			}
			spans = append(spans, span{first, last})
		}
		setsOfFamily[spans[len(spans)-1].first.Is4()]++
	}
	if several, _ := version.GreaterThanOrEqualTo(cniVersion, "0.3.0"); !several && max(setsOfFamily[true], setsOfFamily[false]) > 1 {
		return fmt.Errorf("gives several addresses of one family, which CNI version %.40q cannot hold", cniVersion)
	}
	return nil
}

// bounds returns the first and the last address that the range hands out.
func (r addressRange) bounds() (first, last netip.Addr, err error) {
	subnet, err := netip.ParsePrefix(r.Subnet)
	switch {
	case err != nil:
		return first, last, fmt.Errorf(`has "subnet" %.80q, which is not an address and a prefix length`, r.Subnet)
	case subnet.Bits() > subnet.Addr().BitLen()-2:
		return first, last, fmt.Errorf(`has "subnet" %q, which is too small to give an address`, r.Subnet)
	case subnet != subnet.Masked():
		return first, last, fmt.Errorf(`has "subnet" %q, which has host bits set; write %s`, r.Subnet, subnet.Masked())
	}
	first, last = subnet.Addr().Next(), lastAddress(subnet)
	gateway := first
	for _, setting := range []struct {
		key, text string
		into      *netip.Addr
	}{{"rangeStart", r.RangeStart, &first}, {"rangeEnd", r.RangeEnd, &last}, {"gateway", r.Gateway, &gateway}} {
		if setting.text == "" {
			continue
		}
		address, err := netip.ParseAddr(setting.text)
		// Releases differ on a gateway outside the subnet.
		if err != nil || setting.key != "gateway" && !subnet.Contains(address.Unmap()) {
			return first, last, fmt.Errorf("has %q %.80q, which is not an address in %s", setting.key, setting.text, subnet)
		}
		*setting.into = address.Unmap()
	}
	if first == last && last == gateway {
		return first, last, fmt.Errorf("has a range that holds only its gateway, %s", gateway)
	}
	if last.Less(first) {
		return first, last, fmt.Errorf("has a range that starts at %s, after its end at %s", first, last)
	}
	return first, last, nil
}

// lastAddress leaves out IPv4's broadcast address.
func lastAddress(subnet netip.Prefix) netip.Addr {
	octets := subnet.Addr().AsSlice()
	for bit := subnet.Bits(); bit < 8*len(octets); bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	if last.Is4() {
		return last.Prev()
	}
	return last
}

func (c call) inspectStatic(complete bool) {
	var conf struct {
		IPAM struct {
			Addresses []struct{ Address string } `json:"addresses"`
			Routes    []types.Route              `json:"routes"`
		} `json:"ipam"`
		Args          struct{ CNI struct{ IPs []string } }
		RuntimeConfig struct{ IPs []string }
	}
	c.candidate.untestable = "its static address may be a container's already"
	if !c.decode(&conf) || len(conf.Args.CNI.IPs)+len(conf.RuntimeConfig.IPs) > 0 {
		return
	}
	for _, entry := range conf.IPAM.Addresses {
		if _, err := netip.ParsePrefix(entry.Address); err != nil {
			c.faultf(`has "address" %.80q, which is not an address and a prefix length`, entry.Address)
		}
	}
	// A Nomad job can pass an address in CNI_ARGS.
	if complete && len(conf.IPAM.Addresses) == 0 && !c.conf.Capabilities["ips"] && c.runtime != nomad {
		c.faultf(`has no "addresses"`)
	}
}
