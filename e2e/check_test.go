package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// withChecks gives each check an interval too long to help a test.
func (m *machine) withChecks(checks map[string]string) {
	var text strings.Builder
	for name, settings := range checks {
		text.WriteString(`check "` + name + `" { interval = "1h", ` + settings + " }\n")
	}
	m.configure(text.String())
}

func (m *machine) startUnderRoot() *agent {
	return &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
}

func TestChecksFollowFilesAndTheKernelLogUnderARoot(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.fillRoot(map[string]string{"proc/sys/kernel/random/boot_id": "first", "store/mode": "a", "dev/null": ""})
	m.link("root/mode", "/store/mode")
	m.withChecks(map[string]string{
		"flag": `file = "/run/x/flag"`, "mode": `read = "/mode"`,
		"fatal": `kernel_log = "fatal"`, "brief": `kernel_log = "brief", within = "1s"`,
	})
	m.write("whorl.d/60-lists.hcl", `client { options { "fingerprint.allowlist" = "meta" } }`)
	a := m.startUnderRoot()
	node := a.expect("check.flag.ok=false", "check.mode.value=a", "!check.fatal.ok", "check.fatal.reason~cannot read the kernel log")
	if status := node.Fingerprinters["check.fatal"]; !slices.Contains(status.Unknown, "check.fatal.ok") {
		t.Errorf("status = %+v, want ok among the unknown", status)
	}

	m.write("root/run/x/flag", "")
	a.expect("check.flag.ok=true", "!check.flag.reason")
	m.write("root/store/mode", "b")
	a.expect("check.mode.value=b")
	m.remove("root/run")
	a.expect("check.flag.ok=false")

	testenv.Must(t, unix.Mkfifo(m.path("root/dev/kmsg"), 0o600))
	before := a.expect("check.fatal.ok=true", "check.brief.ok=true").Index
	m.write("root/dev/kmsg", "3,1,1,-;brief\n3,2,2,-;a fatal error\n")
	a.expect("check.fatal.ok=false", "check.fatal.reason~a fatal error")
	testenv.Eventually(t, "the brief fault has come and gone", func() bool {
		return slices.Equal(a.changesTo("check.brief.ok", before), []string{"false", "true"})
	})

	before = a.node().Index
	a.stop()
	a = m.startUnderRoot()
	a.expectNow("check.fatal.ok=false")
	if changes := a.changesTo("check.fatal.ok", before); len(changes) > 0 {
		t.Errorf("a restart changed the check to %q", changes)
	}

	m.configure("")
	a.reload()
	for name := range a.expect("!check.").Fingerprinters {
		if strings.HasPrefix(name, "check") {
			t.Errorf("with no check block there is a source %s", name)
		}
	}
}

func TestASlowCheckIsUnreadAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	m := watched(t)
	m.configure(`
		check "slow"  { command = ["/bin/sleep", "600"], timeout = "10m" }
		check "late"  { command = ["/bin/sleep", "600"], timeout = "50ms" }
		check "quick" { command = ["/bin/cat", "$DIR/answer"], interval = "50ms" }`)
	a := m.launch()
	testenv.Eventually(t, "the agent answers", func() bool {
		_, err := a.api.Node(t.Context())
		return err == nil
	})
	a.expect("check.quick.ok=false", "!check.late.ok", "check.late.reason~no answer within 50ms")
	m.write("answer", "yes")
	if status := a.expect("check.quick.value=yes", "!check.slow.").Fingerprinters["check.slow"]; !status.Unread {
		t.Errorf("status = %+v, want it unread", status)
	}
}

func TestChecksRunAtAReload(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`check "flag" { file = "$DIR/flag" }`)
	a := m.start()
	a.expectNow("check.flag.ok=false")
	m.write("flag", "one")
	a.reload()
	a.expectNow("check.flag.ok=true")
	m.configure(`check "flag" { read = "$DIR/flag" }`)
	a.reload()
	a.expectNow("check.flag.value=one")
}

func TestAUsersFingerprinterMayBeNamedCheck(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`fingerprinter "check" { command = ["/bin/echo", "mine=1"] }`)
	m.whorl(0, "fingerprint").prints("check.mine")
	m.write("whorl.d/60-check.hcl", `check "flag" { file = "/" }`)
	m.whorl(1, "validate").logs("60-check.hcl:1: ", "a fingerprinter of yours has that name")
}

