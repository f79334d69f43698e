package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// hideHostDirectories keeps plugins and Nomad from writing on the machine. It needs testenv.Isolate.
func hideHostDirectories(t *testing.T) {
	for _, dir := range []string{"/run", "/var/lib"} {
		testenv.Must(t, unix.Mount("scratch", dir, "tmpfs", 0, ""))
	}
}

func TestANetworkFollowsItsLinkAndItsDaemon(t *testing.T) {
	t.Parallel()
	plugins := testenv.DebianCNIPlugins(t)
	if !testenv.Isolate(t) {
		return
	}
	hideHostDirectories(t)
	m := watched(t)
	m.write("whorl.d/60-cni.hcl", `client { cni_path = "`+plugins+`" } cni_network "a" { interval = "1h" }`)
	m.write("net.d/a.conf", `{"cniVersion": "1.0.0", "name": "a", "type": "macvlan", "master": "e0", "ipam": {"type": "dhcp"}}`)
	a := m.start()
	a.expectNow("cni.ready=false", "cni.default_network=a", `cni.network.a.reason~"e0", which is not a link`, "cni.network.a.reason~dhcp.sock does not exist")

	testenv.IP(t, "link add e0 type veth peer name e1")
	startProcess(t, exec.Command(plugins+"/dhcp", "daemon"))
	a.expect("cni.ready=true", "cni.network.a.ready=true")
	testenv.IP(t, "link del e0")
	a.expect("cni.ready=false")

	m.write("whorl.d/70-cni.hcl", `cni { runtime = "nomad" }`)
	a.hangUp()
	a.expect("!cni.ready", "!cni.default_network", "cni.network.a.ready=false")
}

// attachTraces lists the addresses, links, rules and records of attach tests.
func attachTraces(m *machine) []string {
	leases, _ := filepath.Glob("/var/lib/cni/networks/*/10.*")
	records, _ := filepath.Glob(m.path("state/cni-attach/*"))
	traces := slices.Concat(leases, records)
	links, err := net.Interfaces()
	testenv.Must(m.t, err)
	for _, link := range links {
		if strings.HasPrefix(link.Name, "veth") {
			traces = append(traces, link.Name)
		}
	}
	rules, _ := exec.Command("iptables", "-t", "nat", "-S").Output()
	for rule := range strings.Lines(string(rules)) {
		if strings.Contains(rule, "CNI-") {
			traces = append(traces, rule)
		}
	}
	return traces
}

