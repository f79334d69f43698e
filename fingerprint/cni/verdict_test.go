package cni

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func (m *machine) plugins(names ...string) {
	for _, name := range names {
		m.plugin(name, speaks)
	}
}

func single(name, settings string) string {
	return fmt.Sprintf(`{"cniVersion":"1.0.0","name":%q,%s}`, name, settings)
}

// wantReason takes a part of a network's reason, or "" for ready.
func wantReason(t *testing.T, result fingerprint.Result, network, part string) {
	t.Helper()
	prefix := "cni.network." + network
	if reason := result.Facts[prefix+".reason"]; result.Facts[prefix+".ready"] != fmt.Sprint(part == "") || !strings.Contains(reason, part) {
		t.Errorf("%s: ready %q and reason %q, want %q (warnings: %q)", network, result.Facts[prefix+".ready"], reason, part, result.Warnings)
	}
}

func listen(t *testing.T, path string) *net.UnixListener {
	testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestDHCPNeedsItsDaemon(t *testing.T) {
	m := newMachine(t)
	m.plugins("good", "dhcp")
	socket := filepath.Join(t.TempDir(), "s")
	m.file("n.conf", single("n", `"type":"good","ipam":{"type":"dhcp","daemonSocketPath":"`+socket+`"}`))
	wantReason(t, m.run(), "n", "does not exist")
	daemon := listen(t, socket)
	wantReason(t, m.run(), "n", "")
	daemon.SetUnlinkOnClose(false)
	testenv.Must(t, daemon.Close())
	wantReason(t, m.run(), "n", "nothing listens on "+socket)

	// A container that was not given the socket's directory cannot tell.
	m.cfg.Root = testenv.Tree(t, map[string]string{"proc/1/comm": "init"})
	result := m.run()
	testenv.CheckUnknown(t, result, "cni.network.n.ready", "cni.network.n.reason", "cni.ready", "cni.reason")
	wantWarnings(t, result, "is not mounted")
}

func TestFlannel(t *testing.T) {
	m := newMachine(t)
	subnet := filepath.Join(t.TempDir(), "subnet.env")
	m.file("n.conf", single("n", `"type":"flannel","subnetFile":"`+subnet+`","delegate":{"hairpinMode":true}`))
	m.file("o.conf", single("o", `"type":"flannel","subnetFile":"`+subnet+`","delegate":{"type":"other"}`))
	m.plugins("flannel")
	wantReason(t, m.run(), "n", `delegate plugin "bridge" is not on cni_path; IPAM plugin "host-local" is not`)
	m.plugins("bridge", "host-local")
	wantReason(t, m.run(), "n", "needs "+subnet)
	testenv.Write(t, subnet, "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n")
	wantReason(t, m.run(), "n", "needs FLANNEL_SUBNET")
	testenv.Write(t, subnet, testenv.Read(t, subnet)+"FLANNEL_SUBNET=10.244.1.1/24\n")
	wantReason(t, m.run(), "n", "")
	wantReason(t, m.run(), "o", `delegate plugin "other" is not on cni_path`)
}

func TestMultusFollowsItsClusterNetwork(t *testing.T) {
	for _, reference := range []string{"inner", "/host$CONF/10-inner.conflist", "/hostroot$CONF/10-inner.conflist", "$CONF/10-inner.conflist"} {
		m := newMachine(t)
		m.plugins("multus-shim")
		run := t.TempDir()
		m.file("00-multus.conf", single("multus", fmt.Sprintf(`"type":"multus-shim","daemonSocketDir":%q,"confDir":%[1]q,"binDir":%[1]q,"clusterNetwork":%q`,
			run, strings.ReplaceAll(reference, "$CONF", m.conf))))
		m.file("10-inner.conflist", conflist("inner", "good"))
		wantReason(t, m.run(), "multus", `network "inner", which is not ready: plugin "good" is not on cni_path`)
		wantFact(t, m.run(), "cni.ready", "false")
		m.plugins("good")
		wantReason(t, m.run(), "multus", "multus.sock does not exist")
		listen(t, run+"/multus.sock")
		wantReason(t, m.run(), "multus", "")

		testenv.Must(t, os.Remove(m.conf+"/10-inner.conflist"))
		if reference == "inner" { // the cluster may define it
			testenv.CheckUnknown(t, m.run(), "cni.network.multus.ready", "cni.network.multus.reason", "cni.ready", "cni.reason")
		} else {
			wantReason(t, m.run(), "multus", "gives no network")
		}
	}
}

func TestMultusThatLeadsToItself(t *testing.T) {
	m := newMachine(t)
	m.plugins("multus")
	m.file("a.conf", single("a", `"type":"multus","clusterNetwork":"`+m.conf+`"`))
	wantReason(t, m.run(), "a", "leads back to itself")
}

func TestPluginsThatAreNotOnThePath(t *testing.T) {
	m := newMachine(t)
	m.plugins("azure-vnet", "multus", "good")
	binDir := filepath.Dir(testenv.Script(t, filepath.Join(t.TempDir(), "inner"), speaks))
	m.file("azure.conf", single("azure", `"type":"azure-vnet","ipam":{"type":"azure-cns"}`))
	m.file("multus.conf", single("multus", `"type":"multus","binDir":"`+binDir+`","delegates":[{"type":"inner"}]`))
	m.file("mine.conf", single("mine", `"type":"good","ipam":{"type":"my-ipam"}`))
	m.file("other.conf", single("other", `"type":"good","ipam":{"type":"my-ipam"}`))
	m.blocks = map[string]networkSettings{"mine": {ignorePlugins: []string{"my-ipam"}}}
	result := m.run()
	for _, network := range []string{"azure", "multus", "mine"} {
		wantReason(t, result, network, "")
	}
	wantReason(t, result, "other", `"my-ipam" is not on cni_path`)
	if got := m.executions("azure-vnet"); got != 1 {
		t.Errorf("azure-vnet was executed %d times, and VERSION needs one", got)
	}
}

func TestRuntimesChooseDifferently(t *testing.T) {
	good := func(name string) string { return conflist(name, "good") }
	for name, c := range map[string]struct {
		runtime  string
		files    map[string]string
		facts    map[string]string
		warnings []string
	}{
		"containerd stops at a broken file": {containerd, map[string]string{"10-a.conflist": "{", "20-b.conflist": good("b")},
			map[string]string{"cni.ready": "false", "cni.default_network": "", "cni.network.b.ready": "true"}, []string{"10-a.conflist"}},
		"containerd stops at an editor's lock": {containerd, map[string]string{".#a.conflist": "-> nowhere", "a.conflist": good("a")},
			map[string]string{"cni.ready": "false", "cni.invalid_files": "0"}, nil},
		"CRI-O passes over a broken file": {crio, map[string]string{"10-a.conflist": "{", "20-b.conflist": good("b")},
			map[string]string{"cni.ready": "true", "cni.default_network": "b"}, []string{"10-a.conflist"}},
		"CRI-O takes the usable duplicate": {crio, map[string]string{"1.conflist": conflist("a", "absent"), "2.conflist": good("a")},
			map[string]string{"cni.network.a.ready": "true", "cni.network.a.plugins": "good"}, []string{"1.conflist: is passed over"}},
		"Nomad fails what is behind a broken file": {nomad, map[string]string{"1.conflist": good("a"), "2.conf": "{", "3.conflist": good("b")},
			map[string]string{"cni.network.a.ready": "true", "cni.network.b.ready": "false", "cni.invalid_files": "1", "cni.ready": "", "cni.default_network": ""},
			[]string{"2.conf"}},
		"Nomad fails what is behind an editor's lock": {nomad, map[string]string{".#10-a.conflist": "-> nowhere", "10-a.conflist": good("a")},
			map[string]string{"cni.network.a.ready": "false", "cni.invalid_files": "1"}, []string{".#10-a.conflist"}},
		"Nomad bears a nameless file and a directory": {nomad, map[string]string{"99-loopback.conf": `{"type":"loopback"}`, "old.conf/x": "", "z.conflist": good("a")},
			map[string]string{"cni.network.a.ready": "true", "cni.invalid_files": "0"}, nil},
		"Nomad drops a subdirectory's plugins": {nomad, map[string]string{
			"a.conflist": good("a"), "a/1.conf": `{"type":"good"}`, "b.conflist": single("b", `"x":1`), "b/1.conf": `{"type":"good"}`},
			map[string]string{"cni.network.a.ready": "false", "cni.network.b.ready": "false"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.plugins("good")
			m.runtime, m.cfg.Root, m.cfg.Client.CNIConfigDirs = c.runtime, t.TempDir(), []string{testenv.Tree(t, c.files)}
			testenv.CheckResult(t, m.run(), c.facts, c.warnings...)
		})
	}
}

func TestPlacesWhereNomadDoesNotLook(t *testing.T) {
	m := newMachine(t)
	m.cfg.BesideNomad = true
	m.cfg.Root = testenv.Tree(t, map[string]string{"etc/cni/net.d/a.conflist": conflist("a", "good"), "etc/cni/net.d/b.conflist": conflist("b", "good")})
	m.file("b.conflist", conflist("b", "good"))
	wantWarnings(t, m.run(), `a.conflist: Nomad does not read this directory, so it lacks network "a"`)
	m.cfg.Client.CNIConfigDirs = append(m.cfg.Client.CNIConfigDirs, t.TempDir())
	wantWarnings(t, m.run(), "is one path to Nomad", "a.conflist")
}

func TestBlocks(t *testing.T) {
	m := newMachine(t)
	m.plugins("good")
	for _, name := range []string{"cilium", "own"} {
		m.file(name+".conflist", conflist(name, "good"))
	}
	m.blocks = map[string]networkSettings{
		"*":       {probe: &setting.Probe{Command: []string{"/bin/false"}}, interval: 3 * defaultInterval},
		"own":     {probe: &setting.Probe{Command: []string{"/bin/true"}}},
		"cillium": {},
	}
	result := m.run()
	wantReason(t, result, "cilium", "its cni_network probe failed")
	wantReason(t, result, "own", "")
	wantWarnings(t, result, `cni_network "cillium" has no effect, because no network has that name; did you mean "cilium"?`)
	if result.RecheckAfter <= defaultInterval || result.RecheckAfter > 3*defaultInterval {
		t.Errorf("the next check is in %s", result.RecheckAfter)
	}
}

func TestDigest(t *testing.T) {
	digest := func(file, content string) string {
		m := newMachine(t)
		m.file(file, content)
		return m.run().Facts["cni.network.n.digest"]
	}
	first := digest("a.conflist", `{"name":"n","cniVersion":"1.0.0","plugins":[{"type":"p","mtu":1}]}`)
	if same := digest("b.conflist", "{\r\n \"plugins\": [{\"mtu\": 1, \"type\": \"p\"}], \"cniVersion\": \"1.0.0\", \"name\": \"n\"}\r\n"); same != first {
		t.Errorf("layout changed the digest from %q to %q", first, same)
	}
	if other := digest("a.conflist", `{"name":"n","cniVersion":"1.0.0","plugins":[{"type":"p","mtu":2}]}`); other == first {
		t.Errorf("a setting left the digest at %q", first)
	}
}

// k3s has one program that acts on its name, and NixOS links its files into a store.
func TestAbsoluteLinksUnderRoot(t *testing.T) {
	m := newMachine(t)
	m.cfg.Root = testenv.Tree(t, map[string]string{
		"etc/cni": "-> /store/etc", "store/etc/net.d/n.conflist": "-> /store/n", "store/n": conflist("n", "good"),
		"opt/cni/bin/good": "-> /store/current/cni", "store/current": "-> /store/v1", "opt/cni/bin/bridge": "-> /bin/sh",
	})
	testenv.Script(t, m.cfg.Root+"/store/v1/cni", `[ "${0##*/}" = good ] || exit 1`+"\n"+speaks)
	m.cfg.Client = setting.Client{CNIConfigDirs: []string{m.cfg.Root + "/etc/cni/net.d"}, CNIPath: []string{m.cfg.Root + "/opt/cni/bin"}}
	testenv.CheckResult(t, m.run(), map[string]string{"cni.network.n.ready": "true", "plugins.cni.version.bridge": ""})
}

func TestMasterUnderRoot(t *testing.T) {
	m := newMachine(t)
	m.plugins("macvlan")
	m.cfg.Root = testenv.Tree(t, map[string]string{"sys/class/net/fixture0/mtu": "1500"})
	m.file("a.conf", single("a", `"type":"macvlan","master":"fixture0"`))
	m.file("b.conf", single("b", `"type":"macvlan","master":"lo"`))
	wantReason(t, m.run(), "a", "")
	wantReason(t, m.run(), "b", "is not a link on this machine")
}

func TestTheRuntimeChoosesTheDefaultDirectories(t *testing.T) {
	m := newMachine(t)
	m.cfg.Root = testenv.Tree(t, map[string]string{"opt/cni/config/a.conflist": conflist("a", "p"), "etc/cni/net.d/b.conflist": conflist("b", "p")})
	for _, m.cfg.BesideNomad = range []bool{false, true} {
		m.cfg.Client.CNIConfigDirs, m.cfg.Client.CNIPath = setting.DefaultCNIDirs(m.cfg.Root, m.cfg.BesideNomad)
		m.runtime = containerd
		wantFact(t, m.run(), "cni.default_network", "b")
		m.runtime = nomad
		testenv.CheckResult(t, m.run(), map[string]string{"cni.network.a.plugins": "p", "cni.network.b.plugins": ""}, `lacks network "b"`)
	}
}
