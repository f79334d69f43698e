package e2e

import "testing"

func TestNotEqualDoesWhatItSays(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`name = "solo", client { meta { version = "12" } }`)
	m.start()
	m.whorl(0, "wait", "meta.version!=13", "meta.version==12", "-timeout", "20s")
	m.whorl(1, "wait", "meta.version!=12", "-timeout", "500ms").logs("meta.version!=12")
	m.whorl(0, "fleet", "nodes", "meta.version!=13").prints("ROLLOUTS meta.version solo")
	m.whorl(0, "fleet", "nodes", "meta.version!=12").logs("No node matches")
	m.whorl(2, "fleet", "nodes", "meta.version>=12").logs("unknown operator")
	m.whorl(2, "wait", "!meta.version").logs("unknown operator")
}