func TestTheAttachTest(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	hideHostDirectories(t)
	masquerades := exec.Command("iptables", "-t", "nat", "-A", "POSTROUTING", "-s", "198.51.100.1", "-m", "comment", "--comment", "probe", "-j", "MASQUERADE").Run() == nil
	// The network has one address, and its second plugin hangs while the file "hang" exists.
	setUp := func(t *testing.T) *machine {
		m := watched(t)
		m.env = []string{"PATH=" + os.Getenv("PATH")}
		m.install("bridge", "host-local")
		m.script("bin/gate", `case $CNI_COMMAND in
			ADD) [ ! -e $DIR/hang ] || { echo >$DIR/hung; sleep 600; }; sed 's/.*"prevResult":\(.*\),"type".*/\1/' ;;
			DEL) echo >$DIR/deleted ;;
			VERSION) echo '{"cniVersion":"1.0.0","supportedVersions":["1.0.0"]}' ;;
			esac`)
		m.write("net.d/a.conflist", `{"cniVersion": "1.0.0", "name": "a", "plugins": [
			{"type": "bridge", "ipMasq": `+strconv.FormatBool(masquerades)+`, "ipam": {"type": "host-local", "subnet": "10.9.0.0/30"}}, {"type": "gate"}]}`)
		m.write("whorl.d/60-cni.hcl", `cni_network "a" { attach_test = true }`)
		return m
	}
	expectNoTraces := func(m *machine) {
		m.t.Helper()
		if traces := attachTraces(m); len(traces) > 0 {
			m.t.Errorf("left behind: %q", traces)
		}
	}
	startHung := func(m *machine) *agent {
		m.write("hang", "")
		a := m.start()
		testenv.Eventually(m.t, "the ADD hangs", func() bool { return m.read("hung") != "" })
		if traces := attachTraces(m); len(traces) < 3 || masquerades && len(traces) == 3 {
			m.t.Fatalf("want an address, a link, a record and any rules, got %q", traces)
		}
		return a
	}

	t.Run("finds a full pool", func(t *testing.T) {
		m := setUp(t)
		a := m.start()
		a.expect("cni.network.a.ready=true", "cni.ready=true")
		expectNoTraces(m)

		lease := testenv.Write(t, "/var/lib/cni/networks/a/10.9.0.2", "a-container\r\neth0")
		a.hangUp()
		a.expect("cni.ready=false", "cni.network.a.reason~no IP addresses available")
		m.remove("whorl.d/60-cni.hcl") // it is off by default
		a.hangUp()
		a.expect("cni.ready=true")
		testenv.Must(t, os.Remove(lease))
		testenv.Eventually(t, "the failed ADD has left nothing", func() bool { return len(attachTraces(m)) == 0 })
	})

	t.Run("runs without an agent", func(t *testing.T) {
		m := setUp(t)
		m.write("net.d/a.conflist", conflist("a", "refuses"))
		m.script("bin/refuses", `[ "$CNI_COMMAND" != ADD ] || { echo '{"code":11,"msg":"not today"}'; exit 1; }; `+pluginScript)
		testenv.Eventually(t, "a test ends within the command's wait", func() bool {
			return strings.Contains(decoded[client.Node](m.whorl(0, "fingerprint", "-json")).Attributes["cni.reason"], "not today")
		})
		expectNoTraces(m)
	})

	t.Run("delays nothing, and is undone at a stop", func(t *testing.T) {
		m := setUp(t)
		a := startHung(m)
		m.write("net.d/b.conflist", conflist("b", "bridge"))
		a.expect("cni.network.b.ready=true", "!cni.network.a.ready")
		a.stop()
		if m.read("deleted") == "" {
			t.Error("the agent stopped without a DEL")
		}
		if len(attachTraces(m)) > 0 { // on a busy machine the DEL can run out of time
			m.remove("hang")
			m.start().expect("cni.network.a.ready=true")
		}
		expectNoTraces(m)
	})

	t.Run("is undone after a kill, though the network has gone", func(t *testing.T) {
		m := setUp(t)
		startHung(m).kill()
		testenv.Eventually(t, "the kernel has removed the link", func() bool { return !strings.Contains(strings.Join(attachTraces(m), " "), "veth") })
		m.remove("net.d/a.conflist")
		m.remove("whorl.d/60-cni.hcl")
		m.start()
		testenv.Eventually(t, "nothing is left", func() bool { return len(attachTraces(m)) == 0 })
	})
}

func TestWhatAnOrdinaryUserCannotTellOfCNI(t *testing.T) {
	t.Parallel()
	m := newMachine(t).nobody(65534)
	testenv.Must(t, os.Chown(m.dir, 65534, 65534))
	m.script("bin/p", pluginScript)
	m.write("net.d/a.conflist", conflist("a", "p"))
	cannotTell := func(cause string) {
		t.Helper()
		node := decoded[client.Node](m.whorl(0, "fingerprint", "-json").logs(cause))
		unknown := slices.ContainsFunc(node.Fingerprinters["cni"].Unknown, func(prefix string) bool { return prefix == "cni." || prefix == "cni.ready" })
		if ready, told := node.Attributes["cni.ready"]; told || !unknown {
			t.Errorf("cni.ready = %q, and the status is %+v", ready, node.Fingerprinters["cni"])
		}
	}
	for _, name := range []string{"bin", "net.d", "net.d/a.conflist"} {
		testenv.Must(t, os.Chmod(m.path(name), 0o700))
		cannotTell("permission denied")
		testenv.Must(t, os.Chmod(m.path(name), 0o755))
	}
	m.configure(`cni_network "*" { attach_test = true }`)
	cannotTell("cannot make a network namespace")
}
