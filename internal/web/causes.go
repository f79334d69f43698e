package web

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	maxCauses  = 50
	maxReasons = 3
	maxNames   = 8
)

// symptom is one reason why a node is not fit.
type symptom struct {
	// Title is the same on every node that has it.
	Title  string          `json:"title"`
	Health overview.Health `json:"health"`
	Reason string          `json:"reason"`
}

// symptoms has at least one for a node that is not fit. What a silent node last said may no longer be so.
func (n *node) symptoms() []symptom {
	if n.Health == overview.HealthSilent {
		return []symptom{{"The agent is silent", overview.HealthSilent, "its heartbeat has stopped"}}
	}
	symptoms := []symptom{}
	explained := false
	for _, c := range n.Conditions {
		explained = explained || c.Action == rules.Applied
		switch {
		case c.State == rules.Failing:
			symptoms = append(symptoms, symptom{c.Name + " is failing", overview.Failing, c.Reason})
		case c.State != rules.Passing:
			symptoms = append(symptoms, symptom{c.Name + " is unknown", overview.Unknown, c.Reason})
		case c.Action == rules.Applied || c.Action == rules.Capped:
			symptoms = append(symptoms, symptom{c.Name + " passes again", n.Health, "its action has yet to end"})
		}
	}
	if len(n.Cordons) > 0 && !explained {
		symptoms = append(symptoms, symptom{"Cordoned in the scheduler", overview.Cordoned, strings.Join(n.Cordons, "; ")})
	}
	for _, source := range n.Stale {
		symptoms = append(symptoms, symptom{"The source " + source + " is stale", overview.Unknown, "its facts may be old"})
	}
	if n.Error != "" || len(n.facts) == 0 {
		symptoms = append(symptoms, symptom{"The facts are unknown", overview.Unknown, n.Error})
	}
	return symptoms
}

// cause is a symptom on all the nodes that have it.
type cause struct {
	Title  string          `json:"title"`
	Health overview.Health `json:"health"`
	Count  int             `json:"count"`
	Names  []string        `json:"names"`
	// Reasons are the most common of ReasonCount.
	Reasons     []reason `json:"reasons"`
	ReasonCount int      `json:"reason_count"`
}

type reason struct {
	Text  string `json:"text"`
	Count int    `json:"count"`
}

// groupCauses puts failures first, and then what is on the most nodes.
func groupCauses(nodes []*node) []cause {
	causes, reasons := map[string]cause{}, map[string]map[string]int{}
	for _, n := range nodes {
		for _, s := range n.symptoms() {
			c, seen := causes[s.Title]
			if !seen {
				c, reasons[s.Title] = cause{Title: s.Title, Health: s.Health}, map[string]int{}
			}
			if c.Count++; len(c.Names) < maxNames {
				c.Names = append(c.Names, n.Name)
			}
			causes[s.Title] = c
			reasons[s.Title][s.Reason]++
		}
	}
	sorted := slices.SortedFunc(maps.Values(causes), func(a, b cause) int {
		return cmp.Or(cmp.Compare(rank(a.Health), rank(b.Health)), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Title, b.Title))
	})
	for i, c := range sorted {
		var all []reason
		for text, count := range reasons[c.Title] {
			all = append(all, reason{text, count})
		}
		slices.SortFunc(all, func(a, b reason) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Text, b.Text)) })
		sorted[i].Reasons, sorted[i].ReasonCount = first(all, maxReasons), len(all)
	}
	return sorted
}

// rank puts first the nodes that are broken and still get work.
func rank(health overview.Health) int {
	return slices.Index([]overview.Health{overview.Capped, overview.Failing, overview.Cordoned, overview.HealthSilent, overview.Unknown, overview.Fit}, health)
}
