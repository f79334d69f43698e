package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/api"
)

const (
	unchanged = "unchanged"
	// named is how many nodes a warning names, and namedInStatus a reason to wait.
	named, namedInStatus = 20, 3
)

func planOf(before, after Rollout, s survey) api.RolloutPlan {
	plan := api.RolloutPlan{Package: after.Spec.Name, Version: after.Spec.Version, Budget: after.Places, Nodes: []api.PlannedNode{}}
	eventual := after
	switch {
	case before.Revision == 0:
		plan.Change = "install"
	case before.Revision != after.Revision:
		plan.Change = "upgrade"
	case after.Pending != nil:
		plan.Change, eventual = "config", after.released()
	case before.Spec.encoded() != after.Spec.encoded() || before.Places != after.Places || before.Pending != nil:
		plan.Change = "settings"
	default:
		plan.Change = unchanged
	}

	takingPart := map[string]bool{}
	for _, name := range s.participants(after) {
		takingPart[name] = true
		plan.Nodes = append(plan.Nodes, api.PlannedNode{Name: name, Steps: remainingSteps(s.records[name], eventual), Canary: eventual.inCanary() && s.members[name].canary})
	}
	for name, m := range s.members {
		why := "the selector does not match"
		if !m.allows {
			why = "it does not allow rollouts"
		} else if m.tooOld(after) {
			why = "its whorl is too old for this package"
		}
		if !takingPart[name] {
			plan.Nodes = append(plan.Nodes, api.PlannedNode{Name: name, Steps: []string{}, Skipped: why})
		}
	}
	slices.SortFunc(plan.Nodes, func(a, b api.PlannedNode) int { return strings.Compare(a.Name, b.Name) })
	plan.Warnings = warningsOf(before, eventual, plan, s)
	return plan
}

func warningsOf(before, after Rollout, plan api.RolloutPlan, s survey) (warnings []string) {
	warn := func(nodes []string, format string) {
		if len(nodes) > 0 {
			warnings = append(warnings, fmt.Sprintf(format, nameSome(nodes, named)))
		}
	}
	warn(s.tooOld(after), "the whorl on %s is too old for require, soak, canary and on_failure, and runs nothing of this package until it is upgraded")
	var unselected []string
	for _, node := range plan.Nodes {
		if m, live := s.members[node.Name]; live && !m.selected && len(node.Steps) > 0 && !maps.Equal(before.Spec.Selector, after.Spec.Selector) {
			unselected = append(unselected, node.Name)
		}
	}
	warn(unselected, "the selector no longer matches %s, but a node that has the package gets every change; to try one on a few nodes first, add a canary block")
	if canary := after.Spec.guards().Canary; after.inCanary() && canary.Count == 0 && !slices.ContainsFunc(plan.Nodes, func(n api.PlannedNode) bool { return n.Canary }) {
		warnings = append(warnings, "the canary's selector matches no live node that takes part, so no node begins until one does")
	}
	if e, err := after.Spec.guards().expression(); err == nil && e != nil {
		for _, slip := range e.Slips() {
			warnings = append(warnings, "require "+slip)
		}
	}
	_, drains := after.Spec.Steps[Drain]
	if _, interrupts := after.Spec.Steps[Interrupt]; drains && !interrupts {
		warnings = append(warnings, "drain never runs, since it runs only before an interrupt and the package has none; add an interrupt block, or remove drain and undrain")
	}
	return warnings
}

// remainingSteps simulates the node's decisions, and assumes that every step succeeds.
func remainingSteps(p Progress, r Rollout) []string {
	r.Paused = false
	steps := []string{}
	for s := (decisionInput{rollout: r, progress: p, allowed: true, selected: true, hasPlace: true, retryDue: true, canary: true}); ; {
		if s.progress, _ = decide(s); s.progress.Running == "" {
			return steps
		}
		steps, s.result = append(steps, string(s.progress.Running)), stepResult{run: s.progress.Runs}
	}
}
