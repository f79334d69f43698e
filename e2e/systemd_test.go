package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// systemd is a real systemd in user mode, behind the system manager's socket. It
// mounts over /run, so its test must begin with testenv.Isolate.
type systemd struct {
	*process
	m *machine
}

func (m *machine) startSystemd() *systemd {
	m.t.Helper()
	program := testenv.Program(m.t, "/lib/systemd/systemd")
	// First, since it hides the host's own systemd and bus.
	testenv.Must(m.t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	for _, dir := range []string{"/run/systemd/system", "/run/user"} {
		testenv.Must(m.t, os.MkdirAll(dir, 0o755))
	}
	testenv.Must(m.t, os.Symlink("/run/user/systemd/private", "/run/systemd/private"))
	m.write("units/default.target", "[Unit]\n")

	s := &systemd{m: m}
	s.cgroup("init.scope")
	cmd := exec.Command(program, "--user")
	cmd.Env = []string{"HOME=" + m.dir, "XDG_RUNTIME_DIR=/run/user", "SYSTEMD_UNIT_PATH=" + m.path("units"), "PATH=" + os.Getenv("PATH")}
	s.process = startProcess(m.t, cmd)
	testenv.Eventually(m.t, "systemd answers", s.answers)
	return s
}

func (*systemd) answers() bool {
	return exec.Command("systemctl", "show", "-p", "Version").Run() == nil
}

// cgroup makes the stand-in for a control group, without which nothing starts.
func (s *systemd) cgroup(name string) {
	dir := "/sys/fs/cgroup/systemd/" + name
	testenv.Must(s.m.t, os.MkdirAll(dir, 0o755))
	_ = os.Symlink("/dev/null", dir+"/cgroup.procs") // it is there if the unit was installed before
}

// install writes a unit file, such as "nomad.service", and has systemd read it.
func (s *systemd) install(unit, content string) {
	s.t.Helper()
	s.cgroup("app.slice/" + unit)
	s.m.write("units/"+unit, "[Unit]\nDefaultDependencies=no\n"+content+"\n")
	s.ctl("daemon-reload")
}

// useBus puts a real D-Bus daemon where the system bus would be, and takes away
// the private socket, so that whorl cannot fall back on it.
func (s *systemd) useBus() {
	s.t.Helper()
	s.install("dbus.socket", "[Socket]\nListenStream=/run/user/bus")
	s.install("dbus.service", "Requires=dbus.socket\nAfter=dbus.socket\n[Service]\nExecStart="+
		testenv.Program(s.t, "dbus-daemon")+" --session --address=systemd: --nofork --nopidfile --systemd-activation")
	s.ctl("start", "dbus.service")
	testenv.Must(s.t, os.Mkdir("/run/dbus", 0o755))
	testenv.Must(s.t, os.Symlink("/run/user/bus", "/run/dbus/system_bus_socket"))
	testenv.Must(s.t, os.Remove("/run/systemd/private"))
	s.ctl("show", "-p", "Version")
}

func (s *systemd) ctl(args ...string) string {
	s.t.Helper()
	out, err := exec.Command("systemctl", args...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("systemctl %s: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (s *systemd) show(unit, property string) string {
	s.t.Helper()
	return s.ctl("show", "--value", "-p", property, unit)
}

func (s *systemd) expectNow(unit, activeState string) {
	s.t.Helper()
	if got := s.show(unit, "ActiveState"); got != activeState {
		s.t.Fatalf("%s is %s, want %s", unit, got, activeState)
	}
}

func TestUnitsOnARealSystemd(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	s := m.startSystemd()
	m.script("slow", "sleep 2; systemd-notify --ready; exec sleep 600")
	for unit, content := range map[string]string{
		"slow":    "[Service]\nType=notify\nNotifyAccess=all\nExecStart=$DIR/slow",
		"plain":   "[Service]\nExecStart=/bin/sleep 600",
		"hung":    "[Service]\nType=notify\nExecStart=/bin/sleep 600",
		"broken":  "[Service]\nType=notify\nExecStart=/bin/sh -c 'exit 7'",
		"crashes": "[Service]\nExecStart=/bin/sh -c 'test -e $DIR/mended && exec sleep 600; exit 8'\nRestart=always\nRestartSec=600",
		"needy":   "Requires=broken.service\nAfter=broken.service\n[Service]\nExecStart=/bin/sleep 600",
		"skipped": "ConditionPathExists=$DIR/none\n[Service]\nExecStart=/bin/sleep 600",
		"unmet":   "ConditionPathExists=$DIR/mended\n[Service]\nType=oneshot\nExecStart=/bin/true",
		"vetoed":  "[Service]\nType=oneshot\nExecCondition=/bin/false\nExecStart=/bin/true",
		"once":    "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>$DIR/once'",
	} {
		s.install(unit+".service", content)
	}
	testenv.Must(t, os.Symlink("/dev/null", m.path("units/masked.service")))
	m.configure(`
		daemon "slow"    { unit = "slow" }
		daemon "plain"   { unit = "plain", after = ["once"], autostart = true }
		daemon "hung"    { unit = "hung", start_timeout = "300ms" }
		daemon "broken"  { unit = "broken" }
		daemon "crashes" { unit = "crashes", ready { command = ["/usr/bin/test", "-e", "$DIR/mended"] } }
		daemon "unmet"   { unit = "unmet" }
		daemon "vetoed"  { unit = "vetoed" }
		daemon "needy"   { unit = "needy" }
		daemon "skipped" { unit = "skipped" }
		daemon "once"    { unit = "once" }
		daemon "masked"  { unit = "masked" }
		daemon "absent"  { unit = "absent" }`)
	a := m.start()
	a.expect("daemon.slow.state=stopped", "daemon.plain.state=stopped", "daemon.absent.state=missing", "daemon.masked.state=missing")
	s.expectNow("slow", "inactive")

	t.Log("ensure and restart wait for the process that they started")
	ensure := m.background("daemon", "ensure", "slow")
	ensure.logs("slow: starting").exits(0).prints("slow running")
	s.expectNow("slow", "active")
	first := s.show("slow", "InvocationID")
	m.whorl(0, "daemon", "ensure", "slow", "-json").prints(first)
	restart := m.whorl(0, "daemon", "restart", "slow", "-json")
	s.expectNow("slow", "active")
	second := s.show("slow", "InvocationID")
	if restart.prints(second); second == first {
		t.Fatal("the old process satisfied a restart")
	}

	t.Log("a unit that cannot start gives its cause, well before start_timeout")
	for name, cause := range map[string]string{
		"broken": "broken.service failed (exit status 7)", "crashes": "exit status 8", "needy": "a unit that needy.service needs failed",
		"absent": "absent.service does not exist", "masked": "masked.service is masked", "hung": "not ready within 300ms",
		"skipped": "was skipped", "unmet": "was skipped", "vetoed": "was skipped",
	} {
		m.whorl(1, "daemon", "ensure", name).logs(cause)
	}
	a.expect("daemon.broken.state=failed", "daemon.hung.state=starting")
	s.ctl("stop", "hung") // a long job makes systemd tick, which the idle check would take for polling

	t.Log("ensure tries again, and does not wait out RestartSec")
	m.write("mended", "")
	m.whorl(0, "daemon", "ensure", "crashes").prints("crashes running")
	m.whorl(0, "daemon", "ensure", "unmet").prints("ran to completion")

	t.Log("a oneshot unit is done when it has run")
	s.expectNow("plain", "inactive")
	m.whorl(0, "daemon", "ensure", "once").prints("ran to completion")
	m.awaitFile("once", "ran\n")
	a.expect("daemon.plain.state=running")

	t.Log("requested restarts do not hit the start limit")
	for range 6 {
		m.whorl(0, "daemon", "restart", "plain")
	}
	m.whorl(0, "daemon", "stop", "plain").prints("plain stopped")
	s.expectNow("plain", "inactive")

	t.Log("others' doings are followed, also over a lost connection")
	s.install("absent.service", "[Service]\nExecStart=/bin/sleep 600")
	a.expect("daemon.absent.state=stopped")
	index := a.node().Index
	s.ctl("daemon-reexec")
	m.whorl(0, "daemon", "ensure", "absent")
	s.ctl("start", "plain")
	a.expect("daemon.plain.state=running")
	if states := a.changesTo("daemon.slow.state", index); states != nil {
		t.Errorf("the lost connection made the state %v", states)
	}

	t.Log("an idle agent asks systemd nothing")
	wakeUps := func() string {
		_, switches, _ := strings.Cut(testenv.Read(t, fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid)), "voluntary_ctxt_switches")
		return switches
	}
	testenv.Eventually(t, "systemd sleeps for a second", func() bool {
		before := wakeUps()
		time.Sleep(time.Second)
		return wakeUps() == before
	})

	t.Log("units outlive their block and the agent")
	m.configure(`daemon "slow" { unit = "slow" }`)
	a.reload()
	index = a.expect("!daemon.plain.").Index
	a.stop()
	s.expectNow("plain", "active")
	a = m.start()
	m.whorl(0, "daemon", "ensure", "slow", "-json").prints(second)
	a.expect("daemon.slow.state=running")
	if states := a.changesTo("daemon.slow.state", index); states != nil {
		t.Errorf("a restart of the agent made the state %v", states)
	}

	s.kill()
	m.whorl(1, "daemon", "ensure", "slow").logs("cannot reach systemd")
	a.expect("daemon.slow.state=missing")
}

func TestOnChangeReachesAUnitOverTheBus(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	s := m.startSystemd()
	s.useBus()
	m.script("listener", `trap 'echo hup >>$DIR/heard' HUP; systemd-notify --ready; while :; do sleep 0.05; done`)
	s.install("listener.service", "[Service]\nType=notify\nNotifyAccess=all\nExecStart=$DIR/listener\nExecReload=/bin/sh -c 'echo reload >>$DIR/heard'")
	configure := func(rack, facts, action string) {
		m.configure(fmt.Sprintf(`
			client { meta { rack = %q } }
			daemon "listener" { unit = "listener", on_change { facts = [%s], action = %q } }`, rack, facts, action))
	}
	s.ctl("start", "listener")
	configure("r1", `"meta.*"`, "SIGHUP")
	a := m.start()
	m.hears("")

	configure("r2", `"meta.*"`, "SIGHUP")
	a.reload()
	m.hears("hup")

	t.Log("neither a restart of whorl nor another list of facts is a change")
	a.kill()
	configure("r2", `"*"`, "SIGHUP")
	a = m.start()
	m.hears("hup")

	t.Log("a change while whorl was down is one")
	a.stop()
	configure("r3", `"*"`, "reload")
	a = m.start()
	m.hears("hup reload")

	t.Log("a stopped unit is left alone, and a fresh one has the new facts")
	s.ctl("stop", "listener")
	a.expect("daemon.listener.state=stopped")
	configure("r4", `"*"`, "restart")
	a.reload()
	m.hears("hup reload")
	s.expectNow("listener", "inactive")
	s.ctl("start", "listener")
	fresh := s.show("listener", "InvocationID")
	m.hears("hup reload")
	m.whorl(0, "daemon", "status", "-json").prints(fresh)

	configure("r5", `"*"`, "restart")
	a.reload()
	testenv.Eventually(t, "the unit is restarted", func() bool { return !slices.Contains([]string{"", fresh}, s.show("listener", "InvocationID")) })
}

// The bus outlives a daemon-reexec, so the connection does not show it.
func TestRequestsOverTheBusOutlastAReexec(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	s := m.startSystemd()
	s.useBus()
	s.install("plain.service", "[Service]\nExecStart=/bin/sleep 600")
	m.configure(`daemon "plain" { unit = "plain" }`)
	a := m.start()
	a.expect("daemon.plain.state=stopped")
	index := a.node().Index

	for range 20 {
		restart := m.background("daemon", "restart", "plain").logs("restarting")
		s.ctl("daemon-reexec")
		restart.exits(0)
	}
	s.ctl("stop", "plain")
	a.expect("daemon.plain.state=stopped")
	if states := a.changesTo("daemon.plain.state", index); slices.Contains(states, "missing") {
		t.Errorf("the states were %v", states)
	}
}
