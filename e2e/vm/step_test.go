//go:build vm

// Package vm boots a real kernel in QEMU, changes its hardware, and checks that the
// agent follows each change with no poll and no reload.
package vm

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// step is one change to the guest. Each starts from what the one before it left.
type step struct {
	name string
	// monitor is lines for QEMU's monitor, and shell is lines that the guest runs after them.
	monitor, shell string
	// want is conditions of drive.FirstUnmet, with spaces between them. The guest's shell
	// expands them after the change.
	want string
	// noEvent marks a change that the kernel does not announce, and that a reload must find.
	// docs/reference/watching.md lists these.
	noEvent bool
}

// follow runs the steps in order. It stops at one that could not be made, and goes on
// after one that the agent missed.
func (g *guest) follow(t *testing.T, steps []step) {
	for _, s := range steps {
		made := false
		passed := t.Run(s.name, func(t *testing.T) {
			g.check(t, s)
			made = true
		})
		if !passed && !made {
			t.FailNow()
		}
	}
}

func (g *guest) check(t *testing.T, s step) {
	before := g.node(t, watching, "").Attributes
	for command := range strings.Lines(s.monitor) {
		g.monitor(t, strings.TrimSpace(command))
	}
	g.run(t, s.shell)
	want := g.expand(t, s.want)
	if drive.FirstUnmet(before, want) == "" {
		t.Errorf("%s held before the step, so it shows nothing", want)
	}
	if s.noEvent {
		g.reload(t, watching)
	}
	if problem := g.awaitAgreement(t, want); problem != "" {
		t.Error(problem)
		g.reload(t, watching) // so that the next step is judged alone
	}
}

// awaitAgreement returns "" once the conditions hold and the watching agent has every fact
// that a reload finds. If that takes too long, it returns what is wrong.
func (g *guest) awaitAgreement(t *testing.T, want []string) string {
	deadline := time.Now().Add(testenv.WaitTimeout)
	for node := g.node(t, watching, ""); ; node = g.node(t, watching, fmt.Sprintf("?index=%d&wait=1s", node.Index)) {
		late := time.Now().After(deadline)
		if !late && drive.FirstUnmet(node.Attributes, want) != "" {
			continue
		}
		if problem := compare(node.Attributes, g.reload(t, reference), want); problem == "" || late {
			return problem
		}
	}
}

func compare(watched, reloaded map[string]string, want []string) (problem string) {
	if unmet := drive.FirstUnmet(reloaded, want); unmet != "" {
		return "even after a reload, want " + unmet
	}
	if changes := client.Diff(watched, reloaded); len(changes) > 0 {
		missed, _ := json.Marshal(changes)
		return "only a reload found " + string(missed)
	}
	return ""
}

// expectAtStart checks facts that no step changes, or that steps start from.
func (g *guest) expectAtStart(t *testing.T, want string) {
	if problem := g.awaitAgreement(t, g.expand(t, want)); problem != "" {
		t.Errorf("at the start: %s", problem)
	}
}

// expand has the guest's shell fill in a list of conditions.
func (g *guest) expand(t *testing.T, conditions string) []string {
	return strings.Fields(g.run(t, `echo "`+strings.ReplaceAll(conditions, "\n", " ")+`"`))
}
