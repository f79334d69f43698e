package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// stopLimit is the promise for SIGTERM while a mount does not answer.
const stopLimit = 5 * time.Second

func (p *process) threads() int {
	p.t.Helper()
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.cmd.Process.Pid))
	testenv.Must(p.t, err)
	return len(tasks)
}

func sourceIsStale(name string) func(*client.Node) bool {
	return func(n *client.Node) bool { return n.Fingerprinters[name].State == client.StateStale }
}

func publisherIsFailing(name string) func(*client.Node) bool {
	return func(n *client.Node) bool { return n.Publishers[name].State == client.StateFailing }
}

func configIsRefused(n *client.Node) bool { return strings.Contains(n.ConfigError, "does not answer") }

// hungCase puts one setting's path on a mount that stops answering once the agent runs.
type hungCase struct {
	name, config string
	mount        string         // "mnt" by default
	path         string         // the agent's PATH, if it matters
	args         []string       // of "whorl agent"
	prepare      func(*machine) // runs before the agent starts
	then         func(*machine) // makes the agent use the path, where a reload does not
	shows        func(*client.Node) bool
	logs         string
}

func TestAHungMountCostsOnlyWhatIsOnIt(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	expectOnlyTheMountIsLost(t, []hungCase{
		{name: "cni_config_dir", config: `client { cni_config_dir = "$DIR/mnt" }`, shows: sourceIsStale("cni")},
		{name: "cni_path", config: `client { cni_path = "$DIR/mnt" }`, shows: sourceIsStale("cni")},
		{name: "alloc_dir", config: `client { alloc_dir = "$DIR/mnt" }`, shows: sourceIsStale("storage")},
		{name: "data_dir", config: `data_dir = "$DIR/mnt"`, shows: sourceIsStale("storage")},
		{name: "kubelet_dir", config: `dra { kubelet_dir = "$DIR/mnt" }`, shows: sourceIsStale("dra")},
		{name: "watch", config: `fingerprinter "x" { command = ["/bin/true"], watch = ["$DIR/mnt/file"] }`, shows: sourceIsStale("x")},
		{name: "program", config: `fingerprinter "x" { command = ["$DIR/mnt/program"] }`, shows: sourceIsStale("x")},
		{name: "interpreter", config: `fingerprinter "x" { command = ["$DIR/interpreted"] }`, shows: sourceIsStale("x")},
		{name: "publish_file", config: `publish "file" { path = "$DIR/mnt/facts.json" }`, shows: publisherIsFailing("file")},
		{name: "publish_nfd", config: `publish "nfd" { path = "$DIR/mnt/whorl" }`, shows: publisherIsFailing("nfd")},
		{name: "kubeconfig", config: `publish "kubernetes" { kubeconfig = "$DIR/mnt/file" }`, shows: publisherIsFailing("kubernetes")},
		{name: "nomad_token", config: `publish "nomad" { address = "unix://$DIR/none.sock", token_file = "$DIR/mnt/file" }`, shows: publisherIsFailing("nomad")},
		{name: "nomad_socket", config: `publish "nomad" { address = "unix://$DIR/mnt/socket" }`, logs: "mnt/socket: does not answer"},
		{name: "nomad_tls", config: `publish "nomad" { address = "https://127.0.0.1:1", tls_ca_file = "$DIR/mnt/tls.crt" }`, logs: "check the mount"},
		{name: "nomad_tls_client", config: `publish "nomad" { address = "https://127.0.0.1:1", tls_cert_file = "$DIR/mnt/tls.crt", tls_key_file = "$DIR/mnt/tls.key" }`, logs: "check the mount"},
		{name: "api_token", config: `api { listen = "127.0.0.1:0", token_file = "$DIR/mnt/file" }`, shows: configIsRefused},
		{name: "api_tls", config: `api { listen = "127.0.0.1:0", tls_cert_file = "$DIR/mnt/tls.crt", tls_key_file = "$DIR/mnt/tls.key" }`, shows: configIsRefused},
		{name: "config", mount: "whorl.d", shows: configIsRefused},
		{name: "root", args: []string{"-root", "$DIR/mnt"}, shows: sourceIsStale("host")},
		{name: "state_dir", mount: "state"},
		{name: "run_dir", mount: "run"},
	})
}

