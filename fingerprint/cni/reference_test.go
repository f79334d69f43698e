package cni

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	pool     = `"ipam":{"type":"host-local","subnet":"10.9.0.0/24"}`
	afterPtp = `"type":"ptp",` + pool + `},{`
)

func hostLocal(settings string) string {
	return `"type":"ptp","ipam":{"type":"host-local",` + settings + `}`
}

// addCase is the inside of a list of plugins, and a part of whorl's reason, or "" for ready.
type addCase struct{ plugins, reason string }

func addCases() []addCase {
	return []addCase{
		{`"type":"loopback"`, ""},

		{`"type":"bridge"`, ""},
		{`"type":"bridge","bridge":"br0","isGateway":true,` + pool, ""},
		{`"type":"bridge","bridge":"e0"`, "is a link but not a bridge"},
		{`"type":"bridge","bridge":"sixteen-letters-"`, `has "bridge" "sixteen-letters-"`},
		{`"type":"bridge","bridge":"br1","mtu":10`, `has "mtu" 10`},
		{`"type":"bridge","mtu":"1500"`, `"mtu" holds a JSON string where a number belongs`},
		{`"type":"bridge","vlan":5000`, `has "vlan" 5000`},
		{`"type":"bridge","hairpinMode":true,"promiscMode":true`, "has both"},

		{`"type":"ptp",` + pool, ""},
		{`"type":"ptp"`, `has no "ipam"`},

		{`"type":"macvlan","master":"e0",` + pool, ""},
		{`"type":"macvlan","master":"also-e0"`, ""},
		{`"type":"macvlan"`, ""},
		{`"type":"macvlan","master":"nope"`, `has "master" "nope", which is not a link`},
		{`"type":"macvlan","master":"lo"`, "is not an Ethernet link"},
		{`"type":"macvlan","master":"port0"`, "is a port of a bridge"},
		{`"type":"macvlan","master":"e0","mtu":9000`, "allows at most 1500"},
		{`"type":"macvlan","master":"e0","mode":"l2"`, `has "mode" "l2"`},
		{`"type":"macvlan","master":"e0","mac":"00:11"`, "is not a MAC address"},

		{`"type":"ipvlan","master":"spare0",` + pool, ""},
		{`"type":"ipvlan","master":"nope",` + pool, "which is not a link"},
		{`"type":"ipvlan","master":"spare0","mode":"bridge",` + pool, `has "mode" "bridge"`},

		{`"type":"vlan","master":"e0","vlanId":5,` + pool, ""},
		{`"type":"vlan","master":"nope","vlanId":5,` + pool, "which is not a link"},
		{`"type":"vlan","vlanId":5,` + pool, `has no "master"`},
		{`"type":"vlan","master":"e0","vlanId":4095,` + pool, `has "vlanId" 4095`},

		{`"type":"host-device","device":"spare0"`, ""},
		{`"type":"host-device","hwaddr":"02:00:00:00:00:05"`, ""},
		{`"type":"host-device","device":"nope"`, `has "device" "nope", which is not a link`},
		{`"type":"host-device","hwaddr":"02:00:00:00:00:06"`, `has "hwaddr"`},
		{`"type":"host-device","kernelpath":"/sys/devices/nope"`, `has "kernelpath"`},
		{`"type":"host-device","pciBusID":"ffff:ff:1f.7"`, `has "pciBusID"`},
		{`"type":"host-device"`, "has none of"},

		{hostLocal(`"ranges":[[{"subnet":"10.9.0.0/24","rangeStart":"10.9.0.7","rangeEnd":"10.9.0.7"}],[{"subnet":"10.8.0.0/30"}]]`), ""},
		{hostLocal(`"subnet":"10.9.0.0/33"`), `has "subnet" "10.9.0.0/33"`},
		{hostLocal(`"subnet":"10.9.0.0/31"`), "too small"},
		{hostLocal(`"subnet":"10.9.0.1/24"`), "host bits"},
		{hostLocal(`"subnet":"10.9.0.0/24","rangeStart":"10.8.0.1"`), `has "rangeStart"`},
		{hostLocal(`"subnet":"10.9.0.0/24","rangeStart":"10.9.0.9","rangeEnd":"10.9.0.5"`), "after its end"},
		{hostLocal(`"subnet":"10.9.0.0/24","rangeStart":"10.9.0.1","rangeEnd":"10.9.0.1"`), "only its gateway"},
		{hostLocal(`"subnet":"10.9.0.0/24","gateway":"router"`), `has "gateway"`},
		{hostLocal(`"subnet":"10.9.0.0/24","routes":[{"dst":"default"}]`), "has a bad setting"},
		{hostLocal(`"subnet":"10.9.0.0/24","resolvConf":"/nowhere"`), "needs /nowhere"},
		{hostLocal(`"ranges":[[{"subnet":"10.9.0.0/24"}],[{"subnet":"10.9.0.0/16"}]]`), "overlap"},
		{hostLocal(`"ranges":[[{"subnet":"10.9.0.0/24"},{"subnet":"2001:db8::/64"}]]`), "IPv4 and IPv6"},
		{hostLocal(`"ranges":[[]]`), "an empty list"},
		{hostLocal(`"routes":[]`), `has no "subnet"`},

		{`"type":"macvlan","ipam":{"type":"static","addresses":[{"address":"10.7.0.2/24"}]}`, ""},
		{`"type":"macvlan","ipam":{"type":"static","addresses":[{"address":"10.7.0.2"}]}`, `has "address"`},
		{`"type":"macvlan","ipam":{"type":"static"}`, `has no "addresses"`},
		{`"type":"macvlan","ipam":{"type":"dhcp"}`, "the socket /run/cni/dhcp.sock does not exist"},

		{afterPtp + `"type":"portmap"`, ""},
		{`"type":"portmap"`, "is first in its list"},
		{afterPtp + `"type":"bandwidth"`, ""},
		{afterPtp + `"type":"bandwidth","ingressRate":1000`, "has only one of"},
		{`"type":"bandwidth"`, "is first in its list"},
		{afterPtp + `"type":"firewall","backend":"iptables"`, ""},
		{`"type":"firewall"`, "is first in its list"},
		{afterPtp + `"type":"tuning","sysctl":{"net.core.somaxconn":"500"}`, ""},
		{afterPtp + `"type":"tuning","sysctl":{"kernel.nope":"1"}`, "may set only those under"},
		{`"type":"tuning"`, "is first in its list"},
		{`"type":"macvlan",` + pool + `},{"type":"sbr"`, ""},
		{`"type":"sbr"`, "is first in its list"},
		{`"type":"macvlan",` + pool + `},{"type":"vrf","vrfname":"blue"`, ""},
		{afterPtp + `"type":"vrf"`, `has no "vrfname"`},
	}
}

