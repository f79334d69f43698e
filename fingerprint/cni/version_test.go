package cni

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const banner = `printf 'CNI bridge plugin v1.10.0\nCNI protocol versions supported: 0.4.0, 1.0.0\n' >&2`

func TestDebianPlugins(t *testing.T) { checkRealPlugins(t, testenv.DebianCNIPlugins(t)) }

func TestPluginsBuiltFromSource(t *testing.T) { checkRealPlugins(t, testenv.BuiltCNIPlugins(t)) }

func checkRealPlugins(t *testing.T, dir string) {
	m := newMachine(t)
	m.cfg.Client.CNIPath = []string{dir}
	m.file("n.conflist", `{"cniVersion":"1.0.0","name":"n","plugins":[{"type":"bridge","ipam":{"type":"host-local","subnet":"10.9.0.0/24"}},{"type":"portmap"}]}`)
	m.file("future.conf", `{"cniVersion":"9.0.0","name":"future","type":"bridge"}`)

	result := m.run()
	wantWarnings(t, result)
	wantFact(t, result, "cni.network.n.ready", "true")
	wantFact(t, result, "cni.network.future.ready", "false")
	wantFact(t, result, "plugins.cni.version.bridge", "unknown")

	// The banner must say what libcni learns from VERSION.
	entries, err := os.ReadDir(dir)
	testenv.Must(t, err)
	for _, entry := range entries {
		info, err := invoke.GetVersionInfo(t.Context(), filepath.Join(dir, entry.Name()), nil)
		testenv.Must(t, err)
		wantFact(t, result, "cni.plugin."+entry.Name()+".protocols", strings.Join(info.SupportedVersions(), ","))
	}
}

func TestRelease(t *testing.T) {
	for text, want := range map[string]string{
		"CNI bridge plugin v1.10.0\n": "v1.10.0",
		"CNI bridge plugin version unknown\nCNI protocol versions supported: 0.1.0, 1.0.0\n": "unknown",
		"CNI protocol versions supported: 0.1.0, 1.0.0\n":                                    "unknown",
		"CNI Plugin flannel version v1.2.0-flannel1 (linux/amd64)":                           "v1.2.0-flannel1",
		"Some plugin 1.14.0 go version go1.20.4":                                             "1.14.0",
		`{"cniVersion": "1.0.0"}`:                                                            "unknown",
		"CNI some plugin\nversion: 1.3.1\ncommit: 2.0\n":                                     "1.3.1",
		"CNI some plugin\nneeds kernel 5.4\n":                                                "unknown",
		"listening on 192.0.2.1":                                                             "unknown",
	} {
		if got := parseBanner(text).Release; got != want {
			t.Errorf("release in %q = %q, want %q", text, got, want)
		}
	}
}

// Early portmap, and plugins modelled on it, list "" for a config with no version.
func TestEmptyVersionAmongAPluginsProtocols(t *testing.T) {
	m := newMachine(t)
	m.plugin("first", speaks)
	m.plugin("portmap", `[ "$CNI_COMMAND" = VERSION ] && echo '{"cniVersion":"1.0.0","supportedVersions":["","0.1.0","1.0.0"]}'`)
	m.file("n.conflist", conflist("n", "first", "portmap"))
	result := m.run()
	wantFact(t, result, "cni.network.n.ready", "true")
	wantFact(t, result, "cni.plugin.portmap.protocols", "0.1.0,1.0.0")
}

func TestWhatIsExecuted(t *testing.T) {
	t.Setenv("CNI_COMMAND", "ADD") // the agent's own must not reach a plugin
	m := newMachine(t)
	m.plugin("bridge", `[ -z "$CNI_COMMAND" ] && `+banner)
	m.plugin("loopback", speaks)
	m.plugin("named", speaks)
	m.plugin("install", speaks)
	m.file("a.conflist", conflist("a", "named", "bridge"))
	m.file("b.conflist", conflist("b", "named", "loopback"))

	m.run()
	result := m.run()
	wantFact(t, result, "cni.network.a.ready", "true")
	wantFact(t, result, "cni.network.b.ready", "true")
	wantFact(t, result, "plugins.cni.version.bridge", "v1.10.0")
	for name, want := range map[string]int{"bridge": 1, "loopback": 2, "named": 2, "install": 0} {
		if got := m.executions(name); got != want {
			t.Errorf("%s was executed %d times, want %d", name, got, want)
		}
	}
}

