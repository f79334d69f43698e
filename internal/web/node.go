package web

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/explain"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	maxEvents  = 100
	maxChanges = 200
)

type nodeView struct {
	// Node is nil if the fleet has none of that name.
	Node *overview.Node `json:"node"`
	// Local is set for the agent's own node, of which more is known than the fleet's record holds.
	Local    bool              `json:"local"`
	Problems []explain.Problem `json:"problems"`
	Commands []command         `json:"commands"`
	// History is newest first. HistoryNote says why it is empty or not whole.
	History     []event `json:"history"`
	HistoryNote string  `json:"history_note,omitempty"`
}

type event struct {
	Time        time.Time       `json:"time"`
	Trigger     string          `json:"trigger"`
	Changes     []client.Change `json:"changes"`
	ChangeCount int             `json:"change_count"`
}

func (s *server) nodeOf(ctx context.Context, fleet *snapshot, query url.Values) (view nodeView) {
	name := query.Get("name")
	at := slices.IndexFunc(fleet.nodes, func(n *node) bool { return n.Name == name })
	if at < 0 {
		return view
	}
	n := fleet.nodes[at].Node
	n.Facts = fleet.expand(fleet.nodes[at].facts)

	machine, local := s.localMachine(ctx, name)
	if local {
		n.Facts, view.Problems = machine.Node.Attributes, machine.Problems()
	} else {
		machine = machineOf(n)
		machine.History, view.HistoryNote = s.history(ctx, name)
		view.Problems = recordProblems(n, machine)
	}
	view.Node, view.Local, view.Commands, view.History = &n, local, s.nodeCommands(n), []event{}
	for _, e := range slices.Backward(machine.History) {
		if e.Truncated || len(view.History) == maxEvents {
			view.HistoryNote = cmp.Or(view.HistoryNote, earlierNotShown)
			break
		}
		view.History = append(view.History, event{e.Time, e.Trigger, first(e.Changes, maxChanges), len(e.Changes)})
	}
	return view
}

// localMachine is false for any node but the agent's own. If the agent fails now, the next read of the fleet says so.
func (s *server) localMachine(ctx context.Context, name string) (explain.Machine, bool) {
	if s.Agent == nil {
		return explain.Machine{}, false
	}
	if own, err := s.Agent.Node(ctx); err != nil || own.Name != name {
		return explain.Machine{}, false
	}
	machine, err := explain.Ask(ctx, s.Agent)
	return machine, err == nil
}

// machineOf has what a record tells of a node.
func machineOf(n overview.Node) explain.Machine {
	machine := explain.Machine{Node: &client.Node{Name: n.Name, Attributes: n.Facts, Fingerprinters: map[string]client.Status{}}}
	for _, source := range n.Stale {
		machine.Node.Fingerprinters[source] = client.Status{State: client.StateStale, Error: `"whorl status" on the node has the error`}
	}
	for _, c := range n.Conditions {
		// A record has no expressions, but a reason names the facts that it rests on.
		causes := slices.DeleteFunc(strings.FieldsFunc(c.Reason, func(r rune) bool { return strings.ContainsRune(` ,;:()!"`, r) }),
			func(word string) bool { _, isFact := n.Facts[word]; return !isFact })
		machine.Conditions.Conditions = append(machine.Conditions.Conditions,
			api.Condition{Name: c.Name, State: string(c.State), Reason: c.Reason, Progress: string(c.Action), Causes: causes})
	}
	return machine
}

// recordProblems adds what only the fleet knows to what "whorl explain" would say.
func recordProblems(n overview.Node, machine explain.Machine) []explain.Problem {
	problems := []explain.Problem{}
	if n.Health == overview.HealthSilent {
		silent := explain.Problem{Kind: "agent", Name: n.Name, State: "silent", Since: n.LastSeen,
			Cause: "its heartbeat has stopped; all below is what it last said", Next: []string{"check that the machine is up, and that its agent runs"}}
		if n.Gone && !n.LastSeen.IsZero() { // an idle node writes nothing, so its last write is not when it left
			silent.Since = time.Time{}
			silent.Cause += ", at " + n.LastSeen.Format(time.RFC3339) + ", and it may have run long after that"
		}
		problems = append(problems, silent)
	}
	if n.Error != "" {
		problems = append(problems, explain.Problem{Kind: "record", Name: n.Name, State: "unknown", Cause: n.Error})
	} else if len(n.Facts) == 0 {
		problems = append(problems, explain.Problem{Kind: "record", Name: n.Name, State: "unknown", Cause: "no agent has published any facts"})
	}
	for _, p := range machine.Problems() {
		if p.Kind == "condition" { // a record has how far an action has come, but not which it is
			p.Actions = actionOf(rules.Progress(n.Facts["condition."+p.Name+".action"]))
			if origin, known := machine.Origin(p.Name); known {
				p.Since = origin.Changed
			}
		}
		problems = append(problems, p)
	}
	for _, cordon := range n.Cordons {
		problems = append(problems, explain.Problem{Kind: "scheduler", Name: n.Name, State: "cordoned", Cause: cordon})
	}
	return problems
}

func actionOf(progress rules.Progress) []string {
	switch progress {
	case "":
		return nil
	case rules.Applied:
		return []string{"applied: whorl keeps work off the node"}
	case rules.Capped:
		return []string{"held back: max_cordoned nodes are cordoned already"}
	default:
		return []string{string(progress)}
	}
}
