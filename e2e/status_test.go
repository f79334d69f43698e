package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestStatusShowsARefusedConfigUntilOneIsAccepted(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	a := m.start()
	m.configure(`stale_after = "soon"`)
	a.hangUp()
	testenv.Eventually(t, "the node has the error", func() bool { return a.node().ConfigError != "" })
	m.spawn("status", "-config", m.path("whorl.d/00-base.hcl")).exits(0).prints("refused the config", `50-test.hcl:1: stale_after cannot be "soon"`)
	m.configure("")
	a.reload()
	if refusal := a.node().ConfigError; refusal != "" {
		t.Errorf("the node still says %q", refusal)
	}
}

func TestAnIncludeGlobThatMatchesNothingGetsAWarning(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`publish "file" { path = "$DIR/facts.json", include = ["cpu.*", "meta.rack"] }`)
	a := m.start()
	warnings := func() string { return strings.Join(a.node().Publishers["file"].Warnings, "\n") }
	testenv.Eventually(t, "there is a warning", func() bool { return strings.Contains(warnings(), `"meta.rack" matches no fact`) })
	if strings.Contains(warnings(), "cpu") {
		t.Errorf("a glob that matches has a warning: %s", warnings())
	}
	m.write("whorl.d/60-meta.hcl", `client { meta { rack = "r1" } }`)
	a.reload()
	testenv.Eventually(t, "the warning is gone", func() bool { return warnings() == "" })
}

func TestARestartDoesNotRenewStaleAfter(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.write("facts", "a=1")
	m.configure(`
		stale_after = "6s"
		fingerprinter "x" { command = ["/bin/cat", "$DIR/facts"] }`)
	a := m.start()
	m.remove("facts")
	a.reload()
	a.expectState("x", client.StateStale, "No such file")
	a.expectNow("x.a=1")
	// No agent runs for anything near stale_after.
	testenv.Eventually(t, "the fact is withdrawn", func() bool {
		a.stop()
		a = m.start()
		return a.node().Attributes["x.a"] == ""
	})
}

func TestRemovedDirectoriesAreMadeAgain(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"plain": "", "seamless": "seamless_upgrades = true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.configure(setting + "\n" + `publish "file" { path = "$DIR/facts.json" }`)
			a := m.start()
			saved := func(name string) bool { return m.read("state/"+name) != "" }
			testenv.Eventually(t, "the state is saved", func() bool { return saved("node.json") && saved("publishers.json") })
			index := a.node().Index
			m.rename("state", "state.gone")
			m.remove("run")
			a.hangUp()
			testenv.Eventually(t, "the directories are back", func() bool {
				_, err := os.Stat(m.path("run/whorl.sock"))
				return err == nil && saved("node.json") && saved("index.json") && saved("publishers.json") && m.read("run/whorl.pid") != ""
			})
			m.whorl(0, "health")
			if setting == "" {
				m.whorl(1, "agent").logs("in use by another whorl agent")
			}
			a.kill()
			if after := m.start().node().Index; after <= index {
				t.Errorf("the index went from %d to %d", index, after)
			}
		})
	}
}
