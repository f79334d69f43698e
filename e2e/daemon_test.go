package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// hears waits for the words in the file "heard", and then for twice on_change's
// settling time, since an action that must not happen has no event to wait on.
func (m *machine) hears(want string) {
	m.t.Helper()
	heard := func() string { return strings.Join(strings.Fields(m.read("heard")), " ") }
	testenv.Eventually(m.t, "the daemon has heard "+want, func() bool { return len(heard()) >= len(want) })
	time.Sleep(time.Second)
	if got := heard(); got != want {
		m.t.Fatalf("the daemon heard %q, want %q", got, want)
	}
}

func (a *agent) invocation(name string) string {
	a.t.Helper()
	d, err := a.api.Daemon(a.t.Context(), name)
	testenv.Must(a.t, err)
	return d.Invocation
}

func TestDaemonCommandsOnChildren(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.env = []string{"NOTIFY_SOCKET=" + m.path("notify"), "WATCHDOG_USEC=60000000", "KEPT=yes"}
	m.script("web", `echo "env:$NOTIFY_SOCKET$WATCHDOG_USEC:$KEPT" >&2; exec /bin/sleep 600`)
	m.script("broken", `echo "no such flag"; exit 2`)
	const others = `
		daemon "steady" { command = ["/bin/sleep", "600"] }
		daemon "broken" { command = ["$DIR/broken"], autostart = false, ready { socket = "$DIR/none" } }
		daemon "absent" { command = ["$DIR/none"], autostart = false }`
	m.configure(others + `
		daemon "web" { command = ["$DIR/web"], autostart = false, ready { command = ["/usr/bin/test", "-e", "$DIR/go"] } }`)

	m.whorl(1, "daemon", "ensure", "web", "-timeout", "300ms").logs("cannot reach the agent")
	m.whorl(3, "daemon", "stop", "web")
	m.whorl(2, "daemon", "ensure")

	t.Log("ensure outlasts an agent that is not there yet, and one that restarts")
	ensure := m.background("daemon", "ensure", "web").logs("cannot reach the agent")
	a := m.start()
	ensure.logs("web: not ready yet")
	a.logs("env::yes")
	a.expect("daemon.web.state=starting", "daemon.broken.state=stopped")
	m.whorl(1, "daemon", "ensure", "web", "-timeout", "1s").logs("not done after 1s")
	a.stop()
	a = m.start()
	m.write("go", "")
	ensure.exits(0).prints("web running")
	a.expect("daemon.web.state=running", "daemon.steady.state=running")

	m.whorl(1, "daemon", "ensure", "broken", "-json").logs("exit status 2: no such flag").prints(`"name": "broken"`)
	m.whorl(1, "daemon", "ensure", "absent").logs("no such file")
	m.whorl(1, "daemon", "restart", "wob").logs(`no daemon "wob"`, "steady, web")
	m.whorl(0, "daemon", "stop", "broken").prints("broken stopped")
	m.whorl(0, "daemon", "status").prints("absent missing", "broken stopped", "web running since")
	m.whorl(0, "daemon", "status", "web", "-json").prints(`"state": "running"`)

	first, steady := a.invocation("web"), a.invocation("steady")
	m.whorl(0, "daemon", "restart", "web")
	second := a.invocation("web")
	m.configure(others + `
		daemon "web" { command = ["$DIR/web", "-v"] }`)
	a.reload()
	m.whorl(0, "daemon", "ensure", "web")
	if third := a.invocation("web"); first == second || second == third || a.invocation("steady") != steady {
		t.Errorf("web went through %s, %s and %s, and steady from %s to %s", first, second, third, steady, a.invocation("steady"))
	}
	a.stop()
}

func TestSignalsStillWorkUnderNohup(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("listener", `trap 'echo hup >>$DIR/heard' HUP; echo start >>$DIR/heard; while :; do /bin/sleep 600 & wait; done`)
	m.configure(`daemon "listener" {
		command = ["$DIR/listener"]
		on_change { facts = ["cni.*"], action = "SIGHUP" }
	}`)
	cmd := m.agentAfter(`trap '' HUP INT`) // what a script's "nohup whorl agent &" ignores
	a := &agent{startProcess(t, cmd).logs("agent ready"), m.client()}
	m.hears("start")

	m.write("net.d/new.conflist", conflist("new", "bridge"))
	a.hangUp()
	m.hears("start hup")
	a.signal(syscall.SIGINT)
	a.exits(0)
}

func TestAChildNeverOutlivesAKilledAgentAsASecondCopy(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	// The worker holds the lock too, and the kernel's parent-death signal misses it.
	m.script("server", `exec 9>$DIR/lock; /usr/bin/flock -n 9 || echo twice >$DIR/fault; /bin/sleep 600 & echo $$ $! >$DIR/pids; wait`)
	m.configure(`daemon "server" { command = ["$DIR/server"], ready { command = ["/usr/bin/test", "-s", "$DIR/pids"] } }`)
	run := func() (a *agent, leader, worker string) {
		m.remove("pids")
		a = m.start()
		m.whorl(0, "daemon", "ensure", "server")
		leader, worker, _ = strings.Cut(m.read("pids"), " ")
		return a, leader, worker
	}

	a, leader, worker := run()
	a.kill()
	testenv.Eventually(t, "the child has died with the agent", func() bool { return !testenv.Alive(leader) })
	if !testenv.Alive(worker) {
		t.Fatal("the worker is gone already, so this proves nothing")
	}
	a, _, secondWorker := run()
	if testenv.Alive(worker) || m.read("fault") != "" {
		t.Fatal("the second copy started beside the first one's worker")
	}

	t.Log("the leftovers go even when the block has")
	a.kill()
	m.configure("")
	m.start()
	testenv.Eventually(t, "the worker is gone", func() bool { return !testenv.Alive(secondWorker) })
}
