package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/setting"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/go-multierror"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// loadTexts loads the texts, as 1.hcl, 2.hcl and so on in the working directory,
// with root's defaults.
func loadTexts(t *testing.T, texts ...string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	var paths []string
	for i, text := range texts {
		paths = append(paths, testenv.Write(t, strconv.Itoa(i+1)+".hcl", text))
	}
	return load(Options{Paths: paths}, userDirectories(0), builtin.Sources(nil))
}

func mustLoad(t *testing.T, texts ...string) *Config {
	t.Helper()
	c, err := loadTexts(t, texts...)
	testenv.Must(t, err)
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Transformer("source", describe), cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// describe is what can be compared of a source.
func describe(s *setting.Source) string {
	return fmt.Sprint(s.Plugin.Name, " ", s.Fingerprinter != nil, " ", s.Interval, " ", s.Timeout, " ", s.Watch)
}

func source(t *testing.T, c *Config, name string) *setting.Source {
	t.Helper()
	at := slices.IndexFunc(c.Sources, func(s *setting.Source) bool { return s.Plugin.Name == name })
	if at < 0 {
		t.Fatalf("there is no source %q", name)
	}
	return c.Sources[at]
}

func TestDefaults(t *testing.T) {
	t.Setenv("NODE_NAME", "")
	defaults := userDirectories(0)
	equal(t, defaults.config, "/etc/whorl.d")
	defaults.config = filepath.Join(t.TempDir(), "missing")
	got, err := load(Options{}, defaults, builtin.Sources(nil))
	testenv.Must(t, err)
	hostname, err := os.Hostname()
	testenv.Must(t, err)
	equal(t, got.All, setting.All{
		Root: "/", Name: hostname, Datacenter: "dc1", LogLevel: "info",
		StateDir: "/var/lib/whorl", RunDir: "/run/whorl", StaleAfter: 5 * time.Minute,
		Client: setting.Client{
			CNIConfigDirs: []string{"/opt/cni/config", "/etc/cni/net.d"},
			CNIPath:       []string{"/opt/cni/bin", "/usr/libexec/cni", "/usr/lib/cni"},
			NodePool:      "default",
		},
		Watch:      setting.Watch{Enabled: true, PollInterval: time.Minute},
		Fleet:      setting.Fleet{Prefix: "/whorl", LeaseTTL: 30 * time.Second, RebootCommand: []string{"systemctl", "reboot"}},
		Kubernetes: setting.Kubernetes{NodeName: strings.ToLower(hostname)},
	})
}

func TestDefaultsOfOtherUsers(t *testing.T) {
	home := testenv.Tree(t, map[string]string{
		".config/whorl/a.hcl": `name = "home"`,
		"xdg/whorl/a.hcl":     `name = "xdg"`,
		"own/whorl/a.hcl":     `name = "own", state_dir = "/s"`,
	})
	t.Setenv("HOME", home)
	for _, test := range []struct{ config, state, run, want string }{
		{"", "relative", "", "home ~/.local/state/whorl ~/.local/state/whorl"},
		{home + "/xdg", "/state", "/run/user/7", "xdg /state/whorl /run/user/7/whorl"},
		{home + "/own", "", "", "own /s /s"},
	} {
		t.Setenv("XDG_CONFIG_HOME", test.config)
		t.Setenv("XDG_STATE_HOME", test.state)
		t.Setenv("XDG_RUNTIME_DIR", test.run)
		c, err := load(Options{}, userDirectories(1000), builtin.Sources(nil))
		testenv.Must(t, err)
		equal(t, c.Name+" "+c.StateDir+" "+c.RunDir, strings.ReplaceAll(test.want, "~", home))
	}
	t.Setenv("HOME", "/")
	equal(t, userDirectories(1000).state, filepath.Join(os.TempDir(), "whorl-1000"))
}

func TestFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	paths := []string{testenv.Write(t, "a.hcl", `log_level = "warn", state_dir = "/s", client { cni_path = "/p" }`)}
	c, err := Load(Options{Paths: paths, Root: "/host/", LogLevel: "DEBUG"})
	testenv.Must(t, err)
	equal(t, []string{c.LogLevel, c.StateDir}, []string{"debug", "/s"})
	equal(t, c.Client.CNIPath, []string{"/p"})
	equal(t, c.Client.CNIConfigDirs, []string{"/host/opt/cni/config", "/host/etc/cni/net.d"})

	_, err = Load(Options{Paths: paths, LogLevel: "debgu"})
	equal(t, fmt.Sprint(err), `-log-level cannot be "debgu"; did you mean "debug"?`)
}