func TestChecksOnRealMounts(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	m.write("data/flag", "")
	m.withChecks(map[string]string{
		"mount": `mount = "$DIR/data", timeout = "1s"`, "disk": `disk = "$DIR/data", min_free = "50%", timeout = "1s"`,
		"flag": `file = "$DIR/data/flag", timeout = "1s"`, "other": `file = "$DIR/other"`, "name": `sysctl = "kernel.hostname"`,
	})
	a := m.start()
	a.expect("check.mount.reason~nothing is mounted", "check.flag.ok=true")
	testenv.Must(t, unix.Sethostname([]byte("alpha")))
	a.expect("check.name.value=alpha")

	m.mountTmpfs("data", "1m")
	a.expect("check.mount.ok=true", "check.disk.ok=true", "check.flag.ok=false")
	m.write("data/flag", strings.Repeat("x", 600<<10))
	testenv.Must(t, unix.Mount("", m.path("data"), "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	a.expect("check.mount.ok=false", "check.mount.reason~read-only", "check.disk.reason~less than 50% free", "check.flag.ok=true")

	testenv.HungMount(t, m.path("data"))
	hung := []string{"check.mount.ok=false", "check.mount.reason~does not answer within 1s", "!check.disk.ok", "!check.flag.ok", "check.flag.reason~does not answer"}
	a.expect(hung...)
	m.write("other", "")
	a.expect("check.other.ok=true")
	a.reload()
	a.expectNow(hung...)

	// The calls on the hung mount are still stuck when another takes its place.
	testenv.Must(t, unix.Unmount(m.path("data"), unix.MNT_DETACH))
	testenv.Must(t, unix.Mount("new", m.path("data"), "tmpfs", 0, "")) // the hung mount's cleanup unmounts it
	a.expect("check.mount.ok=true")
}

func TestChecksInAContainerSeeTheHostOrCannotTell(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.mountTmpfs("given", "1m")
	m.mountTmpfs("withheld", "1m")
	m.mountTmpfs("root", "1m")
	for _, dir := range []string{"/proc", m.path("given"), m.path("withheld")} {
		testenv.Must(t, os.MkdirAll(m.path("root"+dir), 0o755))
	}
	for _, dir := range []string{"/proc", m.path("given")} {
		testenv.Must(t, unix.Mount(dir, m.path("root"+dir), "", unix.MS_BIND|unix.MS_REC, ""))
	}
	testenv.Must(t, unix.Mount("", m.path("root"+m.path("given")), "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	checks := map[string]string{}
	for _, name := range []string{"given", "withheld"} {
		checks[name+"_mount"] = `mount = "$DIR/` + name + `"`
		checks[name+"_disk"] = `disk = "$DIR/` + name + `", min_free = "1%"`
		checks[name+"_file"] = `file = "$DIR/` + name + `/none"`
	}
	m.withChecks(checks)
	facts := decoded[client.Node](m.whorl(0, "fingerprint", "-json", "-root", m.path("root"))).Attributes
	if unmet := firstUnmet(facts, []string{
		"check.given_mount.ok=true", "check.given_disk.ok=true", "check.given_file.ok=false",
		"!check.withheld_mount.ok", "!check.withheld_disk.ok", "!check.withheld_file.ok", "check.withheld_file.reason~cannot be reached under -root",
	}); unmet != "" {
		t.Error(unmet)
	}
}

func TestACheckFollowsARealUnit(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := watched(t)
	s := m.startSystemd()
	m.withChecks(map[string]string{"plain": `unit = "plain"`})
	a := m.start()
	a.expect("check.plain.ok=false", "check.plain.reason=plain.service does not exist")
	s.install("plain.service", "[Service]\nExecStart=/bin/sleep 600")
	a.expect("check.plain.reason=plain.service is inactive")
	s.ctl("start", "plain")
	a.expect("check.plain.ok=true")

	// The socket is found under a root too.
	m.link("root", "/")
	m.whorl(0, "fingerprint", "-root", m.path("root")).prints("check.plain.ok true")

	s.ctl("daemon-reexec")
	testenv.Eventually(t, "systemd is back", s.answers)
	s.ctl("stop", "plain")
	a.expect("check.plain.ok=false")
	s.kill()
	a.expect("!check.plain.ok", "check.plain.reason~cannot reach systemd")
}
