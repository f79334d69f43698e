package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	shippedConfig = "/etc/whorl.d/whorl.hcl"
	// packageVersion is what git describes two commits after a release candidate.
	packageVersion = "VERSION=v1.2.3-rc1-2-gabcdef0"
)

// tool runs a program that must succeed, and returns what it printed.
func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// cloneWorkingTree clones a scratch repository of the files as they are now, committed or not.
// It needs shadowSystem. The path is fixed, since Go's build cache knows a package by its directory.
func cloneWorkingTree(t *testing.T) (dir, commit string) {
	origin, dir := t.TempDir(), "/var/lib/whorl-test-clone"
	git := func(args ...string) string {
		return tool(t, "git", append([]string{"-C", testenv.Repo(), "--git-dir", origin, "--work-tree", ".",
			"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}, args...)...)
	}
	tool(t, "git", "init", "--bare", origin)
	git("add", ".")
	git("commit", "--no-verify", "-m", "Test")
	tool(t, "git", "clone", "file://"+origin, dir)
	return dir, git("rev-parse", "--short=12", "HEAD")
}

// shadowSystem sends every write to the system's directories to memory. It needs testenv.Isolate.
func shadowSystem(t *testing.T) {
	layers := t.TempDir()
	testenv.Must(t, syscall.Mount("tmpfs", layers, "tmpfs", 0, ""))
	t.Cleanup(func() { testenv.Must(t, syscall.Unmount(layers, syscall.MNT_DETACH)) })
	for _, dir := range []string{"/usr", "/etc", "/var/lib", "/var/log"} {
		upper, work := layers+dir+"/upper", layers+dir+"/work"
		testenv.Must(t, os.MkdirAll(upper, 0o755))
		testenv.Must(t, os.MkdirAll(work, 0o755))
		if err := syscall.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work); err != nil {
			testenv.Skip(t, fmt.Sprintf("cannot put an overlay on %s: %v", dir, err))
		}
	}
	forgetWhorl(t)
}

func forgetWhorl(t *testing.T) {
	for _, dir := range []string{"/etc/whorl.d", "/var/lib/whorl", "/etc/cni/net.d"} {
		testenv.Must(t, os.RemoveAll(dir))
	}
}

// installedFiles gives the mode and digest of each file under root, by its path below the prefix.
func installedFiles(t *testing.T, root string) map[string]string {
	t.Helper()
	samePlace := strings.NewReplacer("usr/local/", "", "usr/", "", "zsh/vendor-completions", "zsh/site-functions")
	found := map[string]string{}
	testenv.Must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		testenv.Must(t, err)
		content := testenv.Read(t, filepath.Join(root, path))
		if entry.Name() == "whorl.service" {
			content = samePlace.Replace(content)
		}
		found[samePlace.Replace(path)] = fmt.Sprintf("%s %x", info.Mode(), sha256.Sum256([]byte(content)))
		return nil
	}))
	return found
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// One test, so that every step shares one build.
func TestPackagesAndMakeInstall(t *testing.T) {
	t.Parallel()
	testenv.Root(t) // to install, even into an overlay
	for _, name := range []string{"make", "git", "nfpm", "dpkg", "bsdtar", "groff", "systemd-sysusers", "/lib/systemd/systemd"} {
		testenv.Program(t, name)
	}
	testenv.DebianCNIPlugins(t) // the installed agent looks only in the usual places
	if !testenv.Isolate(t) {
		return
	}
	shadowSystem(t)
	clone, commit := cloneWorkingTree(t)
	runMake := func(args ...string) {
		// The caller's own variables could lead an install out of the overlays.
		clean := strings.Fields("-u MAKEFLAGS -u PREFIX -u SYSCONFDIR -u DESTDIR -u COMMIT make -C")
		tool(t, "env", slices.Concat(clean, []string{clone, packageVersion}, args)...)
	}
	runMake("package", "ARCHES="+runtime.GOARCH)
	deb := clone + "/dist/whorl_1.2.3~rc1+2.gabcdef0-1_" + runtime.GOARCH + ".deb"

	t.Log("every format holds the files of make install")
	staged := filepath.Join(t.TempDir(), "it's staged")
	runMake("install", "DESTDIR="+staged)
	expectSameFiles(t, staged, clone+"/dist")
	expectManualAndCompletions(t, staged+"/usr/local")
	expectText(t, testenv.Read(t, staged+"/usr/local/share/whorl/conditions/gpu.hcl"), `condition "GPUsHealthy"`)
	runMake("uninstall", "DESTDIR="+staged)
	if left := installedFiles(t, staged); len(left) != 1 || left[shippedConfig[1:]] == "" {
		t.Errorf("make uninstall left %v, want only the config", left)
	}

	s := newMachine(t).startSystemd()
	s.m.write("units/basic.target", "[Unit]\n")
	s.m.write("units/whorl.service.d/quick.conf", "[Service]\nWatchdogSec=10s\n")
	s.cgroup("app.slice/whorl.service")

	t.Log("the .deb")
	dpkg := func(args ...string) string {
		return tool(t, "dpkg", append([]string{"--no-triggers", "--force-unsafe-io"}, args...)...)
	}
	dpkg("--install", deb)
	service := s.startShippedUnit("/usr")
	service.doesTheMainJob(commit)
	service.handsOver(func() { dpkg("--install", deb) })
	service.feedsTheWatchdog()

	t.Log("a package whose agent cannot start leaves the old one serving")
	testenv.Write(t, "/etc/whorl.d/bad.hcl", `log_level = "loud"`)
	pid := service.pid()
	expectText(t, dpkg("--install", deb), "bad.hcl", "the old whorl agent is still running")
	service.expectServing(pid)
	dpkg("--purge", "whorl")
	s.expectNow("whorl", "inactive")
	if _, err := os.Stat("/var/lib/whorl"); err == nil {
		t.Error("the state outlived a purge")
	}

	t.Log("make install")
	forgetWhorl(t)
	runMake("install")
	service = s.startShippedUnit("/usr/local")
	service.doesTheMainJob(commit)
	service.handsOver(func() {
		runMake("install")
		service.whorl("upgrade")
	})
	service.feedsTheWatchdog()

	t.Log("a crash is followed by a restart")
	pid = service.pid()
	tool(t, "bash", "-c", `kill -KILL "$0"`, pid)
	testenv.Eventually(t, "systemd restarts whorl", func() bool {
		return s.show("whorl", "NRestarts") == "1" && s.show("whorl", "ActiveState") == "active"
	})
	s.ctl("stop", "whorl")
	s.expectNow("whorl", "inactive")
}

