package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const tcpAPI = "127.0.0.1:4650"

// successor starts an agent with seamless upgrades on, and does not wait for it.
func (m *machine) successor(id string, env ...string) *agent {
	other := *m
	other.env = append([]string{"WHORL_SEAMLESS_UPGRADES=true", "POD_UID=" + id}, env...)
	return other.launch()
}

// withControllers gives the machine a publisher, and a child that notes a second copy of itself.
func (m *machine) withControllers(more string) {
	m.script("child", `exec 9>$DIR/child.lock; /usr/bin/flock -n 9 || echo >>$DIR/twice; exec /bin/sleep 600`)
	m.write("whorl.d/10-controllers.hcl", `api { listen = "`+tcpAPI+`" }
		daemon "child" { command = ["$DIR/child"] }
		publish "file" { path = "$DIR/facts.json", include = ["kernel.name", "slow.*"] }
		fingerprinter "slow" { command = ["/bin/echo", "x=1"] }
		`+more)
}

func (m *machine) expectActive(a *agent) {
	m.t.Helper()
	m.awaitFile("run/whorl.pid", fmt.Sprintln(a.cmd.Process.Pid))
	m.whorl(0, "wait", "daemon.child.state=running")
	m.whorl(0, "health", "-address", "http://"+tcpAPI)
	if m.read("twice") != "" {
		m.t.Error("the child ran twice at once")
	}
}

func (a *agent) freezes() {
	a.t.Helper()
	testenv.Eventually(a.t, "it reaches the step", func() bool {
		return strings.Contains(testenv.Read(a.t, fmt.Sprint("/proc/", a.cmd.Process.Pid, "/stat")), ") T ")
	})
}

func TestTwentyUpgradesUnderTraffic(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m, etcd := newMachine(t), startEtcd(t, 1)
	m.withControllers(`fleet { ` + etcd.settings() + ` }`)
	old := m.start() // the switch governs only the successor
	m.awaitFile("facts.json", "{\n  \"kernel.name\": \"linux\",\n  \"slow.x\": \"1\"\n}\n")
	published := m.inode("facts.json")
	joined := func() {
		testenv.Eventually(t, "it is in the fleet", func() bool { return old.node().Publishers["fleet"].State == "ok" })
	}
	joined()
	tr := m.startTraffic()

	for i := 0; i < 20 && !t.Failed(); i++ {
		tr.flows(t)
		m.configure(fmt.Sprintf(`client { meta { round = %d } }`, i))
		next := m.successor(fmt.Sprint("pod", i))
		old.logs("standing by")
		next.expect(fmt.Sprint("meta.round=", i))
		if i > 0 { // each instance's probe checks itself
			probe := []string{"health", "-seamless-upgrades", "-instance-id", fmt.Sprint("pod", i-1)}
			m.whorl(0, probe...)
			old.stop()
			m.whorl(3, probe...)
		} else {
			old.stop()
		}
		old = next
	}
	m.expectActive(old)
	joined()
	tr.flows(t)
	tr.stop()
	if !os.SameFile(published, m.inode("facts.json")) || !published.ModTime().Equal(m.inode("facts.json").ModTime()) {
		t.Error("the published file was written again")
	}
	response, err := http.Get(etcd[0].url + "/metrics")
	testenv.Must(t, err)
	defer response.Body.Close()
	metrics, _ := io.ReadAll(response.Body)
	for _, line := range []string{"\netcd_debugging_lease_granted_total 1\n", "\netcd_debugging_lease_revoked_total 0\n", "\netcd_mvcc_delete_total 0\n"} {
		if !strings.Contains(string(metrics), line) {
			t.Errorf("the fleet record did not stay put: etcd's metrics lack %q", line)
		}
	}
}

