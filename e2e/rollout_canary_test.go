package e2e

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestCanariesGoFirst(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	f := startNetworkFleet(t, startEtcd(t, 1), 3, "")
	const budget = "budget = 3\n"

	// A selector that matches nobody holds the rollout, until a node comes to match.
	f.apply("1.0.0", "one", budget+`canary { selector = { "meta.ring" = "first" }, manual = true }`).logs("matches no live node")
	f.awaitStatus("0 of 3 complete", "its selector matches no live node")
	f.machines["n3"].configure(`client { meta { ring = "first" } }`)
	f.agents["n3"].reload()
	f.awaitStatus("1 of 3 complete, awaiting promotion", "whorl rollout promote p")
	f.expectJournals("", "", "apply:one config:one")
	f.whorl(0, "rollout", "promote", "p")
	f.finish()
	f.expectJournals("apply:one config:one", "apply:one config:one", "apply:one config:one")
	f.whorl(1, "rollout", "promote", "p").logs("no canary with manual = true is waiting")

	// A new version, promoted early.
	f.write("hold-n2-upgrade", "")
	f.apply("2.0.0", "one", budget+`canary { selector = { "meta.ring" = "2" }, manual = true }`).prints("n2 first, as a canary: upgrade")
	f.awaitJournal("n2", "upgrade:one")
	f.whorl(0, "rollout", "promote", "p")
	f.awaitStatus("Waiting for the canary, before n1, n3")
	f.expectJournals("", "upgrade:one", "")
	f.remove("hold-n2-upgrade")
	f.finish()

	// A config update, and a version, each with a canary by count.
	for _, version := range []string{"2.0.0", "3.0.0"} {
		f.apply(version, "two", budget+`canary { count = 2, manual = true }`)
		f.awaitStatus("2 of 3 complete, awaiting promotion")
		if journal := f.read("journal"); strings.Count(journal, " config ") != 2 {
			t.Fatalf("want two nodes to have run it:\n%s", journal)
		}
		f.whorl(0, "rollout", "promote", "p")
		f.finish()
	}

	// A canary by count fails, and is the canary of the correction too, since it holds the only place.
	const automatic = requireNetwork + "require_timeout = \"2s\"\ncanary { count = 1 }"
	f.apply("3.0.0", "broken", automatic)
	f.awaitStatus("1 erroring", "at its canary")
	if journal := f.read("journal"); strings.Count(journal, "\n") != 1 {
		t.Fatalf("want one node to have run it:\n%s", journal)
	}
	f.apply("3.0.0", "three", automatic)
	f.finish()
	f.expectJournals("config:three", "config:three", "config:three")
	f.expectOutcomes("1:complete 2:complete 3:complete 4:complete 5:failed 6:complete")

	// A first install with a canary of more nodes than there are.
	f.whorl(0, "rollout", "delete", "p", "-watch")
	f.apply("1.0.0", "one", `canary { count = 5 }`)
	f.finish()
	f.expectOutcomes("1:complete")
}
