package setting

import (
	"fmt"
	"net/netip"
)

// ParseCIDR reads a network, and drops any host bits.
func ParseCIDR(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf(`cannot hold %q; write an address and a prefix length, such as "192.0.2.0/24"`, text)
	}
	return prefix.Masked(), nil
}