func expectSameFiles(t *testing.T, staged, dist string) {
	want := installedFiles(t, staged)
	for pattern, unpack := range map[string]string{
		"*.deb":    `dpkg-deb -x "$0" "$1"`,
		"*.rpm":    `bsdtar -xf "$0" -C "$1"`,
		"*.tar.gz": `tar -xf "$0" -C "$1" --strip-components=1`,
	} {
		archives, _ := filepath.Glob(filepath.Join(dist, pattern))
		if len(archives) != 1 {
			t.Fatalf("%s matches %v, want one file", pattern, archives)
		}
		dir := t.TempDir()
		tool(t, "sh", "-c", unpack, archives[0], dir)
		if diff := cmp.Diff(want, installedFiles(t, dir)); diff != "" {
			t.Errorf("%s (-make install +archive):\n%s", archives[0], diff)
		}
	}
}

func expectManualAndCompletions(t *testing.T, prefix string) {
	page := tool(t, "bash", "-c", `zcat "$0" | groff -man -ww -Tascii -P-cbou`, prefix+"/share/man/man1/whorl.1.gz")
	expectText(t, page, "whorl rollout apply", "whorl upgrade", "-log-level LEVEL", "$WHORL_ADDR", "whorl v1.2.3-rc1")
	if strings.Contains(page, "troff:") || strings.Contains(page, "nvml-helper") {
		t.Errorf("the manual page has a warning or a hidden command:\n%s", page)
	}
	expectText(t, tool(t, "bash", "-c", `. "$0" && complete -p whorl`, prefix+"/share/bash-completion/completions/whorl"), "-F")
	expectText(t, testenv.Read(t, prefix+"/share/zsh/site-functions/_whorl"), "#compdef whorl")
	expectText(t, testenv.Read(t, prefix+"/share/fish/vendor_completions.d/whorl.fish"), "complete -c whorl")
}

// installedService is whorl as its shipped unit runs it.
type installedService struct {
	*systemd
	binary string
}

const editedConfig = "watch { enabled = false }\n"

func (s *systemd) startShippedUnit(prefix string) installedService {
	s.t.Helper()
	s.m.remove("units/whorl.service")
	testenv.Must(s.t, os.Symlink(prefix+"/lib/systemd/system/whorl.service", s.m.path("units/whorl.service")))
	s.ctl("daemon-reload")
	s.ctl("start", "whorl")
	return installedService{s, prefix + "/bin/whorl"}
}

func (s installedService) whorl(args ...string) string {
	s.t.Helper()
	return tool(s.t, s.binary, args...)
}

func (s installedService) pid() string { s.t.Helper(); return s.show("whorl", "MainPID") }

