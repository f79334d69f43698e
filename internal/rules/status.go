package rules

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// State is the value of condition.<name>.state.
type State string

// The states of a condition.
const (
	Passing State = "passing"
	Failing State = "failing"
	Unknown State = "unknown"
)

// Action is what a condition does while it is failing.
type Action string

// The values of a condition's setting action.
const (
	Report Action = "report"
	Cordon Action = "cordon"
	Evict  Action = "evict"
)

// Progress is the value of condition.<name>.action.
type Progress string

// How far an action has come, from best to worst.
const (
	Applied  Progress = "applied"
	Silenced Progress = "silenced"
	Capped   Progress = "capped"
	Pending  Progress = "pending"
)

// Outcome is what one scheduler has made of a condition's action.
type Outcome struct {
	Progress Progress
	Detail   string // a sentence for "whorl explain"
}

// Status is a condition as those that act on it see it. One that does not apply to the
// node has none.
type Status struct {
	Name   string
	State  State
	Reason string    // empty while it is passing
	Since  time.Time // when State began

	Action     Action
	Taint      string // empty for the default key
	EvictAfter time.Duration
	Silenced   bool // by "whorl silence"

	// Unread is set while it is unknown only because a source has yet to answer, as after
	// a start. What a scheduler has from before is then better than what whorl knows.
	Unread bool
	// Unmet is set while require does not hold, even if fail_after has not passed yet.
	Unmet bool
	// Steady is set once it has been seen to pass for pass_after. A condition with no
	// history is passing at once, but only a steady one may open a node.
	Steady bool
	// TimedOut marks a failure by fail_unknown_after, which never evicts.
	TimedOut bool
}

// Shown is a condition as its facts have it.
type Shown struct {
	Name     string
	State    State
	Reason   string
	Progress Progress
}

// InFacts returns the conditions that some facts show, in name order.
func InFacts(facts map[string]string) (conditions []Shown) {
	if _, judged := facts[failingKey]; !judged { // a user's fingerprinter may be named condition
		return nil
	}
	for key, state := range facts {
		rest, ours := strings.CutPrefix(key, "condition.")
		if name, isState := strings.CutSuffix(rest, ".state"); ours && isState {
			conditions = append(conditions, Shown{name, State(state), facts["condition."+name+".reason"], Progress(facts["condition."+name+".action"])})
		}
	}
	slices.SortFunc(conditions, func(a, b Shown) int { return cmp.Compare(a.Name, b.Name) })
	return conditions
}
