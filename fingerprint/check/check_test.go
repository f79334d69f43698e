package check

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

// decode reads each text as a config file.
func decode(root string, texts ...string) (setting.Group, error) {
	report, source := &hclfile.Report{}, &setting.Source{All: &setting.All{Root: root}}
	for i, text := range texts {
		source.Blocks = append(source.Blocks, report.Parse(fmt.Sprintf("%d.hcl", i), []byte(text)))
	}
	group, _ := Plugin().New(source)
	return group.(setting.Group), report.Err()
}

// newTestCheck returns the check c, with these settings.
func newTestCheck(t *testing.T, root, settings string) *check {
	t.Helper()
	group, err := decode(root, `check "c" { `+settings+` }`)
	testenv.Must(t, err)
	f, err := group.Members[0].New(nil)
	testenv.Must(t, err)
	c := f.(*check)
	c.UseKernelLog(kmsg.New(root))
	t.Cleanup(func() { testenv.Must(t, c.Close()) })
	return c
}

// expect runs a check. An empty ok is for one that cannot tell, and reason is a part of it.
func expect(t *testing.T, c *check, ok, value, reason string) {
	t.Helper()
	result := testenv.ResultOf(t, c)
	want := map[string]string{"check.c.ok": ok, "check.c.value": value}
	if ok == "" {
		testenv.CheckResult(t, result, want, reason)
		testenv.CheckUnknown(t, result, "check.c.ok", "check.c.value")
	} else {
		testenv.CheckResult(t, result, want)
		testenv.CheckUnknown(t, result)
	}
	if got := result.Facts["check.c.reason"]; !strings.Contains(got, reason) || (got == "") != (ok == "true") {
		t.Errorf("reason = %q, want one with %q", got, reason)
	}
}

