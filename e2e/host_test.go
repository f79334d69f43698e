package e2e

import (
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// mountTmpfs needs testenv.Isolate.
func (m *machine) mountTmpfs(name, size string) (unmount func()) {
	m.t.Helper()
	testenv.Must(m.t, os.MkdirAll(m.path(name), 0o755))
	testenv.Must(m.t, unix.Mount("scratch", m.path(name), "tmpfs", 0, "size="+size))
	unmount = sync.OnceFunc(func() { testenv.Must(m.t, unix.Unmount(m.path(name), unix.MNT_DETACH)) })
	m.t.Cleanup(unmount)
	return unmount
}

func TestTheHostNameIsFollowed(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	a := watched(t).start()
	for _, name := range []string{"alpha", "beta", "gamma"} {
		testenv.Must(t, unix.Sethostname([]byte(name)))
		a.expect("unique.hostname=" + name)
	}
}

func TestMountsAreFollowed(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.mountTmpfs("data", "1m")
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.configure(`client { alloc_dir = "$DIR/data/alloc" }`)
	a := m.start()
	a.expect("unique.storage.bytestotal=1048576", "cni.network.a.plugins=bridge")

	unmount := m.mountTmpfs("data/alloc", "2m")
	a.expect("unique.storage.bytestotal=2097152", "unique.storage.volume=scratch")
	testenv.Must(t, unix.Mount("", m.path("data/alloc"), "", unix.MS_REMOUNT, "size=3m"))
	a.expect("unique.storage.bytestotal=3145728")
	unmount()
	a.expect("unique.storage.bytestotal=1048576")

	unmount = m.mountTmpfs("net.d", "1m")
	a.expect("!cni.network.a.")
	m.write("net.d/b.conflist", conflist("b", "bridge"))
	a.expect("cni.network.b.plugins=bridge")
	unmount()
	a.expect("cni.network.a.plugins=bridge", "!cni.network.b.")

	// A mount over one file sends no inotify event either.
	file := m.path("net.d/a.conflist")
	testenv.Must(t, unix.Mount(m.write("other", conflist("a", "macvlan")), file, "", unix.MS_BIND, ""))
	a.expect("cni.network.a.plugins=macvlan")
	testenv.Must(t, unix.Unmount(file, unix.MNT_DETACH))
	a.expect("cni.network.a.plugins=bridge")
}

func TestAHungMountCostsOnlyStorageAndDRA(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.mountTmpfs("data", "1m")
	m.configure(`
		client { alloc_dir = "$DIR/data/alloc" }
		dra { kubelet_dir = "$DIR/data/kubelet" }`)
	a := m.start()
	unmount := testenv.HungMount(t, m.path("data"))
	a.expectState("storage", client.StateStale, "no answer within 2s")
	a.expectState("dra", client.StateStale, "")

	testenv.Must(t, unix.Sethostname([]byte("alpha")))
	a.expect("unique.hostname=alpha", "unique.storage.bytestotal=1048576")
	a.reload()
	unmount()
	a.expectState("storage", client.StateOK, "")
	a.expectState("dra", client.StateAbsent, "")
}

func TestTheNetworkBlock(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.IP(t, "link add e0 type veth peer name lab0", "link set e0 up", "link set lab0 up",
		"addr add 203.0.113.5/24 dev e0", "addr add 10.0.0.5/24 dev e0", "route add default dev e0")
	m := newMachine(t)
	a := m.start()
	a.expect("unique.network.ip-address=203.0.113.5", "network.link.lab0.up=true")
	m.configure(`network { prefer_cidr = "10.0.0.0/8", ignore_links = ["lab*"] }`)
	a.hangUp()
	a.expect("unique.network.ip-address=10.0.0.5", "!network.link.lab0.")

	m.configure("network {\nprefer_cidr = \"10.0.0.5\"\nignore_links = \"tap*,lab*\"\n}")
	m.whorl(1, "validate").logs(`:2: `, `prefer_cidr cannot hold "10.0.0.5"`, `:3: `, `ignore_links cannot hold "tap*,lab*"`)
}

func TestCPUDisableDMIDecode(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.fillRoot(map[string]string{
		"sys/devices/system/cpu/online": "0", "proc/cpuinfo": "processor : 0\n",
		"sys/firmware/dmi/entries/4-0/raw": strings.Repeat("\x00", 0x16) + "\x28\x0a",
	})
	for settings, want := range map[string]string{"": "2600", "client { cpu_disable_dmidecode = true }": ""} {
		m.configure(settings)
		if got := decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", m.path("root"))).Attributes["cpu.frequency"]; got != want {
			t.Errorf("with %q cpu.frequency is %q, want %q", settings, got, want)
		}
	}
}
