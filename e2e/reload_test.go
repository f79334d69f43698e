package e2e

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestSIGHUPFindsANewNetwork(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.install("bridge")
	a := m.start()
	a.expectNow("!cni.network.")

	m.write("net.d/10-mynet.conflist", conflist("mynet", "bridge"))
	m.write("net.d/20-broken.conflist", `{"name": `)
	a.hangUp()

	a.expect("cni.network.mynet.ready=true", "cni.invalid_files=1")
	a.logs("reloading fingerprinter: name=cni", "20-broken.conflist: is not valid JSON", "fact added: key=cni.network.mynet.ready")
	a.expectState("cni", client.StateDegraded, "20-broken.conflist")
	m.whorl(0, "status").prints("cni.network.mynet.ready true", "cni degraded "+m.path("net.d/20-broken.conflist"))
	log := a.stderr.String()
	if !slices.IsSorted([]int{strings.LastIndex(log, "reloading fingerprinter"), strings.Index(log, "20-broken"), strings.Index(log, "fact added")}) {
		t.Error("the log does not go: fingerprinters, warnings, changes")
	}
}

func TestSIGHUPFollowsTheCNIDirectories(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/10-a.conflist", conflist("a", "bridge", "portmap"))
	a := m.start()
	a.expectNow("cni.network.a.ready=false", `cni.network.a.reason=plugin "portmap" is not on cni_path`)

	m.install("portmap")
	a.hangUp()
	a.expect("cni.network.a.ready=true", "!cni.network.a.reason")

	m.rename("net.d/10-a.conflist", "net.d/20-a.conflist")
	a.hangUp()
	a.expect("cni.network.a.file~20-a.conflist")

	m.write("net.d/20-a.conflist", conflist("b", "bridge"))
	a.hangUp()
	a.expect("cni.network.b.ready=true", "!cni.network.a.")

	m.remove("net.d/20-a.conflist")
	a.hangUp()
	a.expect("!cni.network.")
}

func TestSIGHUPTakesUpChangedSettings(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.write("other.d/b.conflist", conflist("b", "bridge"))
	m.configure(`log_level = "info", client { meta { rack = "r1", row = "3" } }`)
	a := m.start()

	m.configure(`client { cni_config_dir = "$DIR/other.d", meta { rack = "r2" } }`)
	a.hangUp()
	a.expect("cni.network.b.ready=false", "!cni.network.a.", "meta.rack=r2", "!meta.row")

	m.configure(`client { cni_config_dir = "$DIR/other.d", cni_path = "` + testenv.CNIPlugins(t) + `" }`)
	a.hangUp()
	a.expect("cni.network.b.ready=true")

	m.configure(`name = "renamed", client { options { "fingerprint.denylist" = "cni" } }`)
	a.hangUp()
	if node := a.expect("!cni."); node.Name != "renamed" || node.Fingerprinters["cni"].State != client.StateDisabled {
		t.Errorf("name %q, cni %+v", node.Name, node.Fingerprinters["cni"])
	}

	m.configure(`log_level = "error", client { meta { secretly = "1" } }`)
	a.hangUp()
	a.expect("meta.secretly=1")
	m.configure(`log_level = "info", client { meta { secretly = "1", loudly = "1" } }`)
	a.hangUp()
	if a.logs("key=meta.loudly"); strings.Contains(a.stderr.String(), "key=meta.secretly") {
		t.Error("a change was logged under log_level error")
	}
}

func TestSIGHUPFollowsRealLinks(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.IP(t, "link add a0 type veth peer name a1", "link set a0 up", "link set a1 up",
		"addr add 192.0.2.10/24 dev a0", "addr add 198.51.100.7/24 dev a1", "route add default dev a0")
	m := newMachine(t)
	a := m.start()
	a.expectNow("network.interface=a0", "unique.network.ip-address=192.0.2.10")

	m.configure(`client { network_interface = "a1" }`)
	a.hangUp()
	a.expect("network.interface=a1", "unique.network.ip-address=198.51.100.7", "network.link.a1.up=true")

	testenv.IP(t, "link set a0 down")
	a.hangUp()
	a.expect("network.link.a1.up=false")
}

func TestARefusedConfigChangesNoSetting(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { meta { rack = "r1" } }`)
	a := m.start()

	m.configure("client {\n  meta { rack = \"r2\" }\n  cni_pth = \"/x\"\n}")
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.whorl(1, "reload").prints("+ cni.network.a.ready false").logs("50-test.hcl:3:", `did you mean "cni_path"`, "keeps its last good one")
	a.logs("config refused")
	a.expectNow("meta.rack=r1")

	// A config that parses but cannot be built is refused whole too.
	m.configure(`client { meta { rack = "r2" } }, api { token_file = "$DIR/missing" }`)
	m.whorl(1, "reload").logs("missing")
	a.expectNow("meta.rack=r1")

	a.stop()
	m.whorl(1, "agent").logs("missing")
	m.remove("whorl.d/50-test.hcl")
	testenv.Must(t, unix.Mkfifo(m.path("whorl.d/50-test.hcl"), 0o600))
	m.whorl(1, "agent").logs("50-test.hcl: is a FIFO")
	m.whorl(1, "validate").logs("50-test.hcl: is a FIFO")
}

func TestSettingsThatNeedARestartAreNamed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	m.configure(`state_dir = "$DIR/s2", run_dir = "$DIR/r2", log_json = true, api { listen = "127.0.0.1:4650" }`)
	for range 2 { // for as long as they differ
		if got := a.reload().RestartRequired; !slices.Equal(got, []string{"state_dir", "run_dir", "log_json", "api.listen"}) {
			t.Errorf("restart_required = %q", got)
		}
	}
}
