package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// watched is a machine with watching on, and a poll too slow to help a test.
func watched(t *testing.T) *machine {
	m := newMachine(t)
	m.write("whorl.d/10-watch.hcl", `watch { enabled = true, poll_interval = "1h" }`)
	return m
}

// link points a symbolic link at a target, atomically.
func (m *machine) link(name, target string) {
	m.t.Helper()
	testenv.Must(m.t, os.Symlink(m.expand(target), m.path(name+"_tmp")))
	m.rename(name+"_tmp", name)
}

const pluginScript = `echo '{"cniVersion":"1.1.0","supportedVersions":["1.0.0","1.1.0"]}'`

func TestEveryWayOfChangingAFile(t *testing.T) {
	t.Parallel()
	const file = "net.d/a.conflist"
	// Each kind of change is made three times, to show that the watch survives it.
	for name, save := range map[string]func(m *machine, round int, content string){
		"in place": func(m *machine, _ int, content string) { m.write(file, content) },
		"renamed over": func(m *machine, _ int, content string) {
			m.write("elsewhere", content)
			m.rename("elsewhere", file)
		},
		"by an editor": func(m *machine, round int, content string) {
			m.write("net.d/.a.conflist.swp", "junk")
			m.link("net.d/.#a.conflist", "someone@host.1")
			if round > 0 {
				m.rename(file, file+"~")
			}
			m.write(file, content)
			m.remove(file + "~")
			m.remove("net.d/.a.conflist.swp")
		},
		"directory deleted and made again": func(m *machine, _ int, content string) {
			m.remove("net.d")
			m.write(file, content)
		},
		"directory is a link that is retargeted": func(m *machine, round int, content string) {
			m.write(fmt.Sprint("v", round, "/a.conflist"), content)
			if round == 0 {
				m.remove("net.d")
			}
			m.link("net.d", fmt.Sprint("v", round))
		},
		"link retargeted": func(m *machine, round int, content string) {
			m.link(file, m.write(fmt.Sprint("far/v", round), content))
		},
		"link's target edited elsewhere": func(m *machine, round int, content string) {
			if m.write("far/away/target", content); round == 0 {
				m.link("far/hop", "away/target")
				m.link(file, "../far/hop")
			}
		},
		"ConfigMap": func(m *machine, round int, content string) {
			m.write(fmt.Sprint("net.d/..v", round, "/a.conflist"), content)
			if m.link("net.d/..data", fmt.Sprint("..v", round)); round == 0 {
				m.link(file, "..data/a.conflist")
			}
			m.remove(fmt.Sprint("net.d/..v", round-1))
		},
		"plugin subdirectory": func(m *machine, round int, _ string) {
			if m.write("net.d/a/1.conf", fmt.Sprintf(`{"type": "p%d"}`, round)); round == 0 {
				m.write(file, `{"cniVersion": "1.0.0", "name": "a"}`)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := watched(t)
			a := m.start()
			for round := range 3 {
				plugin := fmt.Sprint("p", round)
				save(m, round, conflist("a", plugin))
				a.expect("cni.network.a.plugins=" + plugin)
			}
			if got := a.changesTo("cni.network.a.plugins", 0); !slices.Equal(got, []string{"p0", "p1", "p2"}) {
				t.Errorf("the network went through %q", got)
			}
			if got := a.changesTo("cni.invalid_files", 0); !slices.Equal(got, []string{"0"}) {
				t.Errorf("cni.invalid_files went through %q", got)
			}
		})
	}
}

func TestADirectoryThatDoesNotExistYet(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.configure(`client { cni_config_dir = "$DIR/not/there/yet" }`)
	a := m.start()
	m.configure(`client { cni_config_dir = "$DIR/not/there/yet", meta { unasked = "1" } }`)
	m.write("not/there/yet/a.conflist", conflist("a", "bridge"))
	a.expect("cni.network.a.ready=false", "!meta.unasked")
	m.rename("not", "moved")
	a.expect("!cni.network.")
}

func TestAHalfWrittenFile(t *testing.T) {
	t.Parallel()
	m := watched(t)
	whole := conflist("a", "bridge")
	m.write("net.d/a.conflist", whole)
	a := m.start()

	m.write("net.d/a.conflist", whole[:20])
	m.write("net.d/b.conflist", conflist("b", "bridge"))
	// The run that found b has seen the half-written a.
	if unmet := firstUnmet(a.expect("cni.network.b.ready=false").Attributes, []string{"cni.network.a.ready=false", "cni.invalid_files=0"}); unmet != "" {
		t.Error(unmet)
	}
	a.expect("!cni.network.a.", "cni.invalid_files=1")
}

func TestABinaryThatArrivesSlowly(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	a := m.start()
	program := testenv.Read(t, testenv.CNIPlugins(t)+"/bridge")

	file, err := os.OpenFile(m.path("bin/bridge"), os.O_WRONLY|os.O_CREATE, 0o644)
	testenv.Must(t, err)
	_, err = file.WriteString(program)
	testenv.Must(t, err)
	a.expect("cni.network.a.reason~is not executable")
	testenv.Must(t, file.Chmod(0o755))
	a.expect("cni.network.a.reason~still being written")
	testenv.Must(t, file.Close())
	index := a.expect("cni.network.a.ready=true").Index

	// An upgrade in place does not make the network unready for a moment.
	m.write("bin/bridge", program[:1000])
	m.write("net.d/b.conflist", conflist("b", "absent"))
	a.expect("cni.network.b.ready=false")
	testenv.Write(t, m.path("bin/bridge"), program)
	m.write("net.d/c.conflist", conflist("c", "bridge"))
	a.expect("cni.network.c.ready=true")
	if got := a.changesTo("cni.network.a.ready", index); got != nil {
		t.Errorf("ready went through %q", got)
	}
}

