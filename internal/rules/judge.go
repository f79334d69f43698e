package rules

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/reconcile"
)

// maxWarnings bounds those about names, and those of one snapshot's rules.
const maxWarnings = 20

// Judge follows one machine through every config. The zero value is ready to use.
type Judge struct {
	mu      sync.Mutex
	set     *Set
	results []result // by the set's order
	inputs  inputs

	// rereading are the sources whose answers are from before the set, or before this agent
	// was active. They are as good as unread until they answer again.
	rereading []string
	reread    bool
	active    bool

	timelines map[string]*timeline
	outcomes  map[string]map[string]Outcome // by scheduler and condition
	memory    memory

	statuses []Status
	changed  reconcile.Notifier
}

// For returns what judges the snapshots under a config. The set may be nil.
func (j *Judge) For(set *Set) client.Judge {
	return func(node *client.Node, pending []string) time.Time { return j.judge(set, node, pending, time.Now()) }
}

func (j *Judge) judge(set *Set, node *client.Node, pending []string, now time.Time) (next time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.use(set); j.reread {
		j.rereading, j.reread = slices.Clone(pending), false
	}
	j.rereading = slices.DeleteFunc(j.rereading, func(name string) bool { return !slices.Contains(pending, name) })
	if set == nil {
		j.announce(nil, nil)
		return next
	}

	v := newView(node, j.rereading)
	v.inactive = !j.active
	j.inputs.snapshot++
	rules, conditions := client.Status{Prefixes: []string{"rule."}}, client.Status{Prefixes: []string{"condition.", "conditions."}}
	var statuses []Status
	timelines := map[string]*timeline{}
	for i, d := range set.ordered {
		r, shown := &j.results[i], &conditions
		switch {
		case d.value != nil:
			shown = &rules
			r.update(d, v, &j.inputs)
			v.give(shown, d.outputs[0], r.fact)
		case d.isCondition():
			if r.update(d, v, &j.inputs); r.verdict.applies {
				t := j.timelineOf(d)
				next = earliest(next, t.advance(d.options, r.verdict, now), j.memory.silenceEnd(d.name, now))
				t.Silenced = !j.memory.silenceEnd(d.name, now).IsZero()
				timelines[d.name], statuses = t, append(statuses, t.Status)
				j.giveCondition(v, shown, d, t)
			}
		default:
			v.give(shown, failingKey, countFailing(statuses))
		}
		shown.State = client.StateOK
		if r.warning != "" && len(shown.Warnings) < maxWarnings {
			shown.Warnings = append(shown.Warnings, r.warning)
		}
		if d.fromAction {
			shown.FromActions = append(shown.FromActions, d.outputs...)
		}
	}
	show(node, RuleSource, rules)
	show(node, ConditionSource, conditions)
	j.announce(timelines, statuses)
	return next
}

func (j *Judge) use(set *Set) {
	if set != nil && set != j.set {
		j.reread = j.reread || j.set == nil || j.set.text != set.text
		j.results, j.inputs = make([]result, len(set.ordered)), inputs{all: make([]input, set.inputs)}
	}
	j.set = set
}

func (j *Judge) timelineOf(d *definition) *timeline {
	t := j.timelines[d.name]
	if t == nil {
		t = &timeline{}
		if saved, failed := j.memory.Failures[d.name]; failed {
			t.failure = &saved
		}
	}
	t.Name, t.Action, t.Taint, t.EvictAfter = d.name, Action(d.action), d.taint, d.evictAfter
	return t
}

// announce keeps the conditions of a snapshot, and forgets all others.
func (j *Judge) announce(timelines map[string]*timeline, statuses []Status) {
	slices.SortFunc(statuses, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	if j.timelines = timelines; slices.Equal(statuses, j.statuses) && len(j.memory.Failures) == 0 {
		return
	}
	j.memory.Failures = map[string]failure{}
	for name, t := range timelines {
		if t.failure != nil {
			j.memory.Failures[name] = *t.failure
		}
	}
	j.statuses = statuses
	j.changed.Broadcast()
}

func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// Conditions returns those that apply, in name order, and a channel that closes when they
// or what is to be saved may have changed.
func (j *Judge) Conditions() ([]Status, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.statuses, j.changed.Wait()
}

// SetOutcomes takes what a scheduler has made of each action, and reports whether that is news.
func (j *Judge) SetOutcomes(scheduler string, outcomes map[string]Outcome) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.outcomes == nil {
		j.outcomes = map[string]map[string]Outcome{}
	}
	news := !maps.Equal(j.outcomes[scheduler], outcomes)
	j.outcomes[scheduler] = outcomes
	return news
}
