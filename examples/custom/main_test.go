package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/harness"
)

// withConfig puts the plugin's one setting on line 2.
func withConfig(setting string) string {
	return fmt.Sprintf("fingerprinter \"licence\" {\n  config { %s }\n}", setting)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestCustomBuild(t *testing.T) {
	binary := harness.Build(t, ".")
	licensed := func(t *testing.T) *harness.Agent {
		agent := harness.New(t, binary)
		agent.Write("a.key", "gold\n")
		agent.Configure(withConfig(`path = "$DIR/a.key"`))
		return agent
	}

	t.Run("settings follow SIGHUP, and the file is watched", func(t *testing.T) {
		agent := licensed(t)
		agent.Start()
		agent.Expect("licence.present=true", "licence.tier=gold")

		agent.Configure(withConfig(`path = "$DIR/b.key"`))
		agent.HangUp()
		agent.Expect("licence.present=false", "!licence.tier")
		agent.Write("b.key", "silver\n")
		agent.Expect("licence.present=true", "licence.tier=silver")
	})

	t.Run("a bad setting refuses the whole config", func(t *testing.T) {
		agent := licensed(t)
		agent.Start()
		agent.Run(0, "validate")
		for setting, cause := range map[string]string{
			`pth = "/a.key"`:      `did you mean "path"`,
			`path = ["/a", "/b"]`: "path must be",
			`path = "a.key"`:      "is relative",
		} {
			agent.Configure(withConfig(setting) + "\nclient { meta { rack = 1 } }")
			for _, command := range []string{"validate", "reload"} {
				_, stderr := agent.Run(1, command)
				contains(t, stderr, "test.hcl:2: ", cause)
			}
			agent.Expect("licence.tier=gold", "!meta.rack")
		}
	})

	t.Run("a file that cannot be read leaves the facts stale", func(t *testing.T) {
		agent := licensed(t)
		agent.Start()
		agent.Expect("licence.tier=gold")

		// Root can read any file, so a link that leads to itself stands for the fault.
		if err := os.Symlink("a.key", agent.Path("loop")); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(agent.Path("loop"), agent.Path("a.key")); err != nil {
			t.Fatal(err)
		}
		agent.HangUp()
		agent.ExpectState("licence", client.StateStale, "too many levels of symbolic links")
		agent.Expect("licence.present=true", "licence.tier=gold")
	})

	t.Run("whorl fingerprint runs it with no settings, under -root", func(t *testing.T) {
		agent := harness.New(t, binary)
		agent.Write("root/etc/licence.key", "bronze\n")
		stdout, _ := agent.Run(0, "fingerprint", "-json", "-root", "$DIR/root")
		contains(t, stdout, `"licence.tier": "bronze"`, `"kernel.name": "linux"`)
	})

	t.Run("the successor of whorl upgrade has it too", func(t *testing.T) {
		agent := licensed(t)
		agent.Start()
		agent.Run(0, "upgrade")
		agent.Write("b.key", "silver\n")
		agent.Configure(withConfig(`path = "$DIR/b.key"`))
		agent.HangUp()
		agent.Expect("licence.tier=silver")
	})
}
