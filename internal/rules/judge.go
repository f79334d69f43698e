// Package rules judges a snapshot: it gives the facts of rules and the states of conditions.
// It is the only importer of cty.
//
// These always hold:
//
//   - A judgement is in the same snapshot as its inputs.
//   - An expression is pure and bounded, and is evaluated only when an input has changed.
//   - A fact's value is data, and is never parsed as an expression.
//   - "Could not tell" is not "missing". It passes through rules, and makes a condition
//     unknown. A fact that is only remembered still gives a rule's fact, but passes nothing.
package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/reconcile"
)

const (
	// maxWarnings bounds those about names, and those of one snapshot's rules.
	maxWarnings = 20
	// maxFact bounds a rule's value, since one rule may double another's.
	maxFact = 4 << 10
)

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

// result is what a definition gave, and the inputs that it had.
type result struct {
	evaluated bool
	matchings []matching

	fact    reading // a rule's
	verdict verdict // a condition's
	warning string
}

// inputs follow each key that the set names, so that a snapshot reads it once.
type inputs struct {
	snapshot uint64
	all      []input
}

type input struct {
	reading  reading
	snapshot uint64 // in which it was last read
	changed  bool
}

func (in *inputs) changed(number int, key string, v *view) bool {
	one := &in.all[number]
	if one.snapshot != in.snapshot {
		now := v.read(key)
		*one = input{now, in.snapshot, now != one.reading}
	}
	return one.changed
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

// update evaluates a definition again if an input has changed.
func (r *result) update(d *definition, v *view, in *inputs) {
	if !r.evaluated {
		r.matchings = make([]matching, len(d.globs))
	}
	for i, key := range d.keys {
		if in.changed(d.keyNumbers[i], key, v) {
			r.evaluated = false
		}
	}
	for i, pattern := range d.globs {
		now := v.match(pattern)
		r.evaluated, r.matchings[i] = r.evaluated && now.equal(r.matchings[i]), now
	}
	if r.evaluated {
		return
	}
	var err error
	if d.isCondition() {
		r.verdict = d.verdict(v)
		err = r.verdict.err
	} else {
		r.fact, err = d.fact(v)
	}
	if r.evaluated, r.warning = true, v.slipIn(d); err != nil {
		r.warning = fmt.Sprintf("%s: %v", d, err)
	}
}

// fact evaluates a rule.
func (d *definition) fact(v *view) (reading, error) {
	result := d.value.over(v).eval(d.value.root)
	r := reading{doubt: result.doubt}
	if r.doubt.exists() && result.err == nil {
		remembering := d.value.over(v)
		remembering.remembered = true
		result = remembering.eval(d.value.root)
	}
	if r.value, r.present = result.text(); result.has && (!r.present || len(r.value) > maxFact) {
		err := d.value.errorAt(d.value.start(), "its value is a map, a list of lists or longer than %d KiB, and no fact can hold it; pick a part of it", maxFact>>10)
		return reading{doubt: doubt{cause: err.Error(), badExpression: true}}, err
	}
	return r, result.err
}

// slipIn names a missing input that is a near miss of a fact which this machine has. The
// config's warnings have those of whorl's own keys.
func (v *view) slipIn(d *definition) string {
	for _, key := range d.keys {
		if r := v.read(key); r.present || r.doubt.exists() || v.searches >= maxWarnings {
			continue
		}
		if _, warned := catalog.NearKnownKey(key); warned {
			continue
		}
		v.searches++
		if near, found := nearMiss(key, slices.Sorted(maps.Keys(v.node.Attributes))); found && !catalog.IsSibling(key, near) {
			return fmt.Sprintf("%s reads %s, which is missing; did you mean %s?", d, key, spell(near))
		}
	}
	return ""
}

// give puts a fact into the snapshot, unless a fingerprinter has the key.
func (v *view) give(shown *client.Status, key string, r reading) {
	if _, taken := v.node.Attributes[key]; taken {
		shown.Warnings = append(shown.Warnings, fmt.Sprintf("fact %q is left out, because a fingerprinter has it too", key))
		return
	}
	if r.present {
		v.node.Attributes[key] = r.value
	}
	if r.doubt.exists() {
		v.derived[key], shown.Unknown = r.doubt, append(shown.Unknown, key)
	}
	if r.doubt.unread {
		shown.UnreadKeys = append(shown.UnreadKeys, key)
	}
}

func (j *Judge) giveCondition(v *view, shown *client.Status, d *definition, t *timeline) {
	var waiting doubt
	if t.Unread {
		waiting = doubt{cause: d.String() + " has not been judged yet", unread: true, waiting: true}
	}
	progress := j.progress(t.Status)
	v.give(shown, d.key("state"), reading{string(t.State), true, waiting})
	v.give(shown, d.key("reason"), reading{t.Reason, t.Reason != "", waiting})
	v.give(shown, d.key("action"), reading{string(progress), progress != "", waiting})
}

func countFailing(statuses []Status) reading {
	var count reading
	failing := 0
	for _, c := range statuses {
		if c.State == Failing {
			failing++
		} else if c.Unread {
			count.doubt = doubt{cause: "condition." + c.Name + " has not been judged yet", unread: true, waiting: true}
		}
	}
	count.value, count.present = strconv.Itoa(failing), true
	return count
}

// progress is the worst that any scheduler has made of a condition's action, or "" if none is due.
func (j *Judge) progress(c Status) (worst Progress) {
	due := c.State == Failing && c.Action != Report
	if due && c.Silenced {
		return Silenced
	}
	order := []Progress{"", Applied, Silenced, Capped, Pending}
	for _, scheduler := range j.set.schedulers {
		progress := cmp.Or(j.outcomes[scheduler][c.Name].Progress, Pending)
		if (due || progress == Applied) && slices.Index(order, progress) > slices.Index(order, worst) {
			worst = progress
		}
	}
	return worst
}

// show lists rules or conditions among the fingerprinters, if there are any.
func show(node *client.Node, name string, status client.Status) {
	if status.State == "" {
		return
	}
	if status.Warnings = append([]string{}, status.Warnings...); len(status.Warnings) > 0 {
		status.State = client.StateDegraded
	}
	node.Fingerprinters[name] = status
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