func TestPathsUnderARoot(t *testing.T) {
	outside := testenv.Write(t, filepath.Join(t.TempDir(), "outside"), "secret")
	root := testenv.Tree(t, map[string]string{
		"etc/plain": "  one two \nthree\n", "etc/windows": "\ufeffone\r\ntwo\r\n", "etc/utf16": "\xff\xfeo\x00n\x00e\x00", "etc/empty": "",
		"etc/tree": "model\x00other\x00", "etc/long": strings.Repeat("é", 600), "etc/huge": strings.Repeat("x", 5<<20),
		"etc/absolute": "-> /etc/plain", "etc/out": "-> " + outside, "etc/dangling": "-> gone", "etc/loop": "-> loop",
		"proc/sys/vm/swappiness": "60\n", "proc/sys/net/ipv4/conf/bond0.7/rp_filter": "2\n",
		"my data/x": "", "ro/x": "", "broken/x": "", "stopped/x": "", "hidden/x": "", "auto/x": "", "link": "-> /my data",
		"proc/1/mountinfo": `1 0 8:1 / / rw - ext4 /dev/sda1 rw,errors=remount-ro
2 1 8:2 / /my\040data rw,noatime shared:2 - xfs /dev/sda2 rw
3 1 8:3 / /ro ro - xfs /dev/sda3 rw
4 1 8:4 / /broken rw - ext4 /dev/sda4 ro
5 1 8:5 / /stopped rw - ext4 /dev/sda5 rw,emergency_ro
6 1 8:6 / /hidden rw - ext4 /dev/sda6 rw
7 6 8:7 / /hidden ro - ext4 /dev/sda7 ro
8 1 0:8 / /auto rw - autofs systemd-1 rw
9 1 8:9 / /elsewhere rw - ext4 /dev/sda9 rw
`})
	testenv.Must(t, unix.Mkfifo(filepath.Join(root, "etc/fifo"), 0o600))
	for _, c := range []struct{ settings, ok, value, reason string }{
		{`file = "/etc/plain"`, "true", "", ""},
		{`file = "/etc"`, "true", "", ""},
		{`file = "/etc/none"`, "false", "", "/etc/none does not exist"},
		{`file = "/etc/plain/x"`, "false", "", "does not exist"},
		{`file = "/etc/dangling"`, "false", "", "does not exist"},
		{`file = "/etc/loop"`, "", "", "too many levels"},
		{`read = "/etc/plain"`, "true", "one two", ""},
		{`read = "/etc/windows"`, "true", "one", ""},
		{`read = "/etc/utf16"`, "true", "one", ""},
		{`read = "/etc/tree"`, "true", "model", ""},
		{`read = "/etc/empty"`, "true", "", ""},
		{`read = "/etc/long"`, "true", strings.Repeat("é", 512) + "…", ""},
		{`read = "/etc/absolute"`, "true", "one two", ""},
		{`read = "/etc/out"`, "false", "", "does not exist"},
		{`read = "/../../../..` + outside + `"`, "false", "", "does not exist"},
		{`read = "/etc/huge"`, "", "", "limit of 4 MiB"},
		{`read = "/etc/fifo"`, "", "", "is a FIFO"},
		{`sysctl = "vm.swappiness"`, "true", "60", ""},
		{`sysctl = "net.ipv4.conf.bond0/7.rp_filter"`, "true", "2", ""},
		{`sysctl = "net/ipv4/conf/bond0.7/rp_filter"`, "true", "2", ""},
		{`sysctl = "vm.none"`, "false", "", "/proc/sys/vm/none does not exist"},
		{`mount = "/"`, "true", "", ""},
		{`mount = "/my data/"`, "true", "", ""},
		{`mount = "/link"`, "true", "", ""},
		{`mount = "/etc"`, "false", "", "nothing is mounted at /etc"},
		{`mount = "/none"`, "false", "", "nothing is mounted"},
		{`mount = "/auto"`, "false", "", "nothing is mounted"},
		{`mount = "/ro"`, "false", "", "read-only"},
		{`mount = "/broken"`, "false", "", "read-only"},
		{`mount = "/stopped"`, "false", "", "read-only"},
		{`mount = "/hidden"`, "false", "", "read-only"},
		{`mount = "/elsewhere"`, "", "", "cannot be reached under -root"},
		{`disk = "/etc", min_free = "1 B"`, "true", "", ""},
		{`disk = "/etc", min_free = "900PiB"`, "false", "", "/etc has less than 900PiB free"},
		{`disk = "/none", min_free = "1%"`, "", "", "no such file"},
		{`unit = "nomad"`, "", "", "cannot reach systemd"},
		{`kernel_log = "x"`, "", "", "cannot read the kernel log"},
	} {
		t.Run(c.settings, func(t *testing.T) { expect(t, newTestCheck(t, root, c.settings), c.ok, c.value, c.reason) })
	}
	expect(t, newTestCheck(t, t.TempDir(), `sysctl = "vm.swappiness"`), "", "", "cannot be reached under -root")
	expect(t, newTestCheck(t, t.TempDir(), `mount = "/"`), "", "", "cannot read the mount table")
	expect(t, newTestCheck(t, filepath.Join(root, "none"), `file = "/x"`), "", "", "-root")
	expect(t, newTestCheck(t, "/", `disk = "/proc", min_free = "1%"`), "", "", "has no size")
}

func TestFreeSpaceIsCountedAsDfDoes(t *testing.T) {
	// 100 MiB, of which 20 are reserved for root, 60 are used and 20 are free.
	stat := unix.Statfs_t{Frsize: 1 << 20, Blocks: 100, Bfree: 40, Bavail: 20}
	for text, want := range map[string]bool{"25%": true, "25.1 %": false, "20MiB": true, "21Mi": false, "20.9mb": true, "21MB": false, "0.01GiB": true} {
		limit, err := parseThreshold(text)
		if got := limit.metBy(&stat); err != nil || got != want {
			t.Errorf("min_free = %q gives %t (%v), want %t", text, got, err, want)
		}
	}
}

func TestCommands(t *testing.T) {
	for _, c := range []struct{ script, ok, value, reason string }{
		{`printf 'fine\r\nmore'; echo noise >&2`, "true", "fine", ""},
		{`echo $WHORL_ROOT`, "true", "/host", ""},
		{`echo degraded; echo disk 3 >&2; exit 1`, "false", "degraded", "exit status 1: disk 3"},
		{`echo what; exit 2`, "", "", "exit status 2"},
		{`kill -9 $$`, "", "", "killed"},
		{`yes`, "", "", "limit of 1 MiB"},
	} {
		program := testenv.Script(t, filepath.Join(t.TempDir(), "program"), c.script)
		expect(t, newTestCheck(t, "/host", `command = ["`+program+`"]`), c.ok, c.value, c.reason)
	}
	expect(t, newTestCheck(t, "/", `command = ["/no/such/program"]`), "", "", "cannot run")
}

