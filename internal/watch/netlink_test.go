package watch

import (
	"os/exec"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// None of these is announced as a change of a link, an address or a route.
func TestNetworkSettingsAreWatched(t *testing.T) {
	ethtool := testenv.Program(t, "ethtool")
	testenv.NeedTapLinks(t)
	if !testenv.Isolate(t) {
		return
	}
	testenv.IP(t, "tuntap add tap0 mode tap")
	r := watching(t, hints{"links": {Network: true}})
	for _, cmd := range []*exec.Cmd{
		exec.Command(ethtool, "-s", "tap0", "speed", "25000", "duplex", "full"),
		exec.Command("ip", "-4", "rule", "add", "unreachable"),
		exec.Command("ip", "-6", "rule", "add", "unreachable"),
	} {
		r.await(t, "links netlink", func() { testenv.Must(t, cmd.Run()) })
	}
	for _, family := range []string{"ipv4", "ipv6"} {
		r.await(t, "links netlink", func() { testenv.Write(t, "/proc/sys/net/"+family+"/conf/tap0/ignore_routes_with_linkdown", "1") })
	}
}
