package e2e

import (
	"testing"

	"github.com/whorl-agent/whorl/client"
)

func TestTheVersionIsAFact(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	printed := decoded[struct{ Version string }](m.spawn("version", "-json").exits(0)).Version
	if fact := decoded[client.Node](m.whorl(0, "fingerprint", "-json")).Attributes["whorl.version"]; fact == "" || fact != printed {
		t.Errorf("the fact is %q, and the command prints %q", fact, printed)
	}
}

func TestAnExternalNamedWhorlKeepsItsNameAndKeys(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("mine", "echo version=mine; echo colour=red")
	m.configure(`fingerprinter "whorl" { command = ["$DIR/mine"] }`)
	a := m.start()
	a.expect("whorl.version=mine", "whorl.colour=red")
	a.expectState("whorl", "ok", "")

	m.script("mine", "echo colour=blue")
	a.hangUp()
	a.expect("whorl.colour=blue", "!whorl.version")

	m.configure("")
	a.hangUp()
	a.expect("whorl.version~", "!whorl.colour")
}
