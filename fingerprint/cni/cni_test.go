package cni

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// speaks is the body of a stand-in plugin that knows only the VERSION command.
const speaks = `[ "$CNI_COMMAND" = VERSION ] && echo '{"cniVersion":"1.0.0","supportedVersions":["0.4.0","1.0.0"]}'`

// machine is a config directory and a plugin directory.
type machine struct {
	t         testing.TB
	conf, bin string
	runs      string
	cfg       *setting.All
	runtime   string
	blocks    map[string]networkSettings
	cache     *answerCache
}

func newMachine(t testing.TB) *machine {
	m := &machine{t: t, conf: t.TempDir(), bin: t.TempDir(), runs: t.TempDir(), cache: newCache()}
	m.cfg = &setting.All{Root: "/", StateDir: t.TempDir(), Client: setting.Client{CNIConfigDirs: []string{m.conf}, CNIPath: []string{m.bin}}}
	return m
}

func (m *machine) file(name, content string) string {
	return testenv.Write(m.t, filepath.Join(m.conf, name), content)
}

// plugin installs a script that counts its executions.
func (m *machine) plugin(name, body string) string {
	return testenv.Script(m.t, filepath.Join(m.bin, name), fmt.Sprintf("echo >>'%s/%s'\n%s", m.runs, name, body))
}

func (m *machine) executions(name string) int {
	data, _ := os.ReadFile(filepath.Join(m.runs, name))
	return len(data)
}

func (m *machine) fingerprinter() *fingerprinter {
	f := newFingerprinter(m.cache)
	f.configure(newSettings(m.cfg, m.runtime, m.blocks))
	m.t.Cleanup(func() { _ = f.Close() })
	return f
}

func (m *machine) run() fingerprint.Result {
	m.t.Helper()
	result, err := m.fingerprinter().Fingerprint(m.t.Context())
	testenv.Must(m.t, err)
	return result
}

func conflist(name string, plugins ...string) string {
	return fmt.Sprintf(`{"cniVersion":"1.0.0","name":%q,"plugins":[{"type":"%s"}]}`, name, strings.Join(plugins, `"},{"type":"`))
}

func wantFact(t testing.TB, result fingerprint.Result, key, want string) {
	t.Helper()
	if got := result.Facts[key]; got != want {
		t.Errorf("%s = %q, want %q (warnings: %q)", key, got, want, result.Warnings)
	}
}

// wantWarnings takes a part of each warning, in order.
func wantWarnings(t testing.TB, result fingerprint.Result, parts ...string) {
	t.Helper()
	if len(result.Warnings) != len(parts) {
		t.Fatalf("warnings = %q, want %q", result.Warnings, parts)
	}
	for i, part := range parts {
		if !strings.Contains(result.Warnings[i], part) {
			t.Errorf("warning %q lacks %q", result.Warnings[i], part)
		}
	}
}

func TestEveryFact(t *testing.T) {
	m := newMachine(t)
	m.plugin("good", speaks+` || echo "CNI good plugin v1.2.3" >&2`)
	web := m.file("10-web.conflist", conflist("web", "good"))
	db := m.file("20-db.conf", `{"cniVersion":"0.4.0","name":"db","type":"good","ipam":{"type":"gone"}}`)
	m.file("30-bad.json", "{")

	result := m.run()
	want := map[string]string{
		"cni.network.web.ready": "true", "cni.network.web.plugins": "good",
		"cni.network.web.version": "1.0.0", "cni.network.web.file": web,
		"cni.network.db.ready": "false", "cni.network.db.plugins": "good,gone",
		"cni.network.db.version": "0.4.0", "cni.network.db.file": db,
		"cni.network.db.reason":    `IPAM plugin "gone" is not on cni_path`,
		"plugins.cni.version.good": "v1.2.3", "cni.plugin.good.protocols": "0.4.0,1.0.0",
		"cni.invalid_files": "1", "cni.ready": "true", "cni.default_network": "web",
		"cni.network.web.digest": "10679db92030", "cni.network.db.digest": "e1ed5a7cc309",
	}
	if diff := cmp.Diff(want, result.Facts); diff != "" {
		t.Error(diff)
	}
	wantWarnings(t, result, "30-bad.json: is not valid JSON")
	if diff := cmp.Diff(result, m.run()); diff != "" {
		t.Errorf("a second run differs: %s", diff)
	}
}

