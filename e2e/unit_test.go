package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestTheShippedUnitStopsGracefullyAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	s := m.startSystemd()
	m.script("child", `PATH=/usr/bin:/bin; trap 'sleep 0.5; echo stopped >>$DIR/journal; exit' TERM
		echo started >>$DIR/journal; while :; do sleep 0.05; done`)
	m.configure(`daemon "child" { command = ["$DIR/child"] }`)
	unit := testenv.Read(t, filepath.Join(testenv.Repo(), "packaging/whorl.service.in"))
	s.install("whorl.service", strings.NewReplacer("@PREFIX@/bin/whorl", os.Getenv(binaryVariable), "@SYSCONFDIR@", m.dir).Replace(unit))

	const life = "started\nstopped\n"
	for upgrades := range 3 {
		m.remove("journal")
		s.ctl("start", "whorl")
		for done := range upgrades {
			m.awaitFile("journal", strings.Repeat(life, done)+"started\n")
			old := s.show("whorl", "MainPID")
			m.whorl(0, "upgrade")
			testenv.Eventually(t, "the old agent exits", func() bool { return !testenv.Alive(old) })
		}
		m.awaitFile("journal", strings.Repeat(life, upgrades)+"started\n")
		s.ctl("stop", "whorl")
		if got := m.read("journal"); got != strings.Repeat(life, upgrades+1) || m.read("run/whorl.pid") != "" {
			t.Fatalf("after %d upgrades, the stop was cut short; the child's journal is %q", upgrades, got)
		}
		if result := s.show("whorl", "Result"); result != "success" {
			t.Fatalf("after %d upgrades, the unit's result is %s", upgrades, result)
		}
	}
}