func TestDirectories(t *testing.T) {
	t.Chdir(testenv.Tree(t, map[string]string{
		"d/10.hcl": `name = "ten"`, "d/9.json": `{"name": "nine"}`, "d/link.hcl": "-> ../last", "d/empty.json": "",
		"d/.#10.hcl": "-> gone", "d/10.hcl~": "{", "d/notes.txt": "{", "d/sub/a.hcl": "{",
		"d/old.hcl/a.hcl": "{", "d/A.HCL": "{", "last": `datacenter = "linked"`,
	}))
	c, err := Load(Options{Paths: []string{"d", "last"}})
	testenv.Must(t, err)
	equal(t, c.Files, []string{"d/10.hcl", "d/9.json", "d/empty.json", "d/link.hcl", "last"})
	equal(t, c.Name, "nine")
	equal(t, c.Warnings, []string{
		"d/A.HCL: is skipped; rename it to end in .hcl",
		"d/old.hcl: is a directory inside a config directory, and is skipped; give it its own -config",
	})
}

func TestBadFiles(t *testing.T) {
	t.Chdir(testenv.Tree(t, map[string]string{
		"dangling/a.hcl":  "-> gone",
		"device/a.hcl":    "-> /dev/null",
		"directory/a.hcl": "-> ..",
		"loop/a.hcl":      "-> a.hcl",
		"large/a.hcl":     strings.Repeat(" ", files.MaxSize+1),
		"deep/a.hcl":      "vault = " + strings.Repeat("[", files.MaxSize-8),
		"latin1/a.hcl":    "\nname = \"caf\xe9\"",
		"fifo/ok.hcl":     "",
		"many/ok.hcl":     "",
	}))
	testenv.Must(t, syscall.Mkfifo("fifo/a.hcl", 0o600))
	for i := range files.MaxEntries {
		testenv.Must(t, os.Link("many/ok.hcl", fmt.Sprintf("many/%d.hcl", i)))
	}
	for path, want := range map[string]string{
		"dangling":       "dangling/a.hcl: is a link to a missing file",
		"dangling/a.hcl": "dangling/a.hcl: is a link to a missing file",
		"device":         "device/a.hcl: is a device",
		"directory":      "directory/a.hcl: is a directory",
		"loop":           "loop/a.hcl: too many levels of symbolic links",
		"large":          "large/a.hcl: is larger than the limit of 4 MiB",
		"deep":           "deep/a.hcl:1: blocks and lists are nested more than 100 deep",
		"latin1":         "latin1/a.hcl: line 2 is not UTF-8",
		"fifo":           "fifo/a.hcl: is a FIFO",
		"fifo/a.hcl":     "fifo/a.hcl: is a FIFO",
		"many":           "many: holds more than 10000 files",
		"no\nsuch":       `no\nsuch: no such file or directory; create it`,
		"":               "-config: the path is empty",
	} {
		_, err := Load(Options{Paths: []string{path}})
		if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%q: got %v; want one error, %s", path, err, want)
		}
	}
}

func TestEncodingsChangeNothing(t *testing.T) {
	for _, text := range []string{
		"name = \"é\"\nclient {\n meta {\n note = <<EOF\na\nEOF\n }\n}\nodd = 1\n",
		"{\n\"name\": \"é\",\n\"odd\": 1\n}\n",
	} {
		want := mustLoad(t, text)
		windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		var little, big []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			little, big = append(little, byte(unit), byte(unit>>8)), append(big, byte(unit>>8), byte(unit))
		}
		for _, variant := range []string{windows, string(little), string(big)} {
			equal(t, mustLoad(t, variant), want)
		}
	}
}

func TestEveryErrorIsListed(t *testing.T) {
	_, err := loadTexts(t, "naem = \"a\"\nlog_json = \"yes\"", "\nclient {", `publish "file" {}`)
	equal(t, fmt.Sprint(err), `1.hcl:1: unknown setting "naem"; did you mean "name"?
1.hcl:2: log_json cannot be "yes"; write true or false
2.hcl:2: this { is never closed; add the missing }
3.hcl:1: publish "file" has no path; add path = "/path/to/facts.json"`)
	if list, ok := errors.AsType[*multierror.Error](err); !ok || list.Len() != 4 {
		t.Errorf("got %T; want a multierror of 4", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(everySetting)
	f.Add(`{"client": [{"host_network": [{"a": [{"cidr": "::/0"}]}], "options": {"fingerprint.allowlist": "x"}}]}`)
	f.Add(`cni_network "" { ready { command = [] } } publish { file = 1 } fingerprinter "a" { watch = [[]] }`)
	path := filepath.Join(f.TempDir(), "f.hcl")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Load(Options{Paths: []string{testenv.Write(t, path, text)}})
		var messages []string
		if err != nil {
			messages = strings.Split(err.Error(), "\n")
		} else {
			messages = c.Warnings
		}
		for _, message := range messages {
			if !strings.HasPrefix(message, path+":") || !strings.Contains(message, "; ") {
				t.Errorf("names no file or no way out: %q", message)
			}
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	opts := Options{Paths: []string{testenv.Write(b, filepath.Join(b.TempDir(), "a.hcl"), everySetting)}}
	for b.Loop() {
		_, err := Load(opts)
		testenv.Must(b, err)
	}
}
