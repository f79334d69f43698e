package rules

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
)

func (s *Set) definitions() []*definition {
	if s == nil {
		return nil
	}
	return s.ordered
}

// Describe returns every rule and condition of the config, in name order.
func (j *Judge) Describe() ([]api.Condition, []api.Rule) {
	j.mu.Lock()
	defer j.mu.Unlock()
	conditions, rules := []api.Condition{}, []api.Rule{}
	for _, d := range j.set.definitions() {
		if d.isCondition() {
			conditions = append(conditions, j.describe(d))
		} else if d.value != nil {
			rules = append(rules, api.Rule{Name: d.name, Expression: d.value.String(), Inputs: d.inputs(), File: d.value.place()})
		}
	}
	slices.SortFunc(conditions, func(a, b api.Condition) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(rules, func(a, b api.Rule) int { return cmp.Compare(a.Name, b.Name) })
	return conditions, rules
}

func (e *Expression) place() string { return fmt.Sprintf("%s:%d", e.source.File, e.source.Line) }

func (d *definition) inputs() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.keys, d.globs))))
}

func (j *Judge) describe(d *definition) api.Condition {
	c := api.Condition{Name: d.name, Action: d.action, Require: d.require.String(), Inputs: d.inputs(), File: d.require.place(),
		SilencedUntil: j.memory.silenceEnd(d.name, time.Now()).UTC()}
	if d.when != nil {
		c.When = d.when.String()
	}
	t := j.timelines[d.name]
	if t == nil {
		return c
	}
	c.State, c.Reason, c.Since, c.Progress = string(t.State), t.Reason, t.Since.UTC(), string(j.progress(t.Status))
	if t.State != Passing || t.Unmet {
		c.Causes, c.BadExpression = t.keys, t.badExpression
	}
	switch {
	case t.State == Failing && !t.metSince.IsZero():
		c.NextState, c.NextAt = string(Passing), t.metSince.Add(d.passAfter).UTC()
	case t.State != Failing && t.Unmet:
		c.NextState, c.NextAt = string(Failing), t.unmetSince.Add(d.failAfter).UTC()
	case t.State == Unknown && !t.doubtSince.IsZero():
		c.NextState, c.NextAt = string(Failing), t.doubtSince.Add(d.failUnknownAfter).UTC()
	}
	for _, scheduler := range j.set.schedulers {
		if outcome, has := j.outcomes[scheduler][d.name]; has {
			c.Outcomes = with(c.Outcomes, scheduler, outcome.Detail)
		}
	}
	return c
}