func TestEitherInstanceIsKilledAtEachStep(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	oldSteps := "offered, stepping down, stepped down, locks sent"
	for step := range strings.SplitSeq(oldSteps+", offer received, link moved, locks received, taken over", ", ") {
		for _, victim := range []string{"old", "successor"} {
			t.Log("killing the", victim, "at", step)
			m := newMachine(t)
			m.withControllers("")
			m.env = []string{"WHORL_TEST_FREEZE_AT=" + step}
			old := m.start()
			m.env = nil
			index := old.expect("daemon.child.state=running").Index
			next := m.successor("next", "WHORL_TEST_FREEZE_AT="+step)

			stopped, dead, survivor := next, old, next
			if strings.Contains(oldSteps, step) {
				stopped = old
			}
			if victim == "successor" {
				dead, survivor = next, old
			}
			stopped.freezes()
			dead.kill()
			survivor.signal(syscall.SIGCONT)

			m.expectActive(survivor)
			survivor.api.Close()
			if now := survivor.node().Index; now < index {
				t.Errorf("the index went from %d back to %d", index, now)
			}
			survivor.stop()
		}
	}
}

func TestASuccessorThatFailsLeavesTheOldAgentServing(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.withControllers("")
	old := m.start()
	tr := m.startTraffic()

	m.configure("{{")
	m.successor("bad-config").exits(1).logs("50-test.hcl:1")
	m.configure(`state_dir = "$DIR/other"`)
	m.successor("other-state").exits(1).logs("another state_dir")
	m.configure("")
	m.successor("../x").exits(1).logs("instance id")
	m.env = []string{"POD_UID=no-switch"}
	m.whorl(1, "agent").logs("is in use by another whorl agent")
	m.whorl(0, "health")
	m.env = nil

	m.configure(`fingerprinter "hang" { command = ["/bin/sleep", "600"], timeout = "10m" }`)
	stuck := m.successor("stuck")
	stuck.logs("before taking over")
	m.whorl(1, "health", "-seamless-upgrades", "-instance-id=stuck")
	m.successor("stuck").exits(1).logs("another -instance-id")
	tr.flows(t)
	stuck.kill()
	m.expectActive(old)

	// A standby takes over again when its successor is stopped.
	m.configure("")
	next := m.successor("good")
	m.expectActive(next)
	if sockets, _ := filepath.Glob(m.path("run/whorl-*")); len(sockets) != 1 {
		t.Errorf("sockets: %q", sockets)
	}
	tr.stop()
	next.stop()
	m.expectActive(old)
}

func TestWhorlUpgradeRunsTheInstalledBinary(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.withControllers("")
	m.link("whorl", os.Getenv(binaryVariable))
	cmd := m.command("agent", "-config", m.path("whorl.d"))
	cmd.Path, cmd.Args[0] = m.path("whorl"), m.path("whorl")
	old := &agent{startProcess(t, cmd).logs("agent ready"), m.client()}
	// A file, since the pipe to the test closes with the first agent.
	m.script("next", `exec `+os.Getenv(binaryVariable)+` "$@" 2>>$DIR/log`)
	tr := m.startTraffic()

	m.script("broken", "exit 9")
	m.link("whorl", "broken")
	m.whorl(1, "upgrade").logs("exit status 9", "the running agent stays")
	m.link("whorl", "next")
	m.configure(`log_level = "loud"`)
	m.spawn("upgrade", "-address", "unix://"+m.path("run/whorl.sock")).exits(1).logs("50-test.hcl:1")
	m.expectActive(old)

	m.configure("")
	for range 3 {
		pid := decoded[struct{ PID int }](m.whorl(0, "upgrade", "-json")).PID
		m.awaitFile("run/whorl.pid", fmt.Sprintln(pid))
		tr.flows(t)
	}
	old.exits(0)
	tr.stop()
	pid, _ := strconv.Atoi(strings.TrimSpace(m.read("run/whorl.pid")))
	testenv.Must(t, syscall.Kill(pid, syscall.SIGTERM))
	m.awaitFile("run/whorl.pid", "")
}

func TestASuccessorThatCannotReadTheStateLosesNoRequest(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.withControllers("")
	m.configure(`fleet { ` + startEtcd(t, 1).settings() + ` }`)
	old := m.start()
	tr := m.startTraffic()
	// Only an agent with no etcd reads this file, and only once it has the lock.
	m.write("state/fleet.json", `{"format": 999}`)
	m.configure("")
	for range 3 {
		m.successor("next").exits(1).logs("fleet.json has format 999")
		tr.flows(t)
	}
	m.expectActive(old)
	old.logs("taking over again")
}