func (s installedService) doesTheMainJob(commit string) {
	expectText(s.t, s.whorl("version"), "commit "+commit)
	pid := s.pid()
	s.whorl("get", "kernel.name") // started means fingerprinted

	// With watching off, only a reload can find the network.
	testenv.Write(s.t, shippedConfig, editedConfig)
	s.ctl("reload", "whorl")
	testenv.Write(s.t, "/etc/cni/net.d/mynet.conflist", conflist("mynet", "bridge"))
	s.ctl("reload", "whorl")
	s.expectServing(pid)

	bad := testenv.Write(s.t, "/etc/whorl.d/bad.hcl", "client {")
	if exec.Command("systemctl", "reload", "whorl").Run() == nil {
		s.t.Error("systemctl reload succeeded on a bad config")
	}
	testenv.Must(s.t, os.Remove(bad))
	s.expectServing(pid)
}

// expectServing also checks that the group may read, and that others may not.
func (s installedService) expectServing(pid string) {
	s.t.Helper()
	s.expectNow("whorl", "active")
	if now := s.pid(); now != pid {
		s.t.Fatalf("the main process is %s, want %s", now, pid)
	}
	get := []string{"--reuid=65534", "--regid=65534", "--groups=whorl", s.binary, "get", "-address", "unix:///run/whorl/whorl.sock", "cni.network.mynet.ready"}
	if ready := tool(s.t, "setpriv", get...); ready != "true" {
		s.t.Errorf("the network's readiness is %q", ready)
	}
	get[2] = "--clear-groups"
	out, _ := exec.Command("setpriv", get...).CombinedOutput()
	expectText(s.t, string(out), "permission denied")
}

func (s installedService) handsOver(upgrade func()) {
	old, invocation := s.pid(), s.show("whorl", "InvocationID")
	upgrade()
	testenv.Eventually(s.t, "the old agent exits", func() bool { return !testenv.Alive(old) })
	pid := s.pid()
	s.expectServing(pid)
	if binary, err := os.Readlink("/proc/" + pid + "/exe"); binary != s.binary {
		s.t.Errorf("the main process runs %q (%v), want %s", binary, err, s.binary)
	}
	if s.show("whorl", "InvocationID") != invocation {
		s.t.Error("the upgrade restarted the unit")
	}
	if testenv.Read(s.t, shippedConfig) != editedConfig {
		s.t.Error("the upgrade overwrote the config")
	}
	s.ctl("reload", "whorl")
}

func (s installedService) feedsTheWatchdog() {
	pid, fed := s.pid(), s.show("whorl", "WatchdogTimestampMonotonic")
	testenv.Eventually(s.t, "the watchdog is fed", func() bool { return s.show("whorl", "WatchdogTimestampMonotonic") != fed })
	s.expectServing(pid)
}

func TestEveryExampleInTheShippedConfigLoads(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	shipped := testenv.Read(t, filepath.Join(testenv.Repo(), "packaging/whorl.hcl"))
	if active := regexp.MustCompile(`(?m)^[^#\n].*`).FindString(shipped); active != "" {
		t.Errorf("%q is not a comment", active)
	}
	uncommented := regexp.MustCompile(`(?m)^# `).ReplaceAllString(shipped, "")
	expectText(t, uncommented, "\nclient {")
	for _, text := range append(strings.Split(uncommented, "\n\n"), uncommented, shipped) {
		validate := m.spawn("validate", m.write("example.hcl", text)).exits(0)
		if warnings := validate.stderr.String(); warnings != "" {
			t.Errorf("%s\ngives %s", text, warnings)
		}
	}
}

func TestInstallFollowsThePrefix(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "make")
	stage := t.TempDir()
	// The harness's binary stands in for bin/whorl, which -o keeps make from building.
	checkout := t.TempDir()
	for _, name := range []string{"GNUmakefile", "LICENSE", "docs", "examples", "packaging"} {
		testenv.Must(t, os.Symlink(filepath.Join(testenv.Repo(), name), filepath.Join(checkout, name)))
	}
	testenv.Must(t, os.Symlink(filepath.Dir(os.Getenv(binaryVariable)), checkout+"/bin"))
	install := func(prefix string) *process {
		cmd := exec.Command("make", "-C", checkout, "-o", "build", "install", "DESTDIR="+stage, "PREFIX="+prefix)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
		return startProcess(t, cmd)
	}
	for _, prefix := range []string{"relative", "/opt/100% whorl"} {
		install(prefix).exits(2).logs("absolute paths of letters")
	}
	install("/opt/whorl").exits(0)
	expectText(t, testenv.Read(t, stage+"/opt/whorl/lib/systemd/system/whorl.service"),
		"ExecStart=/opt/whorl/bin/whorl agent -config /opt/whorl/etc/whorl.d\n",
		"ExecReload=/opt/whorl/bin/whorl reload -config /opt/whorl/etc/whorl.d\n")
	expectText(t, testenv.Read(t, stage+"/opt/whorl/etc/whorl.d/whorl.hcl"), "# client {")
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		if testenv.Read(t, stage+"/opt/whorl/share/whorl/monitoring/"+name) != testenv.Read(t, monitoringFile(name)) {
			t.Errorf("the installed %s is not the chart's", name)
		}
	}
}
