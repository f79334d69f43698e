package httpapi

import (
	"context"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
)

// maxPrefixes bounds a query, since each prefix is compared with each key.
const maxPrefixes = 100

// prefixes select the facts whose keys start with any of them.
type prefixes []string

func (p prefixes) match(key string) bool {
	return slices.ContainsFunc(p, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func (p prefixes) facts(all map[string]string) map[string]string {
	selected := map[string]string{}
	for key, value := range all {
		if p.match(key) {
			selected[key] = value
		}
	}
	return selected
}

// events leaves out those with no selected change.
func (p prefixes) events(all []client.Event) (selected []client.Event) {
	for _, event := range all {
		var changes []client.Change
		for _, c := range event.Changes {
			if p.match(c.Key) {
				changes = append(changes, c)
			}
		}
		if event.Changes = changes; len(changes) > 0 {
			selected = append(selected, event)
		}
	}
	return selected
}

// wait is [client.Store.Wait] for the selected facts, and returns those too. Where the history does
// not reach back to the index, one of them may have changed, so it returns.
func (p prefixes) wait(ctx context.Context, store *client.Store, index uint64) (*client.Node, map[string]string) {
	// Picking them before the wait leaves only the changes for after it.
	first := store.Node()
	facts := p.facts(first.Attributes)
	for {
		store.Wait(ctx, index)
		events, complete := store.Since(index)
		if ctx.Err() != nil || !complete || len(events) == 0 || len(p.events(events)) > 0 {
			break
		}
		index = events[len(events)-1].Index
	}
	node := store.Node()
	events, complete := store.Since(first.Index)
	if !complete {
		return node, p.facts(node.Attributes)
	}
	for _, event := range p.events(events) {
		for _, c := range event.Changes {
			if value, has := node.Attributes[c.Key]; has {
				facts[c.Key] = value
			} else {
				delete(facts, c.Key)
			}
		}
	}
	return node, facts
}
