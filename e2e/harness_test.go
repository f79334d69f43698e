// Package e2e drives the built whorl binary with real files and real signals.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// binaryVariable hands the binary to the isolated copies of tests.
const binaryVariable = "WHORL_TEST_BINARY"

func TestMain(m *testing.M) {
	if os.Getenv(binaryVariable) != "" {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "whorl-e2e")
	if err == nil {
		err = build(dir)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func build(dir string) error {
	path := filepath.Join(dir, "whorl")
	cmd := exec.Command("go", "build", "-tags=handoversteps", fmt.Sprintf("-race=%t", testenv.RaceDetector), "-o", path, "..")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	// Some tests run it as another user. A race must fail the test, and not delay every exit.
	return errors.Join(os.Chmod(dir, 0o755), os.Setenv(binaryVariable, path), os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"))
}

// machine is a set of folders for an agent to run on.
type machine struct {
	t   *testing.T
	dir string
	env []string
	// user runs the commands; nil is the test's own.
	user *syscall.Credential
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, dir: t.TempDir()}
	for _, name := range []string{"net.d", "bin"} {
		testenv.Must(t, os.Mkdir(m.path(name), 0o755))
	}
	m.write("whorl.d/00-base.hcl", `
		state_dir = "$DIR/state"
		run_dir   = "$DIR/run"
		watch { enabled = false }
		client {
		  cni_config_dir = "$DIR/net.d"
		  cni_path       = "$DIR/bin"
		}`)
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// expand replaces $DIR with the machine's folder.
func (m *machine) expand(text string) string { return strings.ReplaceAll(text, "$DIR", m.dir) }

func (m *machine) write(name, content string) string {
	m.t.Helper()
	return testenv.Write(m.t, m.path(name), m.expand(content))
}

func (m *machine) script(name, body string) {
	m.t.Helper()
	testenv.Script(m.t, m.path(name), m.expand(body))
}

// read returns "" for a missing file.
func (m *machine) read(name string) string {
	data, _ := os.ReadFile(m.path(name))
	return string(data)
}

func (m *machine) remove(name string) {
	m.t.Helper()
	testenv.Must(m.t, os.RemoveAll(m.path(name)))
}

func (m *machine) rename(from, to string) {
	m.t.Helper()
	testenv.Must(m.t, os.Rename(m.path(from), m.path(to)))
}

// configure sets the scenario's own settings, which win over the base ones.
func (m *machine) configure(settings string) {
	m.t.Helper()
	m.write("whorl.d/50-test.hcl", settings)
}

// install puts Debian's real plugins on cni_path.
func (m *machine) install(plugins ...string) {
	m.t.Helper()
	for _, name := range plugins {
		testenv.Must(m.t, os.Symlink(filepath.Join(testenv.CNIPlugins(m.t), name), m.path("bin/"+name)))
	}
}

func conflist(name string, plugins ...string) string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": %q, "plugins": [{"type": "%s"}]}`, name, strings.Join(plugins, `"}, {"type": "`))
}

// output collects what a process prints.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a program that a test started. It is killed when the test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

func startProcess(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.WaitDelay = &p.stdout, time.Second
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	testenv.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		log := p.stderr.String()
		if strings.Contains(log, "DATA RACE") {
			t.Error("the race detector fired")
		}
		if t.Failed() && log != "" {
			t.Logf("log of %s:\n%s", cmd, log[max(0, len(log)-12_000):])
		}
	})
	return p
}

func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Getenv(binaryVariable), args...)
	// No PATH, since whorl must work without one.
	cmd.Env = append([]string{"HOME=" + m.dir, "GORACE=" + os.Getenv("GORACE")}, m.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: m.user}
	return cmd
}

// agentAfter is the agent's command, behind a shell that first runs setup.
func (m *machine) agentAfter(setup string) *exec.Cmd {
	cmd := m.command("agent", "-config", m.path("whorl.d"))
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", setup + ` && exec "$@"`, "sh"}, cmd.Args...)
	return cmd
}

// spawn starts a whorl command with exactly these arguments.
func (m *machine) spawn(args ...string) *process {
	m.t.Helper()
	return startProcess(m.t, m.command(args...))
}

// background starts a whorl command on the machine's config.
func (m *machine) background(args ...string) *process {
	m.t.Helper()
	return m.spawn(append(args, "-config", m.path("whorl.d"))...)
}

// whorl runs a command that must exit with the given status.
func (m *machine) whorl(status int, args ...string) *process {
	m.t.Helper()
	return m.background(args...).exits(status)
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	testenv.Must(p.t, p.cmd.Process.Signal(signal))
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(testenv.Patience):
		p.t.Fatalf("%s did not exit", p.cmd)
	}
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%s: %s, want exit status %d\n%s", p.cmd, p.cmd.ProcessState, status, &p.stdout)
	}
	return p
}