func TestAHungMountCostsOnlyTheCheckOrNFDThatIsOnIt(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	notFine := func(n *client.Node) bool {
		return n.Attributes["check.x.ok"] != "true" && strings.Contains(n.Attributes["check.x.reason"], "answer")
	}
	nfdFiles := func(m *machine) {
		m.write("mnt/worker.conf", "core: {}")
		m.write("mnt/rules/.keep", "")
	}
	expectOnlyTheMountIsLost(t, []hungCase{
		{name: "file", config: `check "x" { file = "$DIR/mnt/file" }`, shows: notFine},
		{name: "read", config: `check "x" { read = "$DIR/mnt/file" }`, shows: notFine},
		{name: "mount", config: `check "x" { mount = "$DIR/mnt" }`, shows: notFine},
		{name: "disk", config: `check "x" { disk = "$DIR/mnt", min_free = "1MiB" }`, shows: notFine},
		{name: "command", config: `check "x" { command = ["$DIR/mnt/program"] }`, shows: notFine},
		{name: "socket", config: `check "x" { socket = "$DIR/mnt/socket" }`, shows: notFine},
		{name: "worker_config", config: `nfd { worker_config = "$DIR/mnt/worker.conf" }`, prepare: nfdFiles, shows: sourceIsStale("nfd")},
		{name: "rule_files", config: `nfd { rule_files = ["$DIR/mnt/rules"] }`, prepare: nfdFiles, shows: sourceIsStale("nfd")},
	})
}

// expectOnlyTheMountIsLost checks that other facts follow changes, that the API, SIGHUP and
// SIGTERM work, and that threads do not pile up.
func expectOnlyTheMountIsLost(t *testing.T, cases []hungCase) {
	// Every mount hangs at once, so that the waits for their limits overlap.
	type running struct {
		*agent
		m *machine
	}
	var agents []running
	for _, c := range cases {
		m := newMachine(t)
		if c.path != "" {
			m.env = append(m.env, "PATH="+m.expand(c.path))
		}
		m.write("mnt/file", "token")
		m.certificate("mnt/tls")
		m.script("mnt/program", "echo a=1")
		testenv.Must(t, os.Symlink("/bin/sh", m.path("mnt/sh")))
		testenv.Executable(t, m.path("interpreted"), m.expand("#!$DIR/mnt/sh\necho a=1\n"))
		if c.prepare != nil {
			c.prepare(m)
		}
		m.write("watched", "value=0")
		m.write("unwatched", "value=0")
		m.configure(c.config + `
			watch { enabled = true }
			fingerprinter "watched" { command = ["/bin/cat", "$DIR/watched"], watch = ["$DIR/watched"] }
			fingerprinter "unwatched" { command = ["/bin/cat", "$DIR/unwatched"] }`)
		args := []string{"agent"}
		for _, arg := range c.args {
			args = append(args, m.expand(arg))
		}
		a := &agent{m.background(args...).logs("agent ready"), m.client()}
		testenv.Eventually(t, "the fleet has answered", func() bool { return a.node().Publishers["fleet"].State != client.StateStarting })
		// This name still leads to the agent when run_dir hangs.
		testenv.Must(t, os.Link(m.path("run/whorl.sock"), m.path("whorl.sock")))
		a.api = drive.Connect(t, m.path("whorl.sock"))
		agents = append(agents, running{a, m})
	}
	for i, c := range cases {
		testenv.HungMount(t, agents[i].m.path(cmp.Or(c.mount, "mnt")))
		if c.then != nil {
			c.then(agents[i].m)
		}
		agents[i].hangUp()
	}
	// The next case goes on while an agent stops, so that those waits overlap too.
	var stops sync.WaitGroup
	defer stops.Wait()
	for i, c := range cases {
		a, m := agents[i].agent, agents[i].m
		signalled := false
		t.Run(c.name, func(t *testing.T) {
			a.t, m.t = t, t
			if c.shows != nil {
				testenv.Eventually(t, "the status names the fault", func() bool { return c.shows(a.node()) })
			}
			if c.logs != "" {
				a.logs(c.logs)
			}
			before := a.threads()
			const rounds = 15
			for round := 1; round <= rounds; round++ {
				m.write("watched", "value="+strconv.Itoa(round))
				a.expect("watched.value=" + strconv.Itoa(round))
				m.write("unwatched", "value="+strconv.Itoa(round))
				a.hangUp()
				a.expect("unwatched.value=" + strconv.Itoa(round))
			}
			if after := a.threads(); after-before >= rounds*2/3 {
				t.Errorf("threads went from %d to %d in %d reloads", before, after, rounds)
			}
			testenv.Must(t, a.api.Health(t.Context()))
			a.signal(syscall.SIGTERM)
			signalled = true
		})
		if signalled {
			stops.Go(func() {
				select {
				case <-a.exited:
					if !a.cmd.ProcessState.Success() {
						t.Errorf("%s: after SIGTERM: %s", c.name, a.cmd.ProcessState)
					}
				case <-time.After(stopLimit):
					t.Errorf("%s: the agent still runs %s after SIGTERM", c.name, stopLimit)
				}
			})
		}
	}
}

func TestAnAgentRefusesToStartOnAHungMount(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	agents := map[string]*agent{}
	for _, dir := range []string{"whorl.d", "state", "run"} {
		m := newMachine(t)
		testenv.HungMount(t, m.path(dir))
		agents[m.path(dir)] = m.launch()
	}
	m := newMachine(t)
	testenv.HungMount(t, m.path("root"))
	agents[m.path("root")] = &agent{process: m.background("agent", "-root", m.path("root"))}
	for dir, a := range agents {
		a.logs(dir + ": does not answer").exits(1)
	}
}
