// Package overview is a fleet as a person sees it, wherever that is read from. The fleet
// commands and the page both get their data here.
//
// Only evidence says "fit": a node whose agent is silent, or whose conditions are unknown, never is.
package overview

import (
	"context"
	"iter"
	"slices"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/rules"
)

// A Source is a whorl fleet, or what whorl has published to a scheduler.
type Source interface {
	// Describe says what it is, and what it cannot show. It does no I/O.
	Describe() Description
	// Nodes yields each node, and holds one page at a time. An error comes last, and means
	// that the list is not whole. Each has been through [Node.Assess].
	Nodes(ctx context.Context) iter.Seq2[Node, error]
}

// Description is a source's.
type Description struct {
	// Kind is "whorl", "nomad" or "kubernetes".
	Kind string `json:"kind"`
	// Limits are plain sentences about what is not published, and so cannot be shown.
	Limits []string `json:"limits"`
}

// Liveness is whether a node's agent runs.
type Liveness string

// The values of a Liveness. Nomad has no heartbeat of whorl's, so there it is not known.
const (
	Live            Liveness = "live"
	Silent          Liveness = "silent"
	LivenessUnknown Liveness = "unknown"
)

// Health is one word for a node.
type Health string

// The values of a Health. A node has the first that applies.
const (
	HealthSilent Health = "silent"
	Cordoned     Health = "cordoned" // by whorl or by anyone else
	Capped       Health = "capped"
	Failing      Health = "failing"
	Unknown      Health = "unknown"
	Fit          Health = "fit"
)

// Node is a fleet's record of a node, and what follows from it.
type Node struct {
	api.FleetNode
	Liveness Liveness `json:"liveness"`
	Health   Health   `json:"health"`
	// Conditions are in name order.
	Conditions []Condition `json:"conditions"`
	// Cordons describe what keeps work off the node in its scheduler, whoever put it there.
	Cordons []string `json:"cordons,omitempty"`
}

// Condition is one of a node's.
type Condition struct {
	Name   string         `json:"name"`
	State  rules.State    `json:"state"`
	Reason string         `json:"reason,omitempty"`
	Action rules.Progress `json:"action,omitempty"`
}

// Assess fills in Conditions from the facts, and Health. Set all else first.
func (n Node) Assess() Node {
	n.Conditions = []Condition{}
	for _, c := range rules.InFacts(n.Facts) {
		n.Conditions = append(n.Conditions, Condition{c.Name, c.State, c.Reason, c.Progress})
	}
	has := func(test func(Condition) bool) bool { return slices.ContainsFunc(n.Conditions, test) }
	switch {
	case n.Gone || n.Liveness == Silent:
		n.Health = HealthSilent
	case len(n.Cordons) > 0 || has(func(c Condition) bool { return c.Action == rules.Applied }):
		n.Health = Cordoned
	case has(func(c Condition) bool { return c.Action == rules.Capped }):
		n.Health = Capped
	case has(func(c Condition) bool { return c.State == rules.Failing }):
		n.Health = Failing
	case n.Error != "" || len(n.Facts) == 0 || len(n.Stale) > 0 || has(func(c Condition) bool { return c.State != rules.Passing }):
		n.Health = Unknown
	default:
		n.Health = Fit
	}
	return n
}

// Matches reports whether an expression is true of the node. One that needs a missing fact
// is not, and the error is of one that cannot be evaluated, such as text where a number must be.
func (n Node) Matches(where *rules.Expression) (bool, error) {
	return where.Holds(&client.Node{Attributes: n.Facts})
}

// Agent is the fleet of an agent, which without etcd is its one machine.
type Agent struct {
	Client *api.Client
	// Gone adds the nodes that have left.
	Gone bool
}

// Describe implements [Source].
func (Agent) Describe() Description { return Description{Kind: "whorl", Limits: []string{}} }

// Nodes implements [Source].
func (a Agent) Nodes(ctx context.Context) iter.Seq2[Node, error] {
	return func(yield func(Node, error) bool) {
		for record, err := range a.Client.EachFleetNode(ctx, a.Gone) {
			node := Node{FleetNode: record, Liveness: Live}
			if record.Gone {
				node.Liveness = Silent
			}
			if !yield(node.Assess(), err) {
				return
			}
		}
	}
}
