// Package catalog says which fingerprinter a fact belongs to, and whether it is about
// the machine or about what whorl itself does.
package catalog

import (
	"maps"
	"strings"
)

// MachineFacts returns the facts without those of daemons, IMEX peers and packages.
// Only these may match on_change or a selector, or enter a fleet record, so that
// no loop can form.
func MachineFacts(facts map[string]string) map[string]string {
	machine := maps.Clone(facts)
	maps.DeleteFunc(machine, func(key, _ string) bool { return IsControllerFact(key) })
	return machine
}

// IsControllerFact reports whether [MachineFacts] leaves a key out.
func IsControllerFact(key string) bool {
	return strings.HasPrefix(key, "daemon.") || strings.HasPrefix(key, "package.") || key == "imex.peers" || key == "imex.ready"
}
