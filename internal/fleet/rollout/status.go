package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// Statuses describes one rollout, or all of them if pkg is empty.
func Statuses(ctx context.Context, store kv.Store, pkg string) ([]api.RolloutStatus, error) {
	rollouts, err := make([]stored, 1), error(nil)
	if pkg == "" {
		rollouts, err = readAll(ctx, store)
	} else if rollouts[0], err = readRollout(ctx, store, pkg); err == nil && rollouts[0].Revision == 0 {
		err = unknown(pkg)
	}
	statuses := make([]api.RolloutStatus, len(rollouts))
	for i := 0; i < len(rollouts) && err == nil; i++ {
		statuses[i], err = statusOf(ctx, store, rollouts[i])
	}
	if err != nil {
		return nil, err
	}
	return statuses, nil
}

func statusOf(ctx context.Context, store kv.Store, r stored) (api.RolloutStatus, error) {
	status := api.RolloutStatus{
		Package: r.pkg, Version: r.Spec.Version, Revision: r.Revision, Budget: r.Places, Undoes: r.Undoes,
		Paused: r.Paused, Deleting: r.Deleting, ConfigPending: r.Pending != nil, Nodes: []api.RolloutNode{},
	}
	s, err := readSurvey(ctx, store, r.Spec)
	if err != nil {
		return status, err
	}
	placed, err := holders(ctx, store, r.pkg, false)
	if err != nil {
		return status, err
	}
	listed, err := readCanaries(ctx, store, r)
	if err != nil {
		return status, err
	}
	var w waits
	for _, name := range s.participants(r.Rollout) {
		p := s.records[name]
		m, live := s.members[name]
		canary := r.Undoes == 0 && (m.canary || slices.Contains(listed.Nodes, name))
		// One that is at work outside the canary stays on the revision before.
		outside := r.inCanary() && !canary && (!p.Working || !p.isOn(r.Rollout))
		if !outside || !p.Working {
			p = follow(p, r.Rollout)
		}
		_, hasPlace := slices.BinarySearch(placed, name)
		node := api.RolloutNode{
			Name: name, Version: p.Version, Revision: p.Revision, Stage: p.shownStage(r.specOf(p)), State: p.State, Running: string(p.Running),
			Live: live, HasPlace: hasPlace && p.State != api.RolloutComplete, Canary: canary,
			FailedStep: string(p.Failure.Step), Failures: p.Failure.Count, Error: p.Failure.Error,
		}
		status.Nodes = append(status.Nodes, node)
		w.add(r.Rollout, node, p, m, outside)
	}
	status.Canary, status.TooOld = canaryState(r.Rollout), s.tooOld(r.Rollout)
	status.WaitingFor = w.reasons(r.Rollout, status)
	status.Done = len(status.WaitingFor) == 0
	return status, nil
}

func canaryState(r Rollout) api.CanaryState {
	switch {
	case r.Spec.guards().Canary == nil || r.Undoes != 0 || r.Deleting:
		return ""
	case !r.inCanary():
		return api.CanaryPassed
	case r.CanaryPassed:
		return api.CanaryAwaitsPromotion
	}
	return api.CanaryRunning
}

// waits sorts the nodes that are not done by why.
type waits struct {
	ahead, away, disallowing, failing, inTheWay, unfit, working, queued, outside []string
	canaries                                                                     int
}

func (w *waits) add(r Rollout, n api.RolloutNode, p Progress, m member, outside bool) {
	if n.Canary && (n.Live || p.Working || n.State == api.RolloutComplete) {
		w.canaries++
	}
	list := &w.queued
	switch {
	case p.isAhead(r):
		list = &w.ahead
	case n.State == api.RolloutComplete && p.isOn(r):
		return
	case !n.Live:
		list = &w.away
	case !m.allows && n.HasPlace:
		list = &w.disallowing
	case outside && p.Working && (n.State == api.RolloutErroring || r.Base == nil):
		list = &w.inTheWay
	case n.State == api.RolloutErroring:
		list = &w.failing
	case p.Working && p.Running == "" && p.next() == Undrain && !r.Paused:
		list = &w.unfit
	case n.HasPlace:
		list = &w.working
	case outside:
		list = &w.outside
	}
	*list = append(*list, n.Name)
}

func (w *waits) reasons(r Rollout, s api.RolloutStatus) []string {
	reasons := []string{}
	add := func(nodes []string, format string) {
		if len(nodes) > 0 {
			reasons = append(reasons, fmt.Sprintf(format, nameSome(nodes, namedInStatus)))
		}
	}
	add(w.ahead, "the revision that %s has, which etcd has lost; apply that again, or this one with -force")
	add(w.away, `%s to come back to the fleet, or "whorl fleet forget"`)
	add(w.disallowing, "%s to allow rollouts again, having begun")
	add(w.failing, `a failing step on %s; see "whorl rollout output"`)
	add(w.inTheWay, "%s, stuck on an earlier revision outside the canary and holding a place; raise the budget, or widen the canary")
	add(w.unfit, `the failing conditions on %s, before its undrain; see "whorl explain" there`)
	add(w.working, "%s to finish")
	add(w.queued, fmt.Sprintf("a place in the budget of %d for %%s", s.Budget))
	switch {
	case s.Canary == api.CanaryAwaitsPromotion:
		add(w.outside, fmt.Sprintf(`"whorl rollout promote %s", since the canary is complete, before %%s`, s.Package))
	case s.Canary == api.CanaryRunning && w.canaries == 0 && r.canaryCount() == 0:
		reasons = append(reasons, "a canary: its selector matches no live node that takes part")
	default:
		add(w.outside, "the canary, before %s")
	}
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
	r, err := readRollout(ctx, store, pkg)
	if err != nil {
		return nil, err
	} else if r.Revision == 0 {
		return nil, unknown(pkg)
	}
	outputs := []api.StepOutput{}
	_, err = eachProgress(ctx, store, pkg, r.format(), func(node string, p Progress) bool {
		if f := p.Failure; f.Step != "" {
			outputs = append(outputs, api.StepOutput{Node: node, Step: string(f.Step), Error: f.Error, Output: f.Output})
		}
		return true
	})
	slices.SortFunc(outputs, func(a, b api.StepOutput) int { return cmp.Compare(a.Node, b.Node) })
	return outputs, err
}
