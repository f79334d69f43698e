package network

import (
	"slices"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The kernel always sends a whole header, so only what follows it varies.
func FuzzNetlinkAttributes(f *testing.F) {
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(unix.IFLA_INFO_KIND, nl.ZeroTerminated("veth"))
	f.Add(slices.Concat(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated("eth0")).Serialize(), info.Serialize()))
	f.Add(nl.NewRtAttr(unix.RTA_MULTIPATH, []byte{8, 0, 0, 0, 2, 0, 0, 0, 9, 0}).Serialize())
	f.Fuzz(func(t *testing.T, data []byte) {
		size := 0
		for _, value := range attributes(data) {
			size += unix.SizeofRtAttr + len(value)
		}
		l := parseLink(append(make([]byte, unix.SizeofIfInfomsg), data...))
		r := parseRoute(append(make([]byte, unix.SizeofRtMsg), data...))
		if size > len(data) || len(l.name)+len(l.kind) > size || r.opaque && len(r.links) > 0 {
			t.Errorf("%d bytes gave %d of attributes, the link %+v and the route %+v", len(data), size, l, r)
		}
	})
}
