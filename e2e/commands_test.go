package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func decoded[T any](p *process) T {
	p.t.Helper()
	var value T
	testenv.Must(p.t, json.Unmarshal([]byte(p.stdout.String()), &value))
	return value
}

// nobody returns the machine as an unprivileged user in the given group sees it.
func (m *machine) nobody(group uint32) *machine {
	testenv.Root(m.t)
	testenv.Must(m.t, os.Chmod(filepath.Dir(m.dir), 0o755))
	other := *m
	other.user = &syscall.Credential{Uid: 65534, Gid: group}
	return &other
}

func TestFingerprintAndStatusAgree(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.write("net.d/b.CONF", "{}")
	once := decoded[client.Node](m.whorl(0, "fingerprint", "-json").logs("warning: cni:", "b.CONF"))
	if _, err := os.Stat(m.path("state")); err == nil {
		t.Error("fingerprint wrote state")
	}
	m.start()
	running := decoded[client.Node](m.whorl(0, "status", "--json"))
	once.Index = running.Index
	if diff := cmp.Diff(once, running); diff != "" {
		t.Error(diff)
	}
	selected := decoded[client.Node](m.whorl(0, "status", "kernel.name", "hostname", "-json")).Attributes
	if len(selected) != 2 || selected["unique.hostname"] == "" {
		t.Errorf("selected %v", selected)
	}
}

func TestAnOrdinaryUserNeedsNoConfig(t *testing.T) {
	t.Parallel()
	m := newMachine(t).nobody(65534)
	testenv.Must(t, os.Chown(m.dir, 65534, 65534))
	m.spawn("fingerprint", "kernel").exits(0).prints("kernel.name linux")
	m.spawn("agent").logs("agent ready")
	m.spawn("get", "kernel.name").exits(0).prints("linux")
	m.spawn("reload").exits(0)
}

func TestRootRedirectsSystemPaths(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("root/etc/os-release", "ID=fixture\n")
	m.write("root/etc/cni/net.d/a.conflist", conflist("a", "bridge"))
	m.spawn("fingerprint", "-root", m.path("root"), "-config", m.write("empty.hcl", "")).exits(0).prints("os.name fixture", "cni.network.a.ready false")
}

func TestReloadPrintsADiffAndTextStaysText(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { meta { gone = "1", moved = "a" } }`)
	a := m.start()
	m.configure(`client { meta { moved = "b", odd = "\u001b[2J\nx" } }`)
	reload := m.whorl(0, "reload").prints("- meta.gone 1 ~ meta.moved a -> b", `+ meta.odd \x1b[2J\nx`, "3 facts changed")
	a.logs("key=meta.odd")
	for _, printed := range []*output{&reload.stdout, &m.whorl(0, "status").stdout, &m.whorl(0, "history").stdout, &a.stderr} {
		if strings.Contains(printed.String(), "\x1b") {
			t.Errorf("an escape character got through: %q", printed)
		}
	}
	if got := m.whorl(0, "get", "meta.odd").stdout.String(); got != "\x1b[2J\nx\n" {
		t.Errorf("a script got %q", got)
	}
}

func TestWaitOutlastsAMissingAgent(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	waiting := m.background("wait", "meta.rack=r2", "kernel.name")
	m.whorl(1, "wait", "meta.rack", "-timeout", "50ms").logs("cannot reach the agent", "still unmet after 50ms: meta.rack")

	m.configure(`client { meta { rack = "r1" } }`)
	a := m.start()
	m.whorl(1, "wait", "-timeout=2s", "meta.rack=r2", "kernel.name").logs(`meta.rack=r2 (it is "r1")`)
	if waiting.over() {
		t.Fatal("wait returned early")
	}
	m.configure(`client { meta { rack = "r2" } }`)
	a.hangUp()
	waiting.exits(0)
}

func TestWatchReconnects(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	watch := m.background("watch", "meta").logs("Watching")
	m.configure(`client { meta { rack = "r1" } }`)
	a.hangUp()
	watch.prints("sighup + meta.rack r1")

	a.stop()
	m.configure(`client { meta { rack = "r2" } }`)
	a = m.start()
	watch.prints("start ~ meta.rack r1 -> r2")

	a.kill()
	m.remove("state")
	m.configure(`client { meta { rack = "r3" } }`)
	m.start()
	watch.prints("resync ~ meta.rack r2 -> r3").stop()
}

func TestExitStatuses(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, command := range []string{"status", "health", "reload", "history", "get k"} {
		m.whorl(3, strings.Fields(command)...).logs("cannot reach the agent at unix://")
	}
	for _, misuse := range []string{"", "stauts", "status -nope", "get", "get a b", "wait", "wait k -timeout soon", "validate",
		"reload now", "status -address nonsense", "completion", "completion csh", "help nope", "fingerprint -root /no/such"} {
		m.spawn(strings.Fields(misuse)...).exits(2).logs("error:")
	}
	m.spawn("version").exits(0).prints("whorl ", "commit")
	m.spawn("completion", "bash").exits(0).prints("complete", "whorl")
	m.spawn("get", "-help").exits(0).prints("Examples:")
	m.whorl(0, "validate").prints("valid (1 file)")

	m.start()
	m.whorl(0, "health", "-strict").prints("healthy")
	m.whorl(1, "get", "no.such.fact")
	m.env = []string{"WHORL_ADDR=unix://" + m.path("run/whorl.sock")}
	m.spawn("get", "kernel.name").exits(0).prints("linux")
}

func TestValidateReportsEveryError(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure("log_lvel = \"info\"\nstale_after = \"soon\"\nmystery = 1\n")
	m.whorl(1, "validate").logs("50-test.hcl:1:", "50-test.hcl:2:", "warning: "+m.path("whorl.d/50-test.hcl:3:"))
	if result := decoded[struct{ Errors []string }](m.whorl(1, "validate", "-json")); len(result.Errors) != 2 {
		t.Errorf("errors = %q", result.Errors)
	}
}