func TestVerdictAgreesWithARealADD(t *testing.T) {
	t.Parallel()
	dirs := map[string]string{"debian": testenv.DebianCNIPlugins(t), "built": testenv.BuiltCNIPlugins(t)}
	if !testenv.Isolate(t) {
		return
	}
	mountTmpfs(t, "/run")
	mountTmpfs(t, "/var/lib")
	testenv.IP(t, "link add e0 type veth peer name e1", "link set e0 up", "link set e1 up", "link property add dev e0 altname also-e0",
		"addr add 192.0.2.10/24 dev e0", "route add default dev e0", "link add br0 type bridge",
		"link add port0 master br0 type veth peer name port1", "link add spare0 address 02:00:00:00:00:05 type veth peer name spare1")
	// What a kernel cannot do is outside the static verdict.
	lacking := map[string]bool{}
	for plugin, probe := range map[string]string{
		"ipvlan": "ip link add link e1 name probe type ipvlan", "vlan": "ip link add link e1 name probe type vlan id 1",
		"vrf": "ip link add probe type vrf table 9", "sbr": "ip rule list",
		"firewall": "iptables -A FORWARD -m conntrack --ctstate NEW -m comment --comment probe",
	} {
		lacking[plugin] = exec.Command("sh", "-c", probe).Run() != nil
		_ = exec.Command("ip", "link", "del", "probe").Run()
	}
	t.Log("the machine lacks:", lacking)

	for build, dir := range dirs {
		m := newMachine(t)
		m.cfg.Client.CNIPath = []string{dir}
		compared := 0
		for i, c := range addCases() {
			name := fmt.Sprint(build, i)
			path := m.file("n.conflist", `{"cniVersion":"1.0.0","name":"`+name+`","plugins":[{`+c.plugins+`}]}`)
			n, err := loadFile(host{}, path, network{})
			testenv.Must(t, err)
			if slices.ContainsFunc(n.chain(), func(plugin string) bool { _, err := os.Stat(filepath.Join(dir, plugin)); return err != nil }) {
				continue
			}
			facts := m.run().Facts
			if reason := facts["cni.reason"]; facts["cni.ready"] != fmt.Sprint(c.reason == "") || !strings.Contains(reason, c.reason) {
				t.Errorf("%s: %s: ready %q and reason %q, want %q", build, c.plugins, facts["cni.ready"], reason, c.reason)
			}
			if c.reason == "" && slices.ContainsFunc(n.chain(), func(plugin string) bool { return lacking[plugin] }) {
				continue
			}
			compared++
			if err := addAndDelete(t, dir, n.NetworkConfigList); (err == nil) != (c.reason == "") {
				t.Errorf("%s: %s: a real ADD gives %v, and whorl's reason is %q", build, c.plugins, err, c.reason)
			}
		}
		t.Logf("%s: compared %d", build, compared)
		if compared == 0 {
			t.Errorf("%s has no plugins", dir)
		}
	}
}

func TestTheKernelSaysWhatIsABridgeWhereTheRootHasNoSysfs(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.cfg.Root = t.TempDir()
	m.plugin("bridge", banner)
	for name, ready := range map[string]string{"lo": "false", "no-such-link": "true"} {
		m.file("n.conflist", `{"cniVersion":"1.0.0","name":"n","plugins":[{"type":"bridge","bridge":"`+name+`"}]}`)
		wantFact(t, m.run(), "cni.network.n.ready", ready)
	}
}

func addAndDelete(t *testing.T, dir string, list *libcni.NetworkConfigList) error {
	ns, err := newScratchNetns(nil)
	testenv.Must(t, err)
	defer ns.Close()
	runtime, conf := libcni.NewCNIConfig([]string{dir}, nil), &libcni.RuntimeConf{ContainerID: list.Name, NetNS: ns.path(), IfName: scratchLink}
	_, err = runtime.AddNetworkList(t.Context(), list, conf)
	_ = runtime.DelNetworkList(t.Context(), list, conf) // it fails for most bad settings too
	return err
}