func TestReasons(t *testing.T) {
	m := newMachine(t)
	m.plugin("good", speaks)
	m.plugin("multus", speaks)
	testenv.Script(t, filepath.Join(m.bin, "sub", "good"), speaks)
	testenv.Write(t, filepath.Join(m.bin, "plain"), "")
	testenv.Must(t, syscall.Mkfifo(filepath.Join(m.bin, "fifo"), 0o755))
	// As in libcni, a file that cannot be executed hides a later one that can.
	m.cfg.Client.CNIPath = append(m.cfg.Client.CNIPath, filepath.Dir(testenv.Script(t, filepath.Join(t.TempDir(), "plain"), speaks)))

	for content, want := range map[string]string{
		conflist("n", "good", "portmap", "portmap"): `plugin "portmap" is not on cni_path`,
		conflist("n", "fifo", "sub"):                `plugin "fifo" is not on cni_path; plugin "sub" is not on cni_path`,
		conflist("n", "sub/good"):                   `plugin "sub/good" is a path, and must be the name of a file on cni_path`,
		conflist("n", `a\u0000b`):                   `plugin "a\x00b" is not on cni_path`,
		conflist("n", "plain"):                      `plugin "plain" at ` + m.bin + `/plain is not executable (chmod +x it)`,
		`{"name":"n","plugins":[{"type":"good"}]}`:  `plugin "good" does not speak CNI version "0.1.0", only 0.4.0, 1.0.0`,

		`{"name":"n","cniVersions":["1.0.0","1.1.0"],"plugins":[{"type":"good"}]}`:                      `plugin "good" does not speak CNI version "1.1.0", only 0.4.0, 1.0.0`,
		`{"name":"n","cniVersion":"1.0.0","plugins":[{"type":"multus","delegates":[{"type":"gone"}]}]}`: `delegate plugin "gone" is not on cni_path`,

		conflist("n", "a", "b", "c", "d", "e", "f", "g"): `plugin "a" is not on cni_path; plugin "b" is not on cni_path; ` +
			`plugin "c" is not on cni_path; plugin "d" is not on cni_path; plugin "e" is not on cni_path; and more`,
	} {
		m.file("n.conflist", content)
		result := m.run()
		wantFact(t, result, "cni.network.n.ready", "false")
		wantFact(t, result, "cni.network.n.reason", want)
	}
}

func TestDirectories(t *testing.T) {
	m := newMachine(t)
	m.cfg.Root = testenv.Tree(t, map[string]string{"file": "", "dangling": "-> nowhere"})
	in := func(name string) string { return filepath.Join(m.cfg.Root, name) }
	m.cfg.Client.CNIConfigDirs = []string{in("etc/cni/net.d"), m.conf}
	m.cfg.Client.CNIPath = []string{in("opt/cni/bin"), m.bin}
	if result := m.run(); len(result.Facts)+len(result.Warnings) > 0 {
		t.Errorf("a machine without CNI gave %v", result)
	}

	m.file("n.conflist", conflist("n", "good"))
	again := filepath.Join(t.TempDir(), "again")
	testenv.Must(t, os.Symlink(m.conf, again))
	testenv.Must(t, syscall.Mkfifo(in("fifo"), 0o644))
	m.cfg.Client.CNIConfigDirs = []string{in("typo"), in("file"), in("fifo"), in("dangling"), m.conf, again}
	result := m.run()
	wantFact(t, result, "cni.network.n.file", m.conf+"/n.conflist")
	wantWarnings(t, result, "typo: does not exist; create it or correct cni_config_dir",
		"file: is not a directory", "fifo: is not a directory", "dangling: is a link to a missing file")
}

func TestRelativePathDoesNotSearchPATH(t *testing.T) {
	m := newMachine(t)
	m.plugin("true", speaks)
	m.file("n.conflist", conflist("n", "true"))
	t.Chdir(m.bin)
	m.cfg.Client.CNIPath = []string{"."}
	wantFact(t, m.run(), "cni.network.n.ready", "true")
}

func TestNoDescriptorsIsAnError(t *testing.T) {
	m := newMachine(t)
	m.plugin("good", speaks)
	m.file("n.conflist", conflist("n", "good"))
	var limit syscall.Rlimit
	testenv.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))

	// Raising the limit a step at a time starves each stage of a run in turn.
	for allowed := uint64(0); ; allowed++ {
		testenv.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: allowed, Max: limit.Max}))
		result, err := m.fingerprinter().Fingerprint(t.Context())
		testenv.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		if files.Exhausted(err) {
			continue
		}
		testenv.Must(t, err)
		if allowed == 0 {
			t.Error("a run with no descriptors succeeded")
		}
		wantFact(t, result, "cni.network.n.ready", "true")
		return
	}
}

func TestTransientErrors(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{
		syscall.EIO: true, syscall.ESTALE: true, syscall.ENOTCONN: true, syscall.EMFILE: true,
		syscall.ENOENT: false, syscall.EACCES: false, syscall.ELOOP: false,
	} {
		if got := isTransient(&fs.PathError{Op: "open", Path: "dir", Err: errno}); got != want {
			t.Errorf("isTransient(%v) = %t", errno, got)
		}
	}
}

func BenchmarkWarm(b *testing.B) {
	for _, count := range []int{3, 100, 1000} {
		b.Run(fmt.Sprint(count, "networks"), func(b *testing.B) {
			m := newMachine(b)
			m.cfg.Client.CNIPath = []string{testenv.CNIPlugins(b)}
			for i := range count {
				m.file(fmt.Sprint(i, ".conflist"), conflist(fmt.Sprint("net", i), "bridge", "portmap"))
			}
			m.run()
			for b.Loop() {
				m.run()
			}
		})
	}
}

func BenchmarkCold(b *testing.B) {
	m := newMachine(b)
	m.cfg.Client.CNIPath = []string{testenv.CNIPlugins(b)}
	for b.Loop() {
		m.cache = newCache()
		m.run()
	}
}
