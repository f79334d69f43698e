package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const imexGuide = "../docs/guides/imex.md"

func TestTheIMEXGuidesProbeNeedsTheWordReady(t *testing.T) {
	t.Parallel()
	probe := regexp.MustCompile(`ready \{ command = \["nvidia-imex-ctl".*`).FindString(testenv.Read(t, imexGuide))
	if probe == "" {
		t.Fatal("the guide has no probe")
	}
	m := newMachine(t)
	m.withIMEXStandIn()
	m.write("daemon-state", "WAITING_FOR_RECOVERY\n")
	m.script("tools/nvidia-imex-ctl", "/bin/cat $DIR/daemon-state; echo >>$DIR/probes")
	m.env = []string{"PATH=" + m.path("tools")}
	m.configure(`daemon "imex" { ` + probe + ` }`)
	a := &agent{m.background("agent").logs("agent ready"), m.client()}

	// A second probe shows that whorl has judged the first.
	testenv.Eventually(t, "the daemon is probed twice", func() bool { return len(m.read("probes")) >= 2 })
	a.expectNow("imex.ready=false", "daemon.imex.state=starting")
	a.expectState("imex_peers", client.StateDegraded, "WAITING_FOR_RECOVERY")

	m.write("daemon-state", "READY\n")
	a.expect("imex.ready=true")
}

// No stand-in fails for lack of these, so only the guide can tell an operator.
func TestTheIMEXGuideNamesWhatTheRealDaemonNeeds(t *testing.T) {
	t.Parallel()
	guide := testenv.Read(t, imexGuide)
	for _, need := range []string{"570.158.01", "IMEX_CMD_ENABLED=1", "DAEMONIZE=0"} {
		if !strings.Contains(guide, need) {
			t.Errorf("the guide does not name %s", need)
		}
	}
}
