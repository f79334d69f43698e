package harness_test

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/harness"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestHarness(t *testing.T) {
	binary := harness.Build(t, "github.com/whorl-agent/whorl")

	t.Run("a program's facts follow SIGHUP, and outlast a restart", func(t *testing.T) {
		t.Setenv("WHORL_ADDR", "unix://"+t.TempDir()+"/other.sock")
		agent := harness.New(t, binary)
		agent.Write("raid", "#!/bin/sh\ncat $DIR/level")
		agent.Write("level", "level=5")
		agent.Configure(`log_level = "error", fingerprinter "raid" { command = ["$DIR/raid"] }`)
		agent.Start()
		agent.Expect("raid.level=5")

		agent.Write("level", "level=10")
		agent.HangUp()
		agent.Expect("raid.level=10")
		if stdout, _ := agent.Run(0, "get", "raid.level"); stdout != "10\n" {
			t.Errorf("whorl get printed %q", stdout)
		}

		agent.Stop()
		agent.Run(3, "health")
		agent.Write("raid", "#!/bin/sh\necho no controller >&2; exit 1")
		agent.Start()
		agent.ExpectState("raid", client.StateStale, "no controller")
		agent.Expect("raid.level=10")
	})

	t.Run("a successor gets SIGHUP, and ends with the test", func(t *testing.T) {
		var successor api.Upgraded
		t.Cleanup(func() {
			testenv.Eventually(t, "the successor has ended", func() bool { return !testenv.Alive(strconv.Itoa(successor.PID)) })
		})
		agent := harness.New(t, binary)
		agent.Start()
		stdout, _ := agent.Run(0, "upgrade", "-json")
		testenv.Must(t, json.Unmarshal([]byte(stdout), &successor))
		agent.Configure(`client { meta { rack = "r2" } }`)
		agent.HangUp()
		agent.Expect("meta.rack=r2")
	})

	for want, step := range map[string]func(*harness.Agent){
		"ended before it was ready": func(a *harness.Agent) { a.Configure("{{"); a.Start() },
		"the agent is not running":  func(a *harness.Agent) { a.HangUp() },
		"want exit status 1":        func(a *harness.Agent) { a.Run(1, "validate") },
		"is not a condition":        func(a *harness.Agent) { a.Expect("raid.level") },
	} {
		t.Run("it fails with "+want, func(t *testing.T) {
			inner := &failing{TB: t, message: make(chan string, 1)}
			go func() {
				defer close(inner.message)
				step(harness.New(inner, binary))
			}()
			if got := <-inner.message; !strings.Contains(got, want) {
				t.Errorf("the failure was %q", got)
			}
		})
	}
}

// failing is a test that reports its fatal error, and does not fail for it.
type failing struct {
	testing.TB
	message chan string
}

func (f *failing) Fatal(args ...any) {
	f.message <- fmt.Sprint(args...)
	runtime.Goexit()
}

func (f *failing) Fatalf(format string, args ...any) { f.Fatal(fmt.Sprintf(format, args...)) }
