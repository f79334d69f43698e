package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const nomadAddress = "http://127.0.0.1:4646"

// nomadAgent is a real Nomad, server and client in one process. It uses fixed
// ports and mounts, so its test must begin with testenv.Isolate.
type nomadAgent struct {
	*process
	m   *machine
	api *nomadapi.Client
}

// startNomad runs Nomad on the machine's CNI directories, with more settings on top.
// It returns once the port is open; scheduling needs awaitNode.
func (m *machine) startNomad(settings string) *nomadAgent {
	m.t.Helper()
	m.write("nomad.d/10-server.hcl", `server { enabled = true, bootstrap_expect = 1 }`)
	return m.startNomadClient(settings)
}

// startNomadClient runs one that joins the test's server, unless it is that server.
func (m *machine) startNomadClient(settings string) *nomadAgent {
	m.t.Helper()
	m.write("nomad.d/00-base.hcl", `
		data_dir = "$DIR/nomad/data"
		client { cni_config_dir = "$DIR/net.d", cni_path = "$DIR/bin" }
		plugin "raw_exec" { config { enabled = true } }`)
	m.write("nomad.d/50-test.hcl", settings)
	// One unmount then also removes the mounts that Nomad makes for tasks.
	testenv.Must(m.t, os.Mkdir(m.path("nomad"), 0o755))
	testenv.Must(m.t, syscall.Mount("tmpfs", m.path("nomad"), "tmpfs", 0, ""))
	m.t.Cleanup(func() { _ = syscall.Unmount(m.path("nomad"), syscall.MNT_DETACH) })

	n := &nomadAgent{m: m}
	n.connect(nomadapi.Config{Address: nomadAddress})
	n.start()
	return n
}

// start runs Nomad again after a kill.
func (n *nomadAgent) start() {
	t := n.m.t
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "nomad"), "agent",
		"-config", testenv.NomadConfig(), "-config", n.m.path("nomad.d"))
	if !testenv.IsRoot() {
		// As root Nomad would give each task's files to the user nobody, who does not exist here.
		ordinary := []syscall.SysProcIDMap{{ContainerID: 1000, HostID: 0, Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ordinary, GidMappings: ordinary}
	}
	n.process = startProcess(t, cmd).prints("Nomad agent started!")
}

func (n *nomadAgent) connect(settings nomadapi.Config) {
	var err error
	n.api, err = nomadapi.NewClient(&settings)
	testenv.Must(n.m.t, err)
	n.m.t.Cleanup(n.api.Close)
}

// awaitNode returns the node's id once it can take jobs.
func (n *nomadAgent) awaitNode() (id string) {
	n.t.Helper()
	// A client that registers before its server has a keyring waits up to 30 s to try again.
	// A restart is quicker.
	testenv.Eventually(n.t, "Nomad's client has tried to register", func() bool {
		log := n.stdout.String()
		if strings.Contains(log, "node registration complete") {
			return true
		}
		if !strings.Contains(log, "error registering") || !strings.Contains(log, "initialized keyring") {
			return false
		}
		n.kill()
		n.start()
		return true
	})
	testenv.Eventually(n.t, "Nomad's node is ready", func() bool {
		nodes, _, err := n.api.Nodes().List(nil)
		if err == nil && len(nodes) == 1 && nodes[0].Status == nomadapi.NodeStatusReady {
			id = nodes[0].ID
		}
		return id != ""
	})
	return id
}

// meta returns the client's metadata, static and dynamic together.
func (n *nomadAgent) meta() map[string]string {
	n.t.Helper()
	reply, err := n.api.Nodes().Meta().Read("", nil)
	testenv.Must(n.t, err)
	return reply.Meta
}

// expect waits for conditions on the metadata, written as for agent.expect.
func (n *nomadAgent) expect(conditions ...string) {
	n.t.Helper()
	for _, condition := range conditions {
		testenv.Eventually(n.t, "Nomad has "+condition, func() bool { return firstUnmet(n.meta(), []string{condition}) == "" })
	}
}

func (n *nomadAgent) expectNow(conditions ...string) {
	n.t.Helper()
	if unmet := firstUnmet(n.meta(), conditions); unmet != "" {
		n.t.Fatalf("unmet in Nomad: %s", unmet)
	}
}

// nomadProxy forwards requests to Nomad and records every write, since a key that
// vanished for a moment does not show in the final state.
type nomadProxy struct {
	url string

	mu     sync.Mutex
	writes []map[string]*string
	answer http.HandlerFunc // in Nomad's place, if set
}

func startNomadProxy(t *testing.T) *nomadProxy {
	upstream, err := url.Parse(nomadAddress)
	testenv.Must(t, err)
	forward, p := httputil.NewSingleHostReverseProxy(upstream), &nomadProxy{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		p.mu.Lock()
		answer := p.answer
		if r.Method != http.MethodGet {
			var write nomadapi.NodeMetaApplyRequest
			if err := json.Unmarshal(body, &write); err != nil {
				t.Errorf("whorl sent %q: %v", body, err)
			}
			p.writes = append(p.writes, write.Meta)
		}
		p.mu.Unlock()
		if answer == nil {
			answer = forward.ServeHTTP
		}
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *nomadProxy) answerWith(answer http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer = answer
}

// takeChanges returns what was written since the last call, sorted: "key=value",
// or "-key" for a removal.
func (p *nomadProxy) takeChanges() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var changes []string
	for _, write := range p.writes {
		if len(write) == 0 {
			changes = append(changes, "(an empty write)")
		}
		for key, value := range write {
			if value == nil {
				changes = append(changes, "-"+key)
			} else {
				changes = append(changes, key+"="+*value)
			}
		}
	}
	p.writes = nil
	slices.Sort(changes)
	return changes
}