func TestServers(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/bad" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	expect(t, newTestCheck(t, "/", `http = "`+server.URL+`"`), "true", "", "")
	expect(t, newTestCheck(t, "/", `http = "`+server.URL+`/bad?token=x"`), "false", "", "/bad: status 503")
	tcp := newTestCheck(t, "/", `tcp = "`+server.Listener.Addr().(*net.TCPAddr).String()+`"`)
	expect(t, tcp, "true", "", "")
	server.Close()
	expect(t, tcp, "false", "", "connection refused")

	root := testenv.Tree(t, map[string]string{"var/run": "-> /run"})
	socket := newTestCheck(t, root, `socket = "/var/run/s.sock"`)
	expect(t, socket, "false", "", "does not exist")
	testenv.Must(t, os.Mkdir(filepath.Join(root, "run"), 0o755))
	listener, err := unixsock.Listen(filepath.Join(root, "run/s.sock"), 0o600)
	testenv.Must(t, err)
	expect(t, socket, "true", "", "")
	testenv.Must(t, listener.Close())
	if first, second := testenv.ResultOf(t, socket), testenv.ResultOf(t, socket); first.RecheckAfter == 0 || second.RecheckAfter != 0 {
		t.Errorf("a socket that refuses is tried again after %s and then %s, want once", first.RecheckAfter, second.RecheckAfter)
	}
	expect(t, socket, "false", "", "connection refused")
}

func TestMistakes(t *testing.T) {
	for settings, want := range map[string]string{
		``:                                "has no kind; set exactly one of: file, read",
		`file = "/a", read = "/a"`:        "more than one kind (file, read)",
		`flie = "/a"`:                     `did you mean "file"`,
		`file = ""`:                       "file is empty",
		`tcp = ""`:                        "tcp is empty",
		`http = ""`:                       "http is empty",
		`file = "/a", count = 2`:          "count has no effect beside file",
		`file = "/a", timeout = "0s"`:     "cannot be zero",
		`disk = "/"`:                      "has no min_free",
		`disk = "/", min_free = 10`:       "with its unit",
		`disk = "/", min_free = "101%"`:   "up to 100",
		`disk = "/", min_free = "1,5GiB"`: "with its unit",
		`sysctl = "vm.swappiness=10"`:     "write only a name",
		`sysctl = "vm/../../1/environ"`:   "write only a name",
		`unit = "getty@"`:                 "template",
		`command = "a b"`:                 "not run by a shell",
		`kernel_log = "[Hardware"`:        "not a regular expression",
		`kernel_log = ""`:                 "every line would match",
		`kernel_log = "x", count = 0`:     "from 1 to 1000",
		`kernel_log = "` + strings.Repeat("x", maxPattern+1) + `"`: "limit of 4096 bytes",
	} {
		if _, err := decode("/", "\n"+`check "c" { `+settings+` }`); err == nil || !strings.HasPrefix(err.Error(), "0.hcl:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q at line 2", settings, err, want)
		}
	}
	var many strings.Builder
	for i := range maxChecks + 1 {
		fmt.Fprintf(&many, "check \"c%d\" { file = \"/a\" }\n", i)
	}
	for text, want := range map[string]string{`check "a.b" { file = "/a" }`: "cannot be part of a fact's key", many.String(): "0.hcl:1001: there are more than 1000 checks"} {
		if _, err := decode("/", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALaterBlockMerges(t *testing.T) {
	group, err := decode(t.TempDir(), `check "c" { disk = "/none", min_free = "900PiB" }`, `{"check": {"c": {"disk": "/"}}}`)
	testenv.Must(t, err)
	c, err := group.Members[0].New(nil)
	testenv.Must(t, err)
	expect(t, c.(*check), "false", "", "/ has less than 900PiB free")
}

func FuzzSettings(f *testing.F) {
	f.Add("vm.swappiness", "10%")
	f.Add("net/../x", "1.5 GiB")
	f.Fuzz(func(t *testing.T, sysctl, minFree string) {
		if path, err := parseSysctl(sysctl); err == nil && !strings.HasPrefix(filepath.Clean(path), sysctlDir+"/") {
			t.Errorf("%q leads to %s", sysctl, path)
		}
		if limit, err := parseThreshold(minFree); err == nil && (limit.bytes < 0 || limit.percent < 0 || limit.percent > 100) {
			t.Errorf("%q gives %+v", minFree, limit)
		}
	})
}
