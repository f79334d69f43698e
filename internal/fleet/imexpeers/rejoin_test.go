package imexpeers

import (
	"errors"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// inIPMode runs a test on a node "a" whose daemon has the peers a, b and c.
func inIPMode(t *testing.T, test func(t *testing.T, a, b, c *testNode)) {
	testenv.FakeTime(t, func(t *testing.T) {
		shared := kv.NewLocal()
		a, b, c := newTestNode(t, shared, "a"), newTestNode(t, shared, "b"), newTestNode(t, shared, "c")
		a.expect("a,b,c", "start signal signal")
		a.settings.Mode = "ip"
		a.reload()
		a.expect("a,b,c", "restart")
		test(t, a, b, c)
	})
}

func (n *testNode) rejoin() {
	var err error
	n.identity.Lease, err = n.shared.Grant(n.t.Context(), time.Minute)
	testenv.Must(n.t, err)
	n.open()
}

func TestAfterAnOutageAMissingPeerHasTimeToRejoin(t *testing.T) {
	for name, outage := range map[string]func(a, b, c *testNode){
		"the watch outlasts it": func(a, b, c *testNode) {
			a.outage.Store(new(time.Now()))
			b.die()
			c.die()
		},
		"whorl restarts in it": func(a, b, c *testNode) {
			a.die()
			b.die()
			c.die()
			a.rejoin()
		},
		"etcd is wiped": func(a, b, c *testNode) {
			b.controller.Close()
			c.controller.Close()
			_, err := a.shared.Commit(a.t.Context(), nil, kv.Op{Key: root, Prefix: true, Delete: true})
			testenv.Must(a.t, err)
		},
	} {
		for peers, events := range map[string]string{"a,b,c": "", "a,c": "restart"} {
			t.Run(name+" "+peers, func(t *testing.T) {
				inIPMode(t, func(_ *testing.T, a, b, c *testNode) {
					outage(a, b, c)
					pass(5 * time.Second)
					a.shows("while the peers are missing", "a,b,c", "true")
					a.warns("keeping the peers b, c")
					c.rejoin()
					if events == "" {
						b.rejoin()
					}
					pass(minRejoinTime)
					a.shows("once their time is over", peers, "true")
					a.expect(peers, events)
				})
			})
		}
	}
}

func TestWithNoOutageADeadPeerIsDroppedAtOnce(t *testing.T) {
	inIPMode(t, func(_ *testing.T, a, b, _ *testNode) {
		b.die()
		pass(3 * time.Second)
		a.shows("once the daemon has restarted", "a,c", "true")
	})
}

func TestACopyOfAMachineDoesNotKeepItsFacts(t *testing.T) {
	testenv.FakeTime(t, func(t *testing.T) {
		n := newTestNode(t, kv.NewLocal(), "a")
		n.expect("a", "start")
		n.stopWhorl()
		n.identity, n.nameTaken, n.settings.Address = fleet.Identity{}, errors.New("the name is held"), "copy"
		n.open()
		n.shows("once the name is refused", "", "false")
		n.warns("cannot join the fleet: the name is held")
	})
}
