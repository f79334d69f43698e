package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/rules"
)

// lastReread is the longest pause between readings of the machine while require does not
// hold. Events usually come first, but watching may be off.
const lastReread = 15 * time.Second

// Agent is what a worker needs of the rest of the agent.
type Agent interface {
	// Restart restarts a daemon, for an interrupt.
	Restart(ctx context.Context, name string, progress func(string)) error
	// Reread runs every source again, and returns once all have answered.
	Reread(ctx context.Context) error
	// Conditions returns the newest, and a channel that closes when they change.
	Conditions() ([]rules.Status, <-chan struct{})
}

// judgeConditions says what the conditions mean for a decision.
func judgeConditions(conditions []rules.Status, facts map[string]string) (passing string, unjudged, unfit bool) {
	var names []string
	for _, c := range conditions {
		if c.State == rules.Passing && !c.Unmet {
			names = append(names, c.Name)
		}
		// One that is not judged yet may turn out to be failing.
		acts := c.Action != rules.Report && !isSilenced(c, facts)
		unjudged, unfit = unjudged || c.Unread, unfit || acts && (c.State == rules.Failing || c.Unread)
	}
	return strings.Join(names, ","), unjudged, unfit
}

func isSilenced(c rules.Status, facts map[string]string) bool {
	return c.Silenced || facts["condition."+c.Name+".action"] == string(rules.Silenced)
}

// turnsOutUnfit reads the machine again if a condition can hold up an undrain, since no
// source may have seen yet what the last step did.
func (w *Worker) turnsOutUnfit(ctx context.Context) bool {
	conditions, _ := w.agent.Conditions()
	if !slices.ContainsFunc(conditions, func(c rules.Status) bool { return c.Action != rules.Report }) {
		return false
	}
	return w.agent.Reread(ctx) != nil || w.nodeInfo().unfit
}

// requirement is a package's require, and the conditions that passed before the first step.
type requirement struct {
	expression *rules.Expression // nil for none
	passed     []string
}

func (r requirement) check(node *client.Node, conditions []rules.Status) (state rules.State, reason string) {
	if state = rules.Passing; r.expression != nil {
		state, reason = r.expression.Check(node)
	}
	for _, c := range conditions {
		switch {
		case state == rules.Failing, !slices.Contains(r.passed, c.Name), isSilenced(c, node.Attributes):
		case c.State == rules.Failing:
			state, reason = rules.Failing, fmt.Sprintf("the condition %s passed before, and is failing: %s", c.Name, c.Reason)
		case state == rules.Passing && (c.State == rules.Unknown || c.Unmet): // within its fail_after
			state, reason = rules.Unknown, fmt.Sprintf("the condition %s passed before, but now: %s", c.Name, cmp.Or(c.Reason, "its require does not hold"))
		}
	}
	return state, reason
}

// expression is nil for a package with no require.
func (g Guards) expression() (e *rules.Expression, err error) {
	if g.Require != "" {
		e, err = rules.Parse(hclfile.Expression{Text: g.Require, Template: g.Template, File: "require", Line: 1, Column: 1})
	}
	return e, err
}

// verify carries out the steps require and soak.
func (w *Worker) verify(ctx context.Context, g Guards, p Progress) (err error) {
	r := requirement{passed: strings.Split(p.Passed, ",")}
	if r.expression, err = g.expression(); err != nil {
		return err
	}
	if p.Running == Require {
		return w.awaitRequirement(ctx, r, g.RequireTimeout, false)
	}
	for end := time.After(g.Soak); ; {
		node, factsChanged := w.store.Watch()
		conditions, conditionsChanged := w.agent.Conditions()
		if state, _ := r.check(node, conditions); state != rules.Passing {
			if err := w.awaitRequirement(ctx, r, g.RequireTimeout, true); err != nil {
				return err
			}
			continue
		}
		select {
		case <-factsChanged:
		case <-conditionsChanged:
		case <-end:
			return w.awaitRequirement(ctx, r, g.RequireTimeout, true)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitRequirement passes only on facts that were read after it began. In a soak, a part that
// is false fails at once, and only "could not tell" gets the timeout.
func (w *Worker) awaitRequirement(ctx context.Context, r requirement, timeout time.Duration, soaking bool) error {
	late := errors.New("late")
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, late)
	defer cancel()
	backoff := retry.Backoff{First: time.Second, Max: lastReread}
	fresh, reread, reason := false, time.After(0), "the machine has not been read again"
	for {
		node, factsChanged := w.store.Watch()
		conditions, conditionsChanged := w.agent.Conditions()
		switch state, why := r.check(node, conditions); {
		case state == rules.Failing && soaking:
			return errors.New(why)
		case state == rules.Passing && fresh:
			return nil
		default:
			reason = cmp.Or(why, reason)
		}
		select {
		case <-factsChanged:
		case <-conditionsChanged:
		case <-reread:
			fresh, reread = w.agent.Reread(ctx) == nil, time.After(backoff.Next())
		case <-ctx.Done():
			if cause := context.Cause(ctx); !errors.Is(cause, late) {
				return cause
			}
			return fmt.Errorf("after %s: %s", timeout, reason)
		}
	}
}
