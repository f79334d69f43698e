package daemon

import (
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/glob"
)

// baseline is the matched facts that one process is known to have. It holds them
// one by one, so that after the globs change, the facts that both lists match can still be compared.
type baseline struct {
	Unit       string            `json:"unit,omitempty"`
	Since      time.Time         `json:"since"` // when on_change began; nothing before is a change
	Invocation string            `json:"invocation"`
	Globs      []string          `json:"globs"`
	Facts      map[string]string `json:"facts"`
}

func matching(node *client.Node, facts map[string]string, globs []string) map[string]string {
	matched := catalog.WithoutActions(node, facts)
	maps.DeleteFunc(matched, func(key, _ string) bool { return !glob.Any(globs, key) })
	return matched
}

// changes returns the keys that changed since the process last read them.
func (b baseline) changes(node *client.Node, globs []string) (keys []string) {
	for _, change := range client.Diff(b.Facts, matching(node, node.Attributes, globs)) {
		if glob.Any(b.Globs, change.Key) && glob.Any(globs, change.Key) && !catalog.IsUnread(node, change.Key) {
			keys = append(keys, change.Key)
		}
	}
	return keys
}

// updated is the baseline of a process that has read every fact in node.
func (b baseline) updated(node *client.Node, globs []string) baseline {
	facts := matching(node, node.Attributes, globs)
	for key, value := range b.Facts {
		if catalog.IsUnread(node, key) {
			facts[key] = value
		}
	}
	b.Globs, b.Facts = globs, facts
	return b
}

// rebased is the baseline of a new process: the facts as they were when it started.
func (b baseline) rebased(node *client.Node, history []client.Event, process Status) baseline {
	facts := maps.Clone(node.Attributes)
	for _, event := range slices.Backward(history) {
		// An event from the future means that the clock was set back. Counting it as a
		// change would restart one process after another until the clock caught up.
		if event.Time.Before(process.Started) || event.Time.Before(b.Since) || event.Time.After(time.Now()) {
			break
		}
		for _, change := range event.Changes {
			if delete(facts, change.Key); change.Old != nil {
				facts[change.Key] = *change.Old
			}
		}
	}
	b.Invocation, b.Facts = process.Invocation, matching(node, facts, b.Globs)
	return b
}

// firstUnanswered names a fingerprinter that the globs may match, and whose first
// run is not over. Its deadline bounds the wait.
func firstUnanswered(node *client.Node, globs []string) string {
	for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		if status := node.Fingerprinters[name]; catalog.NotReadYet(status) &&
			slices.ContainsFunc(globs, func(glob string) bool { return catalog.MayMatch(status, glob) }) {
			return name
		}
	}
	return ""
}
