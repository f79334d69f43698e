// Package catalog says which fingerprinter a fact belongs to, and whether it is about
// the machine or about what whorl itself does.
package catalog

import (
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/glob"
)

// MachineFacts returns the facts without those of what whorl itself does, and those that
// derive from them. Only these may match on_change or a selector, so that no loop can form.
func MachineFacts(node *client.Node) map[string]string { return WithoutActions(node, node.Attributes) }

// WithoutActions is [MachineFacts] for the facts that a node had at another time.
func WithoutActions(node *client.Node, facts map[string]string) map[string]string {
	machine := maps.Clone(facts)
	maps.DeleteFunc(machine, func(key, _ string) bool { return IsControllerFact(key) && !isUsers(node, key) })
	for _, status := range node.Fingerprinters {
		for _, key := range status.FromActions {
			delete(machine, key)
		}
	}
	return machine
}

// RecordFacts returns those of a fleet record: the machine's, and all of its conditions'.
func RecordFacts(node *client.Node) map[string]string {
	facts := MachineFacts(node)
	for key, value := range node.Attributes {
		if strings.HasPrefix(key, "condition.") || key == "conditions.failing" {
			facts[key] = value
		}
	}
	return facts
}

// IsControllerFact reports whether a key is about what whorl itself does.
func IsControllerFact(key string) bool {
	return strings.HasPrefix(key, "daemon.") || strings.HasPrefix(key, "package.") || key == "imex.peers" || key == "imex.ready" ||
		key == "nomad.eligible" || strings.HasPrefix(key, "condition.") && strings.HasSuffix(key, ".action")
}

// isUsers is for a key of a user's fingerprinter that is named condition.
func isUsers(node *client.Node, key string) bool {
	_, judged := node.Attributes["conditions.failing"]
	return !judged && strings.HasPrefix(key, "condition.")
}

// MayMatchControllerFact reports whether a glob can match a fact of a daemon, a package,
// IMEX's peers or Nomad's eligibility.
func MayMatchControllerFact(pattern string) bool {
	return MayMatch(client.Status{Prefixes: []string{"daemon.", "package."}}, pattern) ||
		slices.ContainsFunc([]string{"imex.peers", "imex.ready", "nomad.eligible"}, func(key string) bool { return glob.Any([]string{pattern}, key) })
}
