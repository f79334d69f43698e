package e2e

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// faultMachine is a machine with an agent that keeps state of every kind: it has a CNI
// plugin, an external fingerprinter, a publisher and a child daemon.
type faultMachine struct {
	*machine
	agent   *agent
	changes int
}

func newFaultMachine(m *machine) *faultMachine {
	m.script("bin/p", pluginScript)
	m.setExternal("site", "echo rack=r1")
	m.write("whorl.d/20-faults.hcl", externalBlock("site", "")+`
		watch { enabled = true, poll_interval = "1h" }
		publish "file" { path = "$DIR/facts.json", include = ["cni.*", "site.*"] }
		daemon "child" { command = ["/bin/sleep", "86400"] }`)
	p := &faultMachine{machine: m}
	p.change()
	return p
}

// change renames the machine's network, and returns the condition that shows it.
func (p *faultMachine) change() string {
	p.changes++
	name := fmt.Sprint("n", p.changes)
	p.write("next", conflist(name, "p"))
	p.rename("next", "net.d/a.conflist")
	return "cni.network." + name + ".ready=true"
}

// machineFacts leaves out what only an agent reports, about its own controllers.
func machineFacts(node *client.Node) map[string]string {
	facts := maps.Clone(node.Attributes)
	maps.DeleteFunc(facts, func(key, _ string) bool {
		return strings.HasPrefix(key, "daemon.") || strings.HasPrefix(key, "package.") || strings.HasPrefix(key, "nomad.") ||
			key == "imex.peers" || key == "imex.ready"
	})
	return facts
}

// expectCurrentFacts waits until the agent, and the file that it publishes, agree with a
// fresh "whorl fingerprint".
func (p *faultMachine) expectCurrentFacts() {
	p.t.Helper()
	for deadline := time.Now().Add(testenv.WaitTimeout); ; {
		truth := decoded[client.Node](p.whorl(0, "fingerprint", "-json"))
		node := p.agent.node()
		diff := cmp.Diff(truth.Attributes, machineFacts(node))
		for name, want := range truth.Fingerprinters {
			if got := node.Fingerprinters[name]; got.State != want.State {
				diff += fmt.Sprintf("%s is %+v, want %+v\n", name, got, want)
			}
		}
		if diff == "" {
			break
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("the facts are not true (-machine +agent):\n%s", diff)
		}
		_, err := p.agent.api.WaitNode(p.t.Context(), node.Index, 500*time.Millisecond)
		testenv.Must(p.t, err)
	}
	p.agent.expect("daemon.child.state=running")
	testenv.Eventually(p.t, "the newest network is published", func() bool {
		return strings.Contains(p.read("facts.json"), fmt.Sprintf("cni.network.n%d.ready", p.changes))
	})
}

// expectService shows that the agent still follows the machine.
func (p *faultMachine) expectService() {
	p.t.Helper()
	p.agent.expect(p.change())
	p.expectCurrentFacts()
}

func (a *agent) openDescriptors() int {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", a.cmd.Process.Pid))
	testenv.Must(a.t, err)
	return len(entries)
}

func (a *agent) limitDescriptors(limit int) (restore func()) {
	var before unix.Rlimit
	pid := a.cmd.Process.Pid
	testenv.Must(a.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &before))
	testenv.Must(a.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: before.Max}, nil))
	return func() { testenv.Must(a.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &before, nil)) }
}

// copiesOfChild counts the child daemons, so it needs a PID namespace.
func copiesOfChild() (copies int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); string(line) == "/bin/sleep\x0086400\x00" {
			copies++
		}
	}
	return copies
}

