package e2e

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestAsProcess1WhorlReapsOrphansAndNothingElse(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	m := newMachine(t)
	m.script("orphans", `PATH=/usr/bin:/bin; sleep 600 & setsid true & echo parent=$PPID; echo round=$(cat $DIR/round)`)
	m.script("zombies", `PATH=/usr/bin:/bin; echo count=$(cat /proc/[0-9]*/stat 2>/dev/null | grep -c ') Z ')`)
	m.write("round", "0")
	m.configure(`
		fingerprinter "orphans" { command = ["$DIR/orphans"] }
		fingerprinter "fails"   { command = ["/bin/sh", "-c", "exit 7"] }`)
	whorl := m.command("agent", "-config", m.path("whorl.d"))
	cmd := exec.Command(testenv.Program(t, "unshare"), append([]string{"--pid", "--mount-proc", "--kill-child"}, whorl.Args...)...)
	cmd.Env = whorl.Env
	a := &agent{startProcess(t, cmd).logs("agent ready"), m.client()}
	a.expect("orphans.parent=1")

	for round := 1; round <= 20; round++ {
		m.write("round", strconv.Itoa(round))
		a.reload()
		a.expect("orphans.round=" + strconv.Itoa(round))
		a.expectState("orphans", client.StateOK, "")
		a.expectState("fails", client.StateStale, "exit status 7")
	}
	m.configure(`fingerprinter "zombies" { command = ["$DIR/zombies"] }`)
	testenv.Eventually(t, "there is no zombie", func() bool {
		a.reload()
		return a.node().Attributes["zombies.count"] == "0"
	})
}
