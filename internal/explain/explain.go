// Package explain answers why a node gets no work, and where a fact comes from. It only
// reads what the API gives, so the command and the page say the same.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/rules"
)

// Machine is all that is known of one node. Only Node is needed.
type Machine struct {
	Node       *client.Node
	Conditions api.Conditions
	History    []client.Event // oldest first
	Published  map[string][]api.Published
}

// Problem is one thing that keeps work off a node, or may.
type Problem struct {
	// Kind is condition, scheduler, publisher, config, fingerprinter or fact.
	Kind  string    `json:"kind"`
	Name  string    `json:"name"`
	State string    `json:"state"`
	Since time.Time `json:"since,omitzero"`
	Cause string    `json:"cause"`
	Facts []Fact    `json:"facts,omitempty"`
	// Actions say what whorl did, or why it held back.
	Actions []string `json:"actions,omitempty"`
	Next    []string `json:"next"`
}

// Problems returns the worst first.
func (m Machine) Problems() []Problem {
	problems := slices.Concat(m.conditionProblems(), m.schedulerProblems(), m.agentProblems())
	shown := map[string]bool{}
	for _, p := range problems {
		for _, fact := range p.Facts {
			shown[fact.Key] = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Node.Attributes)) {
		if value := m.Node.Attributes[key]; isFault(key, value) && !shown[key] {
			problems = append(problems, Problem{Kind: "fact", Name: key, State: value, Since: m.fact(key).Changed, Cause: m.reasonBeside(key),
				Next: append(m.repairs([]Fact{{Key: key}}), workKeptAway(key)+"; a condition would keep all work off")})
		}
	}
	return append([]Problem{}, problems...)
}

func workKeptAway(key string) string {
	if strings.HasPrefix(key, "nomad.") {
		return "Nomad keeps away only the work that needs this"
	}
	return "only work that constrains on this fact stays away"
}

// isFault reports whether one of whorl's own facts says that something is broken.
func isFault(key, value string) bool {
	switch last := key[strings.LastIndex(key, ".")+1:]; {
	case !catalog.IsKnownKey(key) || strings.HasPrefix(key, "meta.") || key == "gpu.healthy" || key == "nomad.eligible":
		return false
	case strings.HasPrefix(key, "kernel."): // most machines need few of the modules that are listed
		return false
	case key == "cni.invalid_files":
		return value != "0"
	case last == "health" || last == "fabric_health":
		return value == "failed" || value == "degraded" || value == "unhealthy"
	default:
		return value == "false" && slices.Contains([]string{"ready", "ok", "healthy", "loaded"}, last)
	}
}

