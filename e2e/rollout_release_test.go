package e2e

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// guarded is a setting that the release lacks.
const guarded = `on_failure = "undo"`

func TestTheReleaseSharesAFleetWithTheNewSettings(t *testing.T) {
	t.Parallel()
	releasedBinary(t)
	if !testenv.Isolate(t) {
		return
	}
	onSites(t, map[string]func(*testing.T, *site){
		"plain undo":   theReleaseFollowsAnUndo,
		"new settings": theReleaseRunsNothingOfTheNewSettings,
		"gain, loss":   aPackageGainsAndLosesTheNewSettings,
	})
}

// mix starts a node "new", and a node "old" with the release, whose machine it returns.
func (s *site) mix() *machine {
	s.add("10m", "old", "new")
	s.machines["old"] = s.machines["old"].released()
	s.boot("old", "new")
	return s.machines["old"]
}

func (s *site) upgradeOld() {
	s.agents["old"].stop()
	s.machines["old"].binary = ""
	s.boot("old")
}

// letOldDecide returns once the release has been through its packages, of which this one comes last.
func (s *site) letOldDecide(version string) {
	s.machines["old"].whorl(0, "rollout", "apply", s.write("q.hcl", `package "q" { version = "`+version+`", apply { command = ["/bin/true"] } }`))
	s.machines["old"].whorl(0, "rollout", "status", "q", "-watch").prints("2 of 2 complete")
}

func theReleaseFollowsAnUndo(t *testing.T, s *site) {
	old := s.mix()
	if warning := s.apply("1.0.0", "a", "").stderr.String(); strings.Contains(warning, "too old") {
		t.Errorf("a plain package got the warning %q", warning)
	}
	s.awaitComplete(2)
	for _, change := range []struct{ version, steps string }{{"1.1.0", "upgrade:b config:b upgrade:a config:a"}, {"1.0.0", "config:b config:a"}} {
		s.remove("journal")
		s.apply(change.version, "b", "")
		s.awaitComplete(2)
		s.whorl(0, "rollout", "undo", "p")
		s.awaitComplete(2)
		old.whorl(0, "rollout", "status", "p").prints("p 1.0.0", "2 of 2 complete")
		s.expectJournal("old", change.steps)
		s.expectJournal("new", change.steps)
	}

	t.Log("the release applies, and today's whorl undoes")
	s.remove("journal")
	old.whorl(0, "rollout", "apply", s.packageFile("1.2.0", "c", ""))
	s.awaitComplete(2)
	s.whorl(0, "rollout", "undo", "p")
	s.awaitComplete(2)
	s.upgradeOld()
	s.agents["old"].expect("package.p.state=complete", "package.p.version=1.0.0")
	s.letOldDecide("1")
	for name := range s.agents {
		s.expectJournal(name, "upgrade:c config:c upgrade:a config:a")
	}
}

func theReleaseRunsNothingOfTheNewSettings(t *testing.T, s *site) {
	old := s.mix()
	applied := s.apply("1.0.0", "a", guarded).logs("the whorl on old is too old")
	if strings.Contains(applied.stdout.String(), "until it is upgraded") {
		t.Error("the warning is on standard output")
	}
	s.awaitComplete(1)
	s.letOldDecide("1")
	old.whorl(0, "rollout", "status").prints("q 1")
	old.whorl(0, "fleet", "nodes").prints("new", "old")
	old.whorl(0, "health", "-strict")

	old.whorl(1, "rollout", "apply", s.packageFile("2.0.0", "b", ""), "-force").logs("upgrade whorl")
	old.whorl(1, "rollout", "delete", "p")
	s.letOldDecide("2")
	s.expectJournal("old", "")
	s.expectJournal("new", "apply:a config:a")

	s.upgradeOld()
	s.awaitJournal("old", "apply:a config:a")
	s.awaitComplete(2)
}

func aPackageGainsAndLosesTheNewSettings(t *testing.T, s *site) {
	old := s.mix()
	s.write("hold-old-apply", "")
	s.apply("1.0.0", "a", "")
	s.awaitJournal("old", "apply:a")
	for _, version := range []string{"1.0.0", "1.1.0"} {
		s.whorl(1, "rollout", "apply", "-force", s.packageFile(version, "a", guarded)).logs("old holds a place", "left drained")
	}
	s.remove("hold-old-apply")
	s.awaitComplete(2)

	t.Log("the release sits out one version, and takes the next")
	s.remove("journal")
	s.apply("1.1.0", "b", guarded).logs("the whorl on old is too old")
	s.awaitComplete(1)
	s.letOldDecide("1")
	s.expectJournal("old", "")
	s.apply("1.2.0", "c", "")
	s.awaitComplete(2)
	old.whorl(0, "rollout", "status", "p").prints("p 1.2.0", "2 of 2 complete")
	s.expectJournal("old", "upgrade:c config:c")
	s.expectJournal("new", "upgrade:b config:b upgrade:c config:c")

	t.Log("it is upgraded while it sits out, and goes on from its own record")
	s.remove("journal")
	s.apply("1.2.0", "d", guarded)
	s.awaitComplete(1)
	s.letOldDecide("2")
	s.upgradeOld()
	s.awaitJournal("old", "config:d")
	s.awaitComplete(2)
	s.expectJournal("old", "config:d")
}
