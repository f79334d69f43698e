package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const unchanged = "unchanged"

// participants adds to the records the members that are about to make one.
func participants(members []fleet.Record, records map[string]Progress, spec Spec) map[string]Progress {
	nodes := maps.Clone(records)
	for _, member := range members {
		if p := nodes[member.Name]; member.AllowRollouts && spec.selects(member.Facts) {
			nodes[member.Name] = p
		} else if !p.Started {
			delete(nodes, member.Name)
		}
	}
	return nodes
}

func planOf(before, after Rollout, members []fleet.Record, nodes map[string]Progress) api.RolloutPlan {
	plan := api.RolloutPlan{Package: after.Spec.Name, Version: after.Spec.Version, Budget: after.Places, Nodes: []api.PlannedNode{}}
	eventual := after
	switch {
	case before.Revision == 0:
		plan.Change = "install"
	case before.Spec.Version != after.Spec.Version:
		plan.Change = "upgrade"
	case after.Pending != nil:
		plan.Change, eventual = "config", after.released()
	case before.Spec.encoded() != after.Spec.encoded() || before.Places != after.Places || before.Pending != nil:
		plan.Change = "settings"
	default:
		plan.Change = unchanged
	}

	for name, p := range nodes {
		plan.Nodes = append(plan.Nodes, api.PlannedNode{Name: name, Steps: remainingSteps(p, eventual)})
	}
	for _, member := range members {
		if _, takesPart := nodes[member.Name]; !takesPart {
			why := map[bool]string{true: "the selector does not match", false: "it does not allow rollouts"}[member.AllowRollouts]
			plan.Nodes = append(plan.Nodes, api.PlannedNode{Name: member.Name, Steps: []string{}, Skipped: why})
		}
	}
	slices.SortFunc(plan.Nodes, func(a, b api.PlannedNode) int { return strings.Compare(a.Name, b.Name) })
	return plan
}

// remainingSteps simulates the node's decisions, and assumes that every step succeeds.
func remainingSteps(p Progress, r Rollout) []string {
	r.Paused = false
	steps := []string{}
	for s := (decisionInput{rollout: r, progress: p, allowed: true, selected: true, hasPlace: true, retryDue: true}); ; {
		if s.progress, _ = decide(s); s.progress.Running == "" {
			return steps
		}
		steps, s.result = append(steps, string(s.progress.Running)), stepResult{run: s.progress.Runs}
	}
}

// Statuses describes one rollout, or all of them if pkg is empty.
func Statuses(ctx context.Context, store kv.Store, pkg string) ([]api.RolloutStatus, error) {
	entries, _, err := store.List(ctx, rolloutKey(pkg))
	if err != nil {
		return nil, err
	}
	if entries = slices.DeleteFunc(entries, func(e kv.Entry) bool { return pkg != "" && lastPart(e) != pkg }); pkg != "" && len(entries) == 0 {
		return nil, unknown(pkg)
	}
	members, err := fleet.Nodes(ctx, store)
	if err != nil {
		return nil, err
	}
	statuses := []api.RolloutStatus{}
	for _, entry := range entries {
		r, err := kv.Decode[Rollout](entry)
		if err != nil {
			return nil, err
		}
		records, _, err := readProgress(ctx, store, lastPart(entry))
		if err != nil {
			return nil, err
		}
		holders, _, err := kv.Read[[]string](ctx, store, budgetKey(lastPart(entry)))
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, statusOf(r, members, records, holders))
	}
	return statuses, nil
}

func statusOf(r Rollout, members []fleet.Record, records map[string]Progress, holders []string) api.RolloutStatus {
	if !r.Deleting {
		records = participants(members, records, r.Spec)
	}
	status := api.RolloutStatus{
		Package: r.Spec.Name, Version: r.Spec.Version, Revision: r.Revision, Budget: r.Places,
		Paused: r.Paused, Deleting: r.Deleting, ConfigPending: r.Pending != nil, Nodes: []api.RolloutNode{},
	}
	live, allows := map[string]bool{}, map[string]bool{}
	for _, member := range members {
		live[member.Name], allows[member.Name] = true, member.AllowRollouts
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		p := follow(records[name], r)
		status.Nodes = append(status.Nodes, api.RolloutNode{
			Name: name, Version: p.Version, Stage: string(p.Stage), State: p.State, Running: string(p.Running),
			Live: live[name], HasPlace: slices.Contains(holders, name) && p.State != api.RolloutComplete,
			FailedStep: string(p.Failure.Step), Failures: p.Failure.Count, Error: p.Failure.Error,
		})
	}
	status.WaitingFor = waitingFor(status, allows)
	status.Done = len(status.WaitingFor) == 0
	return status
}

func waitingFor(s api.RolloutStatus, allows map[string]bool) []string {
	var away, disallowing, failing, working, queued []string
	for _, n := range s.Nodes {
		switch {
		case n.State == api.RolloutComplete:
		case !n.Live:
			away = append(away, n.Name)
		case !allows[n.Name] && n.HasPlace:
			disallowing = append(disallowing, n.Name)
		case n.State == api.RolloutErroring:
			failing = append(failing, n.Name)
		case n.HasPlace:
			working = append(working, n.Name)
		default:
			queued = append(queued, n.Name)
		}
	}
	reasons := []string{}
	add := func(nodes []string, format string) {
		const named = 3
		if len(nodes) > named {
			nodes = append(nodes[:named:named], fmt.Sprintf("and %d more", len(nodes)-named))
		}
		if len(nodes) > 0 {
			reasons = append(reasons, fmt.Sprintf(format, strings.Join(nodes, ", ")))
		}
	}
	add(away, `%s to come back to the fleet, or "whorl fleet forget"`)
	add(disallowing, "%s to allow rollouts again, having begun")
	add(failing, `a failing step on %s; see "whorl rollout output"`)
	add(working, "%s to finish")
	add(queued, fmt.Sprintf("a place in the budget of %d for %%s", s.Budget))
	if s.ConfigPending {
		reasons = append(reasons, "the gate, which releases the new config once every node is complete, a node fails on the present config, or the rollout is paused and idle")
	}
	if s.Deleting && len(reasons) == 0 {
		reasons = append(reasons, "the last of its records to go")
	}
	if s.Paused && len(reasons) > 0 {
		reasons = slices.Insert(reasons, 0, `"whorl rollout resume"`)
	}
	return reasons
}

// Failures returns each failing step with the end of its output, in node order.
func Failures(ctx context.Context, store kv.Store, pkg string) ([]api.StepOutput, error) {
	if entry, err := store.Get(ctx, rolloutKey(pkg)); err != nil {
		return nil, err
	} else if entry.Revision == 0 {
		return nil, unknown(pkg)
	}
	records, _, err := readProgress(ctx, store, pkg)
	outputs := []api.StepOutput{}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if f := records[name].Failure; f.Step != "" {
			outputs = append(outputs, api.StepOutput{Node: name, Step: string(f.Step), Error: f.Error, Output: f.Output})
		}
	}
	return outputs, err
}