func TestASuccessorThatStallsAsksAgain(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.withControllers("")
	old := m.start()
	next := m.successor("next", "WHORL_TEST_FREEZE_AT=offer received")
	next.freezes()
	old.logs("staying active")
	next.signal(syscall.SIGCONT)
	m.expectActive(next)
}

func TestAnEarlierStandbyOutlastsAFailedHandover(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.withControllers("")
	first := m.start()
	second := m.successor("second", "WHORL_TEST_FREEZE_AT=locks sent")
	m.expectActive(second)
	third := m.successor("third", "WHORL_TEST_FREEZE_AT=locks received")
	second.freezes()
	third.freezes()
	third.kill()

	// The lock is free, but the second still has the TCP socket, with its queue.
	first.logs("api.listen")
	second.signal(syscall.SIGCONT)
	m.expectActive(second)
	second.stop()
	m.expectActive(first)
}

func TestUpgradesLeaveAUnitAlone(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	s := m.startSystemd()
	m.script("listener", `trap 'echo hup >>$DIR/heard' HUP; systemd-notify --ready; while :; do sleep 0.05; done`)
	s.install("listener.service", "[Service]\nType=notify\nNotifyAccess=all\nExecStart=$DIR/listener")
	s.install("plain.service", "[Service]\nExecStart=/bin/sleep 600")
	s.ctl("start", "listener", "plain")
	invocations := func() string { return s.show("listener", "InvocationID") + " " + s.show("plain", "InvocationID") }
	configure := func(rack string) {
		m.configure(fmt.Sprintf(`
			client { meta { rack = %q } }
			fingerprinter "slow" { command = ["/bin/sh", "-c", "/bin/sleep 0.1; echo x=1"] }
			daemon "listener" { unit = "listener", autostart = true, on_change { facts = ["meta.*", "slow.*", "daemon.plain.*"], action = "SIGHUP" } }
			daemon "plain"    { unit = "plain", autostart = true, on_change { facts = ["kernel.*", "slow.*"], action = "restart" } }`, rack))
	}
	configure("r1")
	old := m.start()
	index, before := old.expect("daemon.listener.state=running", "daemon.plain.state=running", "slow.x=1").Index, invocations()

	for i := range 4 {
		next := m.successor(fmt.Sprint("pod", i))
		old.logs("standing by")
		if i == 2 { // the standby takes over again
			next.stop()
			old.logs("taking over again")
			continue
		}
		old.stop()
		old = next
	}
	m.hears("")
	for event, err := range old.api.Changes(t.Context(), index, false) {
		testenv.Must(t, err)
		for _, change := range event.Changes {
			if strings.HasPrefix(change.Key, "daemon.") || change.Key == "slow.x" {
				t.Errorf("%s changed at index %d", change.Key, event.Index)
			}
		}
	}

	t.Log("a change that comes with an upgrade is heard once")
	configure("r2")
	m.successor("last")
	m.hears("hup")
	if after := invocations(); after != before {
		t.Errorf("the units' invocations went from %s to %s", before, after)
	}
}

func TestAHandoverWaitsForARolloutsStep(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", fleet { allow_rollouts = true }`)
	old := m.start()
	m.write("hold-solo-apply", "")
	m.whorl(0, "rollout", "apply", m.packageFile("1.0.0", "a", ""))
	m.awaitJournal("solo", "apply:a")

	next := m.successor("next")
	next.logs("before taking over")
	contains(t, m.request("POST", "/v1/handover"), "503 ", "a rollout's step is running")
	m.remove("hold-solo-apply")
	old.logs("standing by")
	index := next.expect("package.p.state=complete").Index
	m.successor("third").logs("agent ready")
	next.api.Close()
	if got := next.changesTo("package.p.state", index); got != nil || strings.Contains(old.stderr.String(), "did not succeed") {
		t.Errorf("a step was cut short, or the package's state went through %q", got)
	}
}
