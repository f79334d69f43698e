package network

import (
	"errors"
	"fmt"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestDefaultRoute(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	addVeth(t, "a0", "192.0.2.10/24", "2001:db8:a::10/64")
	addVeth(t, "b0", "198.51.100.10/24", "2001:db8:b::10/64")
	var manyIPv4, manyIPv6 []string
	for i := range maxRoutes + 100 {
		manyIPv4 = append(manyIPv4, fmt.Sprintf("route add 10.%d.%d.0/24 dev a0", i/256, i%256))
		manyIPv6 = append(manyIPv6, fmt.Sprintf("route add 2001:db8:1:%x::/64 dev a0", i))
	}
	testenv.Write(t, "/proc/sys/net/ipv4/nexthop_compat_mode", "0")

	// Each step builds on the last.
	for _, step := range []struct {
		name, want string
		lines      []string
	}{
		{"another table", "", []string{"route add default dev a0 table 7", "route add ::/0 dev a0 table 7"}},
		{"blackhole", "", []string{"route add blackhole default metric 900"}},
		{"half of the addresses", "", []string{"route add 0.0.0.0/1 dev a0"}},
		{"IPv6 only", "b0", []string{"route add default via 2001:db8:b::1"}},
		{"IPv6 ECMP", "a0", []string{"route append default via 2001:db8:a::1"}},
		{"large IPv6 table, no default", "", append(manyIPv6, "route del ::/0")},
		{"large IPv6 table", "b0", []string{"route add default via 2001:db8:b::1"}},
		{"IPv4 wins", "a0", []string{"route add default dev a0 metric 500"}},
		{"lower metric, large table", "b0", append(manyIPv4, "route add default dev b0 metric 400")},
		{"ECMP", "a0", []string{"route add default metric 300 nexthop via 198.51.100.1 nexthop via 192.0.2.1"}},
		{"dead next hop", "b0", []string{"link set a0 down"}},
		{"next-hop object", "a0", []string{"link set a0 up", "nexthop add id 1 dev a0", "route add default nhid 1 metric 200"}},
	} {
		t.Run(step.name, func(t *testing.T) {
			testenv.IP(t, step.lines...)
			testenv.CheckResult(t, run(t, "/", setting.Client{}), facts{"network.interface": step.want})
		})
	}
}

func TestInterruptedDump(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	// Enough links for the dump to span several datagrams.
	var lines []string
	for i := range 100 {
		lines = append(lines, fmt.Sprintf("link add a%d type veth peer name b%[1]d", i))
	}
	testenv.IP(t, lines...)

	dumps := 0
	interrupt := func(times int) error {
		last := dumps + times
		_, err := consistently(func() (int, error) {
			request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
			request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
			dumps++
			seen := 0
			n := newRtnetlink()
			defer n.release()
			return 0, n.ask(t.Context(), request, func([]byte) bool {
				if seen++; seen == 1 && dumps <= last {
					testenv.IP(t, fmt.Sprintf("link add new%d type bridge", dumps))
				}
				return true
			})
		})
		return err
	}
	if err := interrupt(2); err != nil || dumps != 3 {
		t.Errorf("two interruptions: %d dumps, err = %v", dumps, err)
	}
	if err := interrupt(1000); !errors.Is(err, errInterrupted) {
		t.Errorf("endless interruptions: err = %v", err)
	}
}
