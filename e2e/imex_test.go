package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const otherHosts = "127.0.0.1 localhost\n# someone else's\n"

// tray is a machine whose IMEX daemon is the stand-in in testdata/imexd.
type tray struct {
	*machine
	agent *agent
}

func buildIMEXDaemon(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "imexd")
	if out, err := exec.Command("go", "build", noDWARF, "-buildvcs=false", "-o", path, "./testdata/imexd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

func newTray(t *testing.T, program, settings string) *tray {
	m := newMachine(t)
	m.write("hosts", otherHosts)
	m.write("whorl.d/10-imex.hcl", fmt.Sprintf(`
		daemon "imex" {
		  command = [%q, "$DIR/nodes", "$DIR/hosts", "$DIR"]
		  ready { socket = "$DIR/imexd.sock" }
		}
		imex { daemon = "imex", domain = "train", clique = "c1", slots = 4, nodes_file = "$DIR/nodes", hosts_file = "$DIR/hosts" }
		%s`, program, settings))
	return &tray{machine: m}
}

// resolved waits until the daemon's last lookup found these peers.
func (n *tray) resolved(peers string) {
	n.t.Helper()
	n.agent.expect("imex.peers="+peers, "imex.ready=true")
	testenv.Eventually(n.t, "the daemon resolves "+peers, func() bool { return strings.HasSuffix(n.read("imexd.log"), " "+peers+"\n") })
}

func (c etcdCluster) leader() *etcdMember {
	var leader *etcdMember
	testenv.Eventually(c[0].t, "etcd has a leader", func() bool {
		for _, member := range c {
			if response, err := http.Get(member.url + "/metrics"); err == nil {
				metrics, _ := io.ReadAll(response.Body)
				if _ = response.Body.Close(); strings.Contains(string(metrics), "\netcd_server_is_leader 1") {
					leader = member
				}
			}
		}
		return leader != nil
	})
	return leader
}

func (c etcdCluster) settings() string {
	return `endpoints = ["` + strings.Join(c.endpoints(), `", "`) + `"]`
}

func TestAnIMEXDomainOnEtcd(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	program, etcd := buildIMEXDaemon(t), startEtcd(t, 3)
	join := func(host int) *tray {
		n := newTray(t, program, fmt.Sprintf(`name = "n%d", imex { address = "192.0.2.%[1]d" }, fleet { %s, lease_ttl = "8s" }`, host, etcd.settings()))
		n.agent = n.start()
		n.agent.expect(fmt.Sprint("imex.peers~192.0.2.", host))
		return n
	}
	resolve := func(peers string, trays ...*tray) {
		t.Helper()
		for _, n := range trays {
			n.resolved(strings.ReplaceAll(peers, "#", "192.0.2."))
		}
	}
	n1, n2, n3 := join(1), join(2), join(3)
	resolve("#1,#2,#3", n1, n2, n3)

	n4 := join(4)
	n2.configure(`imex { address = "192.0.2.22" }`) // within the five seconds of the signal for n4
	n2.agent.reload()
	resolve("#1,#22,#3,#4", n1, n2, n3, n4)

	journal := n1.read("imexd.log")
	n3.agent.stop()
	n4.agent.kill()
	n1.agent.expect("imex.peers=192.0.2.1,192.0.2.22", "imex.ready=true")
	if n1.read("imexd.log") != journal {
		t.Error("peers that only left caused a signal")
	}
	n1.whorl(0, "fleet", "forget", "n4").prints(`IMEX domain "train"`)

	etcd.leader().kill()
	n5 := join(5) // it takes the forgotten slot,
	n6 := join(6) // and this one the dead node's
	resolve("#1,#22,#6,#5", n1, n2, n5, n6)

	for _, member := range etcd {
		member.kill()
	}
	n1.agent.expectState("imex_peers", client.StateDegraded, "keeping the last peers")
	n1.agent.expectNow("imex.peers=192.0.2.1,192.0.2.22,192.0.2.6,192.0.2.5", "imex.ready=true")
	for _, n := range []*tray{n1, n2, n5, n6} {
		if log := n.read("imexd.log"); strings.Count(log, "start") != 1 || strings.Contains(log, "killed") || strings.Contains(log, "dropped") {
			t.Errorf("a daemon was restarted, or signalled at a bad time:\n%s", log)
		}
	}

	// Without etcd, a restarted agent starts its daemon on the last peers.
	n1.agent.stop()
	n1.remove("imexd.log")
	n1.agent = n1.start()
	resolve("#1,#22,#6,#5", n1)
}

func TestStaticIMEXPeersInABindMountedHostsFile(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	n := newTray(t, buildIMEXDaemon(t), `imex { address = "192.0.2.1", peers = ["192.0.2.1"] }`)
	testenv.Must(t, syscall.Mount(n.write("outside", otherHosts), n.path("hosts"), "", syscall.MS_BIND, ""))
	defer func() { testenv.Must(t, syscall.Unmount(n.path("hosts"), syscall.MNT_DETACH)) }()
	n.agent = n.start()
	n.resolved("192.0.2.1")

	n.configure(`imex { peers = ["192.0.2.1", "", "2001:db8::3"] }`)
	n.agent.hangUp()
	n.resolved("192.0.2.1,2001:db8::3")
	contains(t, n.read("outside"), otherHosts+"# BEGIN whorl", "2001:db8::3\twhorl-imex-0002\n")

	n.configure(`imex { mode = "ip", peers = ["192.0.2.1", "192.0.2.2"] }`)
	n.agent.hangUp()
	n.resolved("192.0.2.1,192.0.2.2")
	if log := n.read("imexd.log"); log != "start 192.0.2.1\nsignal 192.0.2.1,2001:db8::3\nstart 192.0.2.1,192.0.2.2\n" {
		t.Errorf("the daemon saw:\n%s", log)
	}
}
