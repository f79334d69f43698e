package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func (m *machine) awaitFile(name, content string) {
	m.t.Helper()
	testenv.Eventually(m.t, fmt.Sprintf("%s holds %q", name, content), func() bool { return m.read(name) == content })
}

func (m *machine) inode(name string) os.FileInfo {
	info, err := os.Stat(m.path(name))
	testenv.Must(m.t, err)
	return info
}

func TestTextStaysTextInTheEnvFile(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`publish "file" { path = "$DIR/out/env", format = "env", include = ["meta.*"], exclude = ["*.secret"] }
		client { meta { "a.b" = "1", a_b = "2", secret = "x", odd = "'\"$(touch $DIR/ran) ` + "`touch $DIR/ran`" + ` \\ \nX=1" } }`)
	a := m.start()
	a.logs("published")
	out, err := exec.Command("sh", "-c", `. "$0"; printf %s "$WHORL_META_A_B,$WHORL_META_SECRET,$X,$WHORL_META_ODD"`, m.path("out/env")).Output()
	if want := m.expand("1,,,'\"$(touch $DIR/ran) `touch $DIR/ran` \\ \\nX=1"); err != nil || string(out) != want {
		t.Errorf("a shell reads %q, %v", out, err)
	}
	m.whorl(0, "status").prints(`fact "meta.a_b" is left out, because fact "meta.a.b" also becomes WHORL_META_A_B`)
	m.whorl(0, "status", "-published").prints("meta.a.b WHORL_META_A_B 1")

	before := m.inode("out/env")
	a.stop()
	a = m.start()
	testenv.Eventually(t, "the target is checked", func() bool { return a.node().Publishers["file"].State == "ok" })
	if !os.SameFile(before, m.inode("out/env")) {
		t.Error("the file was written though nothing differed")
	}
}

func TestAPublishersLife(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	block := func(path, rack string) {
		m.configure(fmt.Sprintf(`publish "file" { path = "$DIR/%s", include = ["meta.*"] }, client { meta { rack = %q } }`, path, rack))
	}
	const r1 = "{\n  \"meta.rack\": \"r1\"\n}\n"
	m.write("blocked", "")
	block("blocked/a", "r1")
	a := m.start()
	a.logs("publish.file: failing")
	m.whorl(1, "health", "-strict").prints("publisher file is failing", "not a directory")
	contains(t, m.request("GET", "/metrics"), `whorl_publisher_state{publisher="file",state="failing"} 1`, `whorl_publisher_lag_seconds{publisher="file"}`)
	m.remove("blocked")
	m.awaitFile("blocked/a", r1)

	m.write("blocked/a", "tampered")
	a.reload()
	m.awaitFile("blocked/a", r1)

	block("b", "r1") // moved on a reload
	a.reload()
	m.awaitFile("b", r1)
	m.awaitFile("blocked/a", "")
	before := m.inode("b")
	m.link("alias", ".")
	block("alias//b", "r1") // the same file
	a.reload()
	testenv.Eventually(t, "the target is checked", func() bool { return a.node().Publishers["file"].State == "ok" })
	if len(a.node().Publishers) != 1 || !os.SameFile(before, m.inode("b")) {
		t.Error("a new spelling of the path was taken for a move")
	}
	m.whorl(1, "unpublish").logs("needs the agent stopped")

	a.stop()
	m.awaitFile("b", r1)
	block("c", "r1") // moved while it was stopped
	a = m.start()
	m.awaitFile("c", r1)
	m.awaitFile("b", "")
	a.stop()
	m.whorl(0, "unpublish").prints("Withdrew 1 key from file")
	m.awaitFile("c", "")
	m.write("c", "precious")
	m.whorl(1, "unpublish").logs("is not as whorl wrote it")
	m.awaitFile("c", "precious")
}

func TestASourceThatHasNotAnsweredWithdrawsNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("plugin", "while [ -e $DIR/hang ]; do /bin/sleep 0.01; done; /bin/cat $DIR/facts")
	m.write("facts", "x=1")
	const settings = `publish "file" { path = "$DIR/env", format = "env", include = ["slow.*", "slow_too.*", "meta.*"] }
		fingerprinter "slow_too" { command = ["/bin/cat", "$DIR/facts"] }
		fingerprinter "slow" { command = ["$DIR/plugin"], timeout = "5m" }
		`
	m.configure(settings + `client { meta { gone = "1" } }`)
	a := m.start()
	m.awaitFile("env", "WHORL_META_GONE=\"1\"\nWHORL_SLOW_TOO_X=\"1\"\nWHORL_SLOW_X=\"1\"\n")
	a.kill()

	m.remove("state")
	m.write("hang", "")
	m.write("facts", "")
	m.configure(settings)
	m.launch()
	m.awaitFile("env", "WHORL_SLOW_X=\"1\"\n")
	m.remove("hang")
	m.awaitFile("env", "")
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	for i := range 150 {
		m.write(fmt.Sprint("net.d/n", i, ".conflist"), conflist(fmt.Sprint("n", i), "absent"))
	}
	a := m.start()
	a.reload()
	m.configure("{{")
	a.reload()
	metrics := m.request("GET", "/metrics")
	contains(t, metrics, `whorl_reloads_total{result="accepted"} 1`, `whorl_reloads_total{result="refused"} 1`, "whorl_last_reload_successful 0",
		`whorl_fingerprinter_state{fingerprinter="cni",state="ok"} 1`, `whorl_fingerprinter_duration_seconds{fingerprinter="cni"} 0.`,
		`whorl_cni_network_ready{network="a"} 1`, `whorl_cni_network_ready{network="n0"} 0`, `whorl_cni_networks{ready="false"} 150`)
	if series := strings.Count(metrics, "whorl_cni_network_ready{"); series != 100 {
		t.Errorf("%d series for 151 networks", series)
	}
}