func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.exits(0)
}

// prints waits for texts on standard output, and logs for them on standard error.
// A run of spaces in the output counts as one.
func (p *process) prints(texts ...string) *process { p.t.Helper(); return p.await(&p.stdout, texts) }
func (p *process) logs(texts ...string) *process   { p.t.Helper(); return p.await(&p.stderr, texts) }

func (p *process) await(from *output, texts []string) *process {
	p.t.Helper()
	for _, text := range texts {
		testenv.Eventually(p.t, fmt.Sprintf("%s says %q", p.cmd, text), func() bool {
			over := p.over()
			found := strings.Contains(strings.Join(strings.Fields(from.String()), " "), text)
			if over && !found {
				p.t.Fatalf("%s ended without saying %q:\n%s", p.cmd, text, from)
			}
			return found
		})
	}
	return p
}

func (p *process) over() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// agent is a running whorl agent.
type agent struct {
	*process
	api *api.Client
}

// launch starts an agent and does not wait for it.
func (m *machine) launch() *agent {
	m.t.Helper()
	return &agent{m.background("agent"), m.client()}
}

// start returns once the agent has fingerprinted the machine.
func (m *machine) start() *agent {
	m.t.Helper()
	a := m.launch()
	a.logs("agent ready")
	return a
}

func (m *machine) client() *api.Client {
	c, err := api.New(api.Config{Address: "unix://" + m.path("run/whorl.sock")})
	testenv.Must(m.t, err)
	m.t.Cleanup(c.Close)
	return c
}

func (a *agent) hangUp() { a.t.Helper(); a.signal(syscall.SIGHUP) }

func (a *agent) node() *client.Node {
	a.t.Helper()
	node, err := a.api.Node(a.t.Context())
	testenv.Must(a.t, err)
	return node
}

func (a *agent) reload() client.Report {
	a.t.Helper()
	report, err := a.api.Reload(a.t.Context())
	testenv.Must(a.t, err)
	return report
}

// expect waits on the index until every condition holds: "key=value",
// "key~part of the value", or "!prefix" for no fact that starts so.
func (a *agent) expect(conditions ...string) *client.Node {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(a.t.Context(), testenv.Patience)
	defer cancel()
	for node := a.node(); ; {
		unmet := firstUnmet(node.Attributes, conditions)
		if unmet == "" {
			return node
		}
		var err error
		if node, err = a.api.WaitNode(ctx, node.Index, time.Minute); err != nil {
			a.t.Fatalf("waiting for %s: %v", unmet, err)
		}
	}
}

// expectNow is expect for what must hold already.
func (a *agent) expectNow(conditions ...string) {
	a.t.Helper()
	if unmet := firstUnmet(a.node().Attributes, conditions); unmet != "" {
		a.t.Fatalf("unmet: %s", unmet)
	}
}

func firstUnmet(facts map[string]string, conditions []string) string {
	for _, condition := range conditions {
		if prefix, absent := strings.CutPrefix(condition, "!"); absent {
			for key := range facts {
				if strings.HasPrefix(key, prefix) {
					return fmt.Sprintf("%s (there is %s)", condition, key)
				}
			}
			continue
		}
		at := strings.IndexAny(condition, "=~")
		value, found := facts[condition[:at]]
		if want := condition[at+1:]; !found || value != want && (condition[at] == '=' || !strings.Contains(value, want)) {
			return fmt.Sprintf("%s (it is %q)", condition, value)
		}
	}
	return ""
}

// expectState waits for a fingerprinter's state, which does not move the index.
func (a *agent) expectState(name string, state client.State, cause string) {
	a.t.Helper()
	testenv.Eventually(a.t, fmt.Sprintf("%s is %s with %q", name, state, cause), func() bool {
		status := a.node().Fingerprinters[name]
		return status.State == state && strings.Contains(status.Error+strings.Join(status.Warnings, "\n"), cause)
	})
}

// changesTo returns every value that a key took after an index, with "(none)" for a deletion.
func (a *agent) changesTo(key string, after uint64) []string {
	a.t.Helper()
	var values []string
	for event, err := range a.api.Changes(a.t.Context(), after, false) {
		testenv.Must(a.t, err)
		for _, change := range event.Changes {
			if change.Key == key && change.New == nil {
				values = append(values, "(none)")
			} else if change.Key == key {
				values = append(values, *change.New)
			}
		}
	}
	return values
}