func TestANetworkWhoseDaemonDies(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.script("bin/p", `if [ "$CNI_COMMAND" = STATUS ]; then
		[ -e $DIR/alive ] || { echo '{"code":50,"msg":"my daemon is gone"}'; exit 1; }
	else `+pluginScript+`; fi`)
	m.write("net.d/a.conf", `{"cniVersion": "1.1.0", "name": "status", "type": "p"}`)
	m.write("net.d/b.conflist", conflist("probed", "p"))
	m.write("net.d/c.conflist", conflist("old", "p"))
	m.write("alive", "")
	m.configure(`cni_network "probed" { ready { command = ["/bin/ls", "$DIR/alive"] } }`)
	a := m.start()
	a.expectNow("cni.network.status.ready=true", "cni.network.probed.ready=true")

	m.remove("alive")
	a.expect("cni.network.status.reason=STATUS failed: my daemon is gone", "cni.network.probed.reason~cni_network probe failed: /bin/ls", "cni.network.old.ready=true")
	m.write("alive", "")
	a.expect("cni.network.status.ready=true", "cni.network.probed.ready=true")
}

func TestLinksAreFollowedThroughChurn(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	testenv.Write(t, "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") // its addresses settle late
	m := watched(t)
	content := conflist("a", "bridge")
	m.write("net.d/a.conflist", content)
	a := m.start()
	testenv.IP(t, "link add a0 type veth peer name a1", "link set a0 up", "link set a1 up")
	a.expect("network.link.a0.up=true", "network.link.a1.up=true")
	testenv.IP(t, "addr add 192.0.2.10/24 dev a0")
	a.expect("unique.network.link.a0.addresses=192.0.2.10/24")
	testenv.IP(t, "route add default dev a0")
	index := a.expect("network.interface=a0").Index

	churn := func() {
		testenv.IP(t, "link add veth0 type veth peer name veth1", "link set veth0 up", "link del veth0")
		for range 20 {
			m.write("net.d/a.conflist", content)
		}
	}
	for range 30 {
		churn()
	}
	if now := a.node().Index; now != index {
		t.Errorf("churn that changed no fact moved the index from %d to %d", index, now)
	}
	testenv.IP(t, "link set a1 down")
	m.write("net.d/b.conflist", conflist("b", "bridge"))
	testenv.Eventually(t, "real changes get through", func() bool {
		churn()
		return firstUnmet(a.node().Attributes, []string{"network.link.a0.up=false", "cni.network.b.ready=false"}) == ""
	})
}

func TestAUeventRunsItsFingerprinter(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.write("root/proc/meminfo", "MemTotal: 1 kB\n")
	a := &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
	m.write("root/proc/meminfo", "MemTotal: 2 kB\n")

	// The kernel relays this to the listeners of this network namespace only.
	event := "online@/devices/system/memory/memory9\x00ACTION=online\x00SUBSYSTEM=memory\x00"
	header, err := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(event)), Type: unix.NLMSG_MIN_TYPE, Flags: unix.NLM_F_REQUEST})
	testenv.Must(t, err)
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT)
	testenv.Must(t, err)
	defer unix.Close(fd)
	testenv.Must(t, unix.Sendto(fd, append(header, event...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
	a.expect("memory.totalbytes=2048")
}

func TestThePollTakesOverWhenInotifyRunsOut(t *testing.T) {
	t.Parallel()
	for limit, warning := range map[string]string{"max_inotify_watches": "cannot watch every path", "max_inotify_instances": "cannot get inotify events"} {
		m := watched(t)
		m.configure(`watch { poll_interval = "20ms" }`)
		// A user namespace has limits of its own.
		cmd := m.agentAfter("echo 0 >/proc/sys/user/" + limit)
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		if !canStart(&os.ProcAttr{Sys: cmd.SysProcAttr}) {
			testenv.Skip(t, "cannot make a user namespace; allow them for this user, or run the tests as root")
		}
		a := &agent{startProcess(t, cmd).logs("agent ready"), m.client()}
		for _, name := range []string{"a", "b"} {
			m.write("net.d/"+name+".conflist", conflist(name, "bridge"))
			a.expect("cni.network." + name + ".ready=false")
		}
		if a.logs("trigger=poll"); strings.Count(a.stderr.String(), warning) != 1 {
			t.Errorf("want %q once", warning)
		}
	}
}

func canStart(attributes *os.ProcAttr) bool {
	process, err := os.StartProcess("/bin/true", []string{"true"}, attributes)
	if err == nil {
		_, err = process.Wait()
	}
	return err == nil
}

func TestWatchingCanBeTurnedOffAndOnByAReload(t *testing.T) {
	t.Parallel()
	m := watched(t)
	a := m.start()
	m.configure(`watch { enabled = false, poll_interval = "1ms" }`)
	a.reload()
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.whorl(1, "wait", "cni.network.a.ready", "-timeout", "300ms")

	m.configure("")
	a.reload()
	m.write("net.d/b.conflist", conflist("b", "bridge"))
	a.expect("cni.network.a.ready=false", "cni.network.b.ready=false")
}