func TestMisbehavingPlugins(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	pids := filepath.Join(t.TempDir(), "pids")
	hang := "sleep 600 & echo $! >>" + pids + "; wait"
	cases := map[string]struct{ body, problem string }{
		"good":    {speaks, ""},
		"holder":  {"sleep 600 & echo $! >>" + pids + "\n" + speaks, ""},
		"shy":     {speaks + " && exit\n" + hang, ""},
		"hung":    {hang, "gave no answer within 3s"},
		"vlan":    {hang, "gave no answer within 3s"},
		"flood":   {"yes", "printed more than the limit of 1 MiB"},
		"garbage": {"echo hello", "decoding version info"},
		"crash":   {"echo oops >&2; exit 2", "exit status 2: oops"},
		"refusal": {`echo '{"code":4,"msg":"not today"}'; exit 1`, "failed the VERSION command: not today"},
		"odd":     {`echo '{"cniVersion":"1.0.0","supportedVersions":["a,b"]}'`, "is not a list of CNI versions"},
		"ancient": {`echo '{"code":100,"msg":"unknown CNI_COMMAND: VERSION"}'; exit 1`, `"1.0.0", only 0.1.0`},
		"foreign": {"", "it is not a program for this machine"},
		"orphan":  {"", "its interpreter or dynamic loader is missing"},
	}
	for name, c := range cases {
		m.plugin(name, c.body)
		m.file(name+".conflist", conflist(name, name))
	}
	testenv.Write(t, filepath.Join(m.bin, "foreign"), "text")
	testenv.Write(t, filepath.Join(m.bin, "orphan"), "#!/nowhere\n")

	result := m.run()
	for name, c := range cases {
		reason := result.Facts["cni.network."+name+".reason"]
		if (reason == "") != (c.problem == "") || !strings.Contains(reason, c.problem) {
			t.Errorf("%s: reason = %q, want %q", name, reason, c.problem)
		}
	}
	wantFact(t, result, "plugins.cni.version.shy", "unknown")
	wantFact(t, result, "plugins.cni.version.hung", "")
	wantWarnings(t, result, "/crash: ", "/flood: ", "/foreign: ", "/garbage: ", "/hung: ", "/odd: ", "/orphan: ", "/refusal: ", "/vlan: ")
	for pid := range strings.FieldsSeq(testenv.Read(t, pids)) {
		testenv.Eventually(t, "a plugin's child has ended", func() bool { return !testenv.Alive(pid) })
	}

	m.run()
	if got := m.executions("hung"); got != 1 {
		t.Errorf("the hung plugin was executed %d times in two runs", got)
	}
	if _, kept := m.cache.answers[filepath.Join(m.bin, "shy")]; kept {
		t.Error("an answer cut short by the deadline was kept for good")
	}
}

func TestProbesRunSideBySide(t *testing.T) {
	m := newMachine(t)
	for name, other := range map[string]string{"a": "b", "b": "a"} {
		m.plugin(name, "until [ -e "+filepath.Join(m.runs, other)+" ]; do sleep 0.01; done\n"+speaks)
	}
	m.file("n.conflist", conflist("n", "a", "b"))
	wantFact(t, m.run(), "cni.network.n.ready", "true")
}

func TestCancelledRunLeavesNoMark(t *testing.T) {
	m := newMachine(t)
	gate := filepath.Join(t.TempDir(), "gate")
	m.plugin("a", "[ -e "+gate+" ] || sleep 600\n"+speaks)
	m.file("n.conflist", conflist("n", "a"))

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		_, err := m.fingerprinter().Fingerprint(ctx)
		ended <- err
	}()
	testenv.Eventually(t, "the plugin has started", func() bool { return m.executions("a") > 0 })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
	testenv.Write(t, gate, "")
	wantFact(t, m.run(), "cni.network.n.ready", "true")
}

func TestPluginBeingCopied(t *testing.T) {
	m := newMachine(t)
	writer, err := os.OpenFile(m.plugin("a", speaks), os.O_WRONLY, 0)
	testenv.Must(t, err)
	m.file("n.conflist", conflist("n", "a"))
	wantWarnings(t, m.run(), "it is still being written")
	testenv.Must(t, writer.Close())
	wantFact(t, m.run(), "cni.network.n.ready", "true")
}