// openBadConnections opens connections that misbehave in every way, and never reads from them.
func (m *machine) openBadConnections(each int) (leave func()) {
	var conns []net.Conn
	for range each {
		for _, text := range []string{
			"",
			"GET /v1/node HTTP/1.1\r\nHost: wh",
			"\x00\xff\x16 not HTTP\r\n\r\n",
			"GET /v1/node HTTP/1.1\r\nHost: whorl\r\nPadding: " + strings.Repeat("x", 100<<10),
			"GET /v1/node HTTP/1.1\r\nHost: whorl\r\nContent-Length: 1000\r\n\r\nshort",
			"GET /v1/changes?follow=true HTTP/1.1\r\nHost: whorl\r\n\r\n",
			strings.Repeat("GET /v1/node HTTP/1.1\r\nHost: whorl\r\n\r\n", 200), // more replies than a socket holds
		} {
			conn, err := net.Dial("unix", m.path("run/whorl.sock"))
			testenv.Must(m.t, err)
			_ = conn.SetWriteDeadline(time.Now().Add(testenv.WaitTimeout))
			_, _ = io.WriteString(conn, text) // the agent may hang up first
			conns = append(conns, conn)
		}
	}
	return func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

func TestFaultKillsAtRandomMoments(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	p := newFaultMachine(newMachine(t))
	random := rand.New(rand.NewPCG(1, 2))
	began := time.Now()
	p.agent = p.start()
	startUp := time.Since(began)

	for range 6 {
		p.agent.expect(p.change())
		served := p.agent.node().Index
		p.change()
		p.agent.hangUp()
		// The delays grow as squares, so most fall in the reload, and the last reach the save half a second later.
		moment := random.Float64()
		time.Sleep(time.Duration(moment * moment * float64(700*time.Millisecond)))
		p.agent.kill()

		starting := p.launch()
		time.Sleep(time.Duration(random.Float64() * float64(startUp)))
		starting.kill()

		p.change()
		p.agent = p.start()
		if index := p.agent.node().Index; index <= served {
			t.Fatalf("the index went from %d to %d", served, index)
		}
		p.expectCurrentFacts()
	}
	if aside := p.setAside("*"); len(aside) > 0 {
		t.Errorf("a kill corrupted %q", aside)
	}
	testenv.Eventually(t, "one copy of the daemon is left", func() bool { return copiesOfChild() == 1 })
}

func TestFaultDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	p := newFaultMachine(newMachine(t))
	p.agent = p.start()
	p.expectCurrentFacts()
	before := p.agent.node()

	// Each limit fails a different open. The client's connection is there already.
	open := p.agent.openDescriptors()
	for limit := open - 2; limit < open+10; limit++ {
		restore := p.agent.limitDescriptors(limit)
		_, _ = p.agent.api.Reload(t.Context()) // refused while the config cannot be opened
		restore()
		if diff := cmp.Diff(before.Attributes, p.agent.node().Attributes); diff != "" {
			t.Fatalf("a limit of %d, with %d open, changed facts:\n%s", limit, open, diff)
		}
	}

	restore := p.agent.limitDescriptors(3)
	changed := p.change()
	p.agent.expectState("cni", client.StateStale, "too many open files")
	queued := p.background("get", "site.rack")
	restore()
	queued.exits(0).prints("r1")
	p.agent.expect(changed)
	p.expectService()
}

func TestFaultUnreadableDirectories(t *testing.T) {
	t.Parallel()
	p := newFaultMachine(newMachine(t).nobody(65534))
	testenv.Must(t, os.Chown(p.dir, 65534, 65534))
	p.agent = p.start()
	p.expectCurrentFacts()
	chmod := func(name string, mode os.FileMode) { testenv.Must(t, os.Chmod(p.path(name), mode)) }

	for _, directory := range []string{"net.d", "bin"} {
		chmod(directory, 0o700)
		p.agent.expectState("cni", client.StateDegraded, "permission denied")
		truth := decoded[client.Node](p.whorl(0, "fingerprint", "-json"))
		testenv.Eventually(t, "the facts are true without "+directory, func() bool {
			return cmp.Equal(truth.Attributes, machineFacts(p.agent.node()))
		})
		chmod(directory, 0o755)
		p.expectService()
	}

	chmod("whorl.d", 0o700)
	p.agent.hangUp()
	p.agent.logs("whorl.d: permission denied")
	p.agent.expect(p.change(), "site.rack=r1")
	chmod("whorl.d", 0o755)

	chmod("state", 0)
	p.expectService()
	p.agent.logs("cannot save facts and history")
	p.agent.stop()
	p.whorl(1, "agent").logs("state_dir", "permission denied")
	chmod("state", 0o700)
	p.agent = p.start()
	p.expectService()
}

// A pause stands in for a jump forward under a running agent: its timers all fall due at once.
func TestFaultAPausedAgentCatchesUp(t *testing.T) {
	t.Parallel()
	p := newFaultMachine(newMachine(t))
	p.configure(`stale_after = "1s", watch { poll_interval = "1s" }`)
	p.agent = p.start()
	p.expectCurrentFacts()
	index, child := p.agent.node().Index, p.agent.invocation("child")

	p.agent.signal(syscall.SIGSTOP)
	changed := p.change()
	time.Sleep(2 * time.Second)
	p.agent.signal(syscall.SIGCONT)
	p.agent.expect(changed)
	p.expectCurrentFacts()
	if values := p.agent.changesTo("site.rack", index); len(values) > 0 || p.agent.invocation("child") != child {
		t.Errorf("the pause restarted the daemon, or changed site.rack to %q", values)
	}
}

func TestFaultSlowAndMisbehavingClients(t *testing.T) {
	t.Parallel()
	p := newFaultMachine(newMachine(t))
	p.agent = p.start()
	p.expectCurrentFacts()
	open := p.agent.openDescriptors()

	leave := p.openBadConnections(8)
	p.whorl(0, "reload")
	p.expectService()
	leave()
	testenv.Eventually(t, "their descriptors are closed", func() bool { return p.agent.openDescriptors() <= open })

	defer p.openBadConnections(1)()
	p.whorl(0, "health", "-strict")
	p.agent.stop()
}

func TestFaultAClosedLogPipe(t *testing.T) {
	t.Parallel()
	p := newFaultMachine(newMachine(t))
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer writer.Close()
	testenv.Must(t, reader.Close())
	cmd := p.command("agent", "-config", p.path("whorl.d"))
	cmd.Stderr = writer
	p.agent = &agent{startProcess(t, cmd), p.client()}
	p.whorl(0, "wait", "kernel.name")
	p.whorl(0, "reload")
	p.expectService()
	p.agent.stop()
}