func (m Machine) conditionProblems() (problems []Problem) {
	for _, c := range m.Conditions.Conditions {
		if c.State == "" || c.State == string(rules.Passing) && c.Progress == "" && c.NextState == "" {
			continue
		}
		p := Problem{Kind: "condition", Name: c.Name, State: c.State, Since: c.Since, Cause: c.Reason, Facts: m.causes(c.Causes), Actions: m.actions(c)}
		p.Next = m.nextSteps(c, p.Facts)
		problems = append(problems, p)
	}
	order := []string{string(rules.Failing), string(rules.Unknown), string(rules.Passing)}
	slices.SortStableFunc(problems, func(a, b Problem) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	return problems
}

// NotApplying names the conditions whose "when" is not true. They have no facts, and so look like a config that was not read.
func (m Machine) NotApplying() (names []string) {
	for _, c := range m.Conditions.Conditions {
		if c.State == "" {
			names = append(names, c.Name)
		}
	}
	return names
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

func (m Machine) actions(c api.Condition) (actions []string) {
	for _, scheduler := range slices.Sorted(maps.Keys(c.Outcomes)) {
		actions = append(actions, scheduler+": "+c.Outcomes[scheduler])
	}
	switch {
	case c.Action == string(rules.Report):
		actions = append(actions, "none: the condition only reports")
	case !c.SilencedUntil.IsZero():
		actions = append(actions, "silenced until "+clock(c.SilencedUntil))
	case len(actions) > 0:
	case c.State == string(rules.Unknown):
		actions = append(actions, "none: an unknown condition neither acts nor undoes")
	case c.Progress != "":
		actions = append(actions, c.Action+": "+c.Progress)
	case c.State == string(rules.Failing):
		actions = append(actions, `none: the config has no publish "kubernetes" or publish "nomad" to `+c.Action+" with")
	}
	return actions
}

func (m Machine) nextSteps(c api.Condition, facts []Fact) (steps []string) {
	if c.NextState == string(rules.Passing) {
		return []string{"wait: it holds again, and passes at " + clock(c.NextAt)}
	}
	if c.State == string(rules.Passing) && c.NextState == "" {
		return []string{"wait: the cordon goes once the condition has passed for pass_after"}
	}
	if c.NextState != "" {
		steps = append(steps, "it fails at "+clock(c.NextAt)+" unless this changes")
	}
	switch repairs := m.repairs(facts); {
	case c.BadExpression:
		steps = append(steps, `correct the expression at the place that the cause names, and run "whorl reload"; "whorl eval" tries one`)
	case len(repairs) > 0:
		steps = append(steps, repairs...)
	case c.Require != "":
		steps = append(steps, fmt.Sprintf("repair the node so that %s holds (%s)", c.Require, c.File))
	}
	switch rules.Progress(c.Progress) {
	case rules.Applied:
		steps = append(steps, fmt.Sprintf("to let work back before the repair: whorl silence %s -for 1h", c.Name))
		if _, nomad := c.Outcomes["nomad"]; nomad {
			steps = append(steps, "an ineligible node gets no system job either, so none can repair it")
		}
		if _, kubernetes := c.Outcomes["kubernetes"]; kubernetes {
			steps = append(steps, "a DaemonSet that would repair it must tolerate whorl's taint")
		}
	case rules.Capped:
		steps = append(steps, "work still arrives here; repair a cordoned node, raise max_cordoned, or cordon this one by hand")
	case rules.Pending:
		steps = append(steps, `work may still arrive here; "whorl status" has the publisher's error`)
	case rules.Silenced:
		steps = append(steps, fmt.Sprintf("to end the silence: whorl silence %s -for 0, and remove any that is set on the scheduler's node", c.Name))
	}
	return steps
}

// repairs returns the steps that whorl knows for some facts.
func (m Machine) repairs(facts []Fact) (steps []string) {
	for _, fact := range facts {
		source := catalog.SourceOf(m.Node, fact.Key)
		status, reason := m.Node.Fingerprinters[source], m.reasonBeside(fact.Key)
		parent := fact.Key[:max(strings.LastIndex(fact.Key, "."), 0)]
		var step string
		switch {
		case status.State == client.StateStale && !slices.Contains(status.Current, fact.Key):
			step = fmt.Sprintf("repair what the fingerprinter %s reads: %s", source, status.Error)
		case strings.HasPrefix(fact.Key, "gpu.") && (strings.Contains(reason, "Xid") || strings.Contains(reason, "off the bus")):
			step = fmt.Sprintf(`reset the GPU and run "whorl clear %s", or reboot; a fault from the kernel log stays until then`, parent)
		case strings.HasPrefix(fact.Key, "check.") && strings.HasPrefix(reason, "the kernel log has"):
			step = fmt.Sprintf(`repair the cause and run "whorl clear %s", or reboot`, parent)
		case strings.HasPrefix(fact.Key, "check.") && slices.Contains(status.Unknown, fact.Key):
			step = fmt.Sprintf("%s could not tell; give whorl what it lacks, or correct the check", parent)
		case strings.HasPrefix(fact.Key, "nomad.network.") && m.Node.Attributes[fact.Key] == "false":
			step = `Nomad loads a network from its cni_config_dir on SIGHUP, if no file there is invalid; send one, or have whorl send it with "daemon" in publish "nomad"`
		case strings.HasPrefix(fact.Key, "nomad.driver.") && m.Node.Attributes[fact.Key] == "false":
			step = `repair the task driver; "nomad node status -self -verbose" has the cause`
		case fact.Key == "cni.invalid_files":
			step = `repair or remove the CNI files that do not load; "whorl status" names them`
		case fact.Key == "cni.ready" && strings.HasPrefix(reason, "there is no network"):
			step = "add a network's file to that directory; whorl follows by itself"
		case strings.HasPrefix(fact.Key, "cni.") && reason != "":
			step = "repair the network's file or install its plugin; whorl follows by itself"
		}
		if step != "" && !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	return steps
}

func (m Machine) schedulerProblems() (problems []Problem) {
	for _, name := range slices.Sorted(maps.Keys(m.Conditions.Schedulers)) {
		node := m.Conditions.Schedulers[name]
		if node.Starting {
			problems = append(problems, Problem{Kind: "scheduler", Name: name, State: "starting", Cause: "the startup taint is on the node",
				Next: []string{"whorl lifts it once every condition with an action is passing"}})
		}
		for _, other := range node.Others {
			next := "whorl did not do this, and never lifts it; ask whoever did"
			if strings.Contains(other, " node.kubernetes.io/") && !strings.Contains(other, "/unschedulable") {
				next = `Kubernetes set this, and whorl never lifts it; "kubectl describe node" has the cause`
			}
			problems = append(problems, Problem{Kind: "scheduler", Name: name, State: "closed by someone else", Cause: other, Next: []string{next}})
		}
	}
	return problems
}

func (m Machine) agentProblems() (problems []Problem) {
	for _, name := range slices.Sorted(maps.Keys(m.Node.Publishers)) {
		if status := m.Node.Publishers[name]; status.State == client.StateFailing {
			problems = append(problems, Problem{Kind: "publisher", Name: name, State: string(status.State), Since: status.BehindSince, Cause: status.Error,
				Next: []string{"its target may hold old facts or an old cordon; whorl keeps trying"}})
		}
	}
	if m.Node.ConfigError != "" {
		first, _, _ := strings.Cut(m.Node.ConfigError, "\n")
		problems = append(problems, Problem{Kind: "config", Name: "reload", State: "refused", Cause: first,
			Next: []string{`the config before is still in use; fix it, and run "whorl reload"`}})
	}
	for _, name := range slices.Sorted(maps.Keys(m.Node.Fingerprinters)) {
		if status := m.Node.Fingerprinters[name]; status.State == client.StateStale {
			problems = append(problems, Problem{Kind: "fingerprinter", Name: name, State: string(status.State), Cause: cmp.Or(status.Error, "it has not answered"),
				Next: []string{"its facts may be old, and go after stale_after; repair what it reads"}})
		}
	}
	return problems
}
