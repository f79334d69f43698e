package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const undoOnFailure = requireNetwork + "require_timeout = \"4s\"\non_failure = \"undo\"\n"

func TestAChangeThatBreaksTheNetworkIsUndoneAtItsCanary(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	f := startNetworkFleet(t, startEtcd(t, 1), 3, "watch { enabled = true }")
	const guards = `budget = 3, canary { selector = { "meta.ring" = "2" } }` + "\n"
	expectUndone := func(revision int, canaryRan string) {
		t.Helper()
		f.awaitStatus(fmt.Sprintf("p 1.0.0 (revision %d, budget 3): 3 of 3 complete, an undo", revision))
		f.expectJournals("", canaryRan, "")
		for _, a := range f.agents {
			a.expect("cni.network.a.ready=true", "package.p.version=1.0.0", "package.p.state=complete")
		}
	}
	f.apply("1.0.0", "one", guards+requireNetwork)
	f.finish()

	f.write("hold-n2-config", "")
	f.apply("1.0.0", "broken", guards+undoOnFailure)
	watch := f.background("rollout", "status", "p", "-watch").logs("at its canary")
	f.remove("hold-n2-config")
	watch.exits(1).logs("revision 2 of p was undone")
	expectUndone(3, "config:broken config:one")
	f.whorl(0, "rollout", "history", "p").prints("require failed on n2", "cni.network.a.ready is false", "undo of revision 2")

	// The canary is killed in the bad step, while it checks, and in the undo.
	restart := func() {
		f.agents["n2"].kill()
		f.agents["n2"] = f.machines["n2"].start()
	}
	f.write("hold-n2-config", "")
	f.apply("2.0.0", "broken", guards+undoOnFailure)
	f.awaitJournal("n2", "config:broken")
	restart()
	f.awaitJournal("n2", "config:broken config:broken")
	f.write("hold-n2-upgrade", "")
	f.remove("hold-n2-config")
	f.agents["n2"].logs("checking the node")
	restart()
	f.awaitJournal("n2", "upgrade:one")
	f.agents["n2"].kill()
	f.remove("hold-n2-upgrade")
	f.agents["n2"] = f.machines["n2"].start()
	expectUndone(5, "upgrade:broken config:broken config:broken upgrade:one upgrade:one config:one")
	f.expectOutcomes("1:complete 2:undone 3:complete 4:undone 5:complete")

	// A change that passes its canary and fails later is taken back from every node that had begun.
	f.write("break-n3", "")
	f.write("hold-n3-config", "")
	f.apply("1.0.0", "two", guards+undoOnFailure)
	f.awaitJournal("n3", "config:two")
	f.awaitStatus("2 of 3 complete")
	f.remove("break-n3")
	f.remove("hold-n3-config")
	f.awaitStatus("(revision 7, budget 3): 3 of 3 complete")
	f.expectJournals("config:two config:one", "config:two config:one", "config:two config:one")
}

func TestUndoInAFleetOfOne(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "")

	// With no earlier revision, it uninstalls.
	f.apply("1.0.0", "broken", undoOnFailure)
	f.awaitStatus("There is no rollout")
	f.expectJournals("apply:broken config:broken uninstall:broken")
	f.whorl(0, "rollout", "history", "p").prints("require failed on n1", "undo of revision 1, by uninstalling")

	// An undo that fails is not undone.
	f.apply("1.0.0", "one", requireNetwork)
	f.finish()
	f.apply("1.0.0", "one", undoOnFailure) // an undo has the settings that its revision ended with
	f.write("break-n1", "")
	f.apply("1.0.0", "two", undoOnFailure)
	f.awaitStatus("revision 5", "1 erroring, an undo", "require failed 2 times")
	f.whorl(1, "rollout", "undo", "p").logs("is itself the undo of revision 4")
	f.expectJournals("config:two config:one")
	f.expectOutcomes("1:undone 2:complete 3:complete 4:undone 5:failing")
	f.remove("break-n1")
	f.apply("1.0.0", "three", "")
	f.finish()

	// By hand it first drops a config that waits at the gate, and then ends a pause.
	f.write("hold-n1-upgrade", "")
	f.apply("2.0.0", "four", "")
	f.awaitJournal("n1", "upgrade:four")
	f.whorl(0, "rollout", "apply", f.packageFile("2.0.0", "five", ""))
	f.whorl(0, "rollout", "undo", "p").prints("No node had run it")
	f.whorl(0, "rollout", "pause", "p")
	f.whorl(0, "rollout", "undo", "p")
	f.remove("hold-n1-upgrade")
	f.finish()
	f.expectJournals("upgrade:four upgrade:three config:three")
}

func TestHistoryIsBoundedButKeepsTheWayBack(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "")
	f.apply("1.0.0", "sound", `canary { count = 1, manual = true }`) // no node is left to promote it to
	f.finish()
	for i := range 14 {
		f.apply("1.0.0", fmt.Sprint("untried", i), `canary { selector = { "meta.ring" = "none" } }`)
	}
	if h := f.history(); len(h) != 11 || h[0].Revision != 1 || h[1].Revision != 6 || h[1].Outcome != "replaced" {
		t.Errorf("the history is %+v", h)
	}
	if kept := f.read("state/fleet.json"); strings.Count(kept, "files/p/") != 11 {
		t.Errorf("want the files of 11 revisions in %s", kept)
	}
	f.whorl(0, "rollout", "undo", "p")
	f.awaitStatus("revision 16", "1 of 1 complete")
	f.expectJournals("")
}
