// Package e2e drives the built whorl binary with real files and real signals.
package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// binaryVariable hands the binary to the isolated copies of tests.
const binaryVariable = "WHORL_TEST_BINARY"

// buildTags lets a test stop an agent at each step of a handover.
const buildTags = "-tags=handoversteps"

// noDWARF saves much of each link. Stack traces and race reports do not need it.
const noDWARF = "-ldflags=-w"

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
	if err := drive.Build(".", path, buildTags, noDWARF, ".."); err != nil {
		return err
	}
	// Some tests run it as another user.
	return errors.Join(os.Chmod(dir, 0o755), os.Setenv(binaryVariable, path), os.Setenv("GORACE", drive.RaceOptions))
}

// machine is a set of directories for an agent to run on.
type machine struct {
	t   *testing.T
	dir string
	env []string
	// user runs the commands; nil is the test's own.
	user *syscall.Credential
	// binary is the whorl that it runs; "" is today's.
	binary string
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

// expand replaces $DIR with the machine's directory.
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

type output = drive.Output

// process is a program that a test started. It is killed when the test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	driver         *drive.Process
	exited         <-chan struct{}
}

func startProcess(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd}
	p.driver = drive.Start(t, cmd, &p.stdout, &p.stderr)
	p.exited = p.driver.Exited()
	return p
}

func (m *machine) command(args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(m.binary, os.Getenv(binaryVariable)), args...)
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

func (p *process) kill() { p.driver.Kill() }

func (p *process) exits(status int) *process {
	p.t.Helper()
	p.driver.AwaitExit(status)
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
	p.driver.AwaitText(from, texts...)
	return p
}

func (p *process) over() bool { return p.driver.HasExited() }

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

func (m *machine) client() *api.Client { return drive.Connect(m.t, m.path("run/whorl.sock")) }

func (a *agent) hangUp() { a.t.Helper(); a.signal(syscall.SIGHUP) }

func (a *agent) node() *client.Node {
	a.t.Helper()
	return drive.Node(a.t, a.api)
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
	return drive.AwaitFacts(a.t, a.api, conditions...)
}

// expectNow is expect for what must hold already.
func (a *agent) expectNow(conditions ...string) {
	a.t.Helper()
	if unmet := firstUnmet(a.node().Attributes, conditions); unmet != "" {
		a.t.Fatalf("unmet: %s", unmet)
	}
}

func firstUnmet(facts map[string]string, conditions []string) string {
	return drive.FirstUnmet(facts, conditions)
}

// expectState waits for a fingerprinter's state, which does not move the index.
func (a *agent) expectState(name string, state client.State, cause string) {
	a.t.Helper()
	drive.AwaitState(a.t, a.api, name, state, cause)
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
