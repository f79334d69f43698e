package e2e

import "testing"

func TestUndoCanBeWatchedToItsEnd(t *testing.T) {
	t.Parallel()
	f := startNetworkFleet(t, nil, 1, "")
	f.apply("1.0.0", "one", "")
	f.finish()
	f.whorl(0, "rollout", "undo", "p", "-watch").prints("it has been deleted")

	f.apply("1.0.0", "two", "")
	f.finish()
	f.apply("1.0.0", "three", "")
	f.finish()
	f.whorl(0, "rollout", "undo", "p", "-watch").prints("1 of 1 complete")
}
