package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	conditionManager = "whorl-conditions"
	// reasonPrefix marks a Node's condition as whorl's, also for the chart's admission policy.
	reasonPrefix = "Whorl"
	// heartbeatDue gives a heartbeat at least every 5 minutes, with a Report every minute.
	heartbeatDue = 4 * time.Minute
	// maxMessage is in characters.
	maxMessage = 1000
	// maxEvents bounds the requests of one Report.
	maxEvents = 20
)

type nodeCondition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status,omitzero"`
	Reason             string    `json:"reason,omitzero"`
	Message            string    `json:"message,omitzero"`
	LastHeartbeatTime  time.Time `json:"lastHeartbeatTime,omitzero"`
	LastTransitionTime time.Time `json:"lastTransitionTime,omitzero"`
	// Patch is "delete" in a patch that removes the condition.
	Patch string `json:"$patch,omitzero"`
}

func (c nodeCondition) isOurs() bool { return strings.HasPrefix(c.Reason, reasonPrefix) }

func newNodeCondition(c rules.Status, now time.Time) nodeCondition {
	condition := nodeCondition{Type: c.Name, LastHeartbeatTime: now.UTC(), LastTransitionTime: cmp.Or(c.Since, now).UTC()}
	switch c.State {
	case rules.Passing:
		condition.Status, condition.Reason = "True", reasonPrefix+"Passing"
	case rules.Failing:
		condition.Status, condition.Reason = "False", reasonPrefix+"Failing"
	default:
		condition.Status, condition.Reason = "Unknown", reasonPrefix+"Unknown"
	}
	// An empty message would leave the old one. Bytes that are not UTF-8 would never read back the same.
	condition.Message = fmt.Sprintf("%.*s", maxMessage, strings.ToValidUTF8(cmp.Or(c.Reason, "the condition is "+string(c.State)), "\uFFFD"))
	return condition
}

// conditionChanges is what brings a Node's conditions in line with whorl's.
type conditionChanges struct {
	patch       []nodeCondition // empty if nothing is due
	transitions []nodeCondition // each gets an event
	taken       []string        // the types that someone else reports
}

func compareConditions(held []nodeCondition, conditions []rules.Status, now time.Time) (changes conditionChanges) {
	unmatched := map[string]nodeCondition{}
	for _, old := range held {
		unmatched[old.Type] = old
	}
	due := false
	for _, c := range conditions {
		old, exists := unmatched[c.Name]
		delete(unmatched, c.Name)
		if exists && !old.isOurs() {
			changes.taken = append(changes.taken, c.Name)
			continue
		}
		// After a start, the Node may know of a failure that whorl has yet to see again.
		if exists && c.Unread || old.Status == "False" && c.State == rules.Passing && !c.Steady {
			continue
		}
		next := newNodeCondition(c, now)
		if next.Status == old.Status {
			next.LastTransitionTime = old.LastTransitionTime
		} else if exists || c.State == rules.Failing {
			changes.transitions = append(changes.transitions, next)
		}
		due = due || next.Status != old.Status || next.Message != old.Message || now.Sub(old.LastHeartbeatTime).Abs() >= heartbeatDue
		changes.patch = append(changes.patch, next)
	}
	// Any write renews them all, so that their heartbeats share a request.
	if !due {
		changes.patch = nil
	}
	for _, old := range held {
		if _, gone := unmatched[old.Type]; gone && old.isOurs() {
			changes.patch = append(changes.patch, nodeCondition{Type: old.Type, Patch: "delete"})
		}
	}
	return changes
}

// reporter keeps a Node's conditions and posts their events.
type reporter struct {
	client *nodeClient
	// clean is set once the Node is known to have none of whorl's conditions.
	clean bool
	// eventRight is the error of the last event, if that was forbidden.
	eventRight error
}

// Report also names a missing right to watch, since Watch has no error to return.
func (s *scheduler) Report(ctx context.Context, conditions []rules.Status) error {
	if err := s.reporter.report(ctx, conditions); err != nil || len(conditions) == 0 {
		return err
	}
	return cmp.Or(s.reporter.eventRight, s.watch.missingRight())
}

func (r *reporter) report(ctx context.Context, conditions []rules.Status) error {
	if r.clean && len(conditions) == 0 {
		return nil
	}
	r.clean = false
	node, err := r.client.read(ctx, plainJSON)
	switch {
	case errors.Is(err, errNoNode) && len(conditions) == 0:
		return nil
	case errors.Is(err, errNoNode):
		return r.client.missing()
	case err != nil:
		return err
	}
	changes := compareConditions(node.Status.Conditions, conditions, time.Now())
	if len(changes.patch) > 0 {
		// The server merges these by type, so the kubelet's are neither sent nor lost.
		patch := r.client.patchRequest(strategicPatch, conditionManager)
		patch.path, patch.right = patch.path+"/status", `the verb "patch" on "nodes/status", to show conditions`
		if _, err := sendObject(ctx, &r.client.apiClient, patch, nodeObject{Status: nodeStatus{Conditions: changes.patch}}); err != nil {
			return err
		}
	}
	r.clean = len(conditions) == 0
	r.announce(ctx, node, changes.transitions)
	if len(changes.taken) > 0 {
		return fmt.Errorf("someone else reports the Node's condition %s, so whorl does not; its other conditions are current; give whorl's another name",
			strings.Join(changes.taken, ", "))
	}
	return nil
}

// announce does not try an event again: it would be late, and the condition says the same.
func (r *reporter) announce(ctx context.Context, node *nodeObject, transitions []nodeCondition) {
	for _, c := range transitions[:min(len(transitions), maxEvents)] {
		eventType := warningEvent
		if c.Status == "True" {
			eventType = normalEvent
		}
		err := r.client.postEvent(ctx, node, eventType, "Condition"+strings.TrimPrefix(c.Reason, reasonPrefix), c.Type+": "+c.Message)
		if r.eventRight = nil; isMissingRight(err) {
			r.eventRight = err
			return
		}
	}
}
