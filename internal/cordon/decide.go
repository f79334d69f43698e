package cordon

import (
	"maps"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/internal/rules"
)

// The functions in this file are pure.

func acts(c rules.Status) bool { return c.Action != rules.Report }

func isSilenced(c rules.Status, node Node) bool {
	return c.Silenced || slices.Contains(node.Silenced, c.Name)
}

// active returns the conditions that may act on a node.
func active(conditions []rules.Status, node Node) []rules.Status {
	return slices.DeleteFunc(slices.Clone(conditions), func(c rules.Status) bool { return !acts(c) || isSilenced(c, node) })
}

// standing returns the recorded cordons that nobody has removed.
func standing(node Node) map[string][]string {
	cordons := maps.Clone(node.Cordons)
	maps.DeleteFunc(cordons, func(key string, _ []string) bool { return slices.Contains(node.Lifted, key) })
	return cordons
}

// wantedCordons returns the cordons that a node should have, if the cap allows. Failing
// conditions come first in each.
func wantedCordons(conditions []rules.Status, node Node) map[string][]string {
	cordons, current := map[string][]string{}, standing(node)
	if node.Foreign || node.Starting && len(current) == 0 {
		return cordons
	}
	silenced := slices.Clone(node.Silenced)
	for _, c := range conditions {
		if c.Silenced {
			silenced = append(silenced, c.Name)
		}
	}
	conditions = active(conditions, node)
	for _, c := range conditions {
		if c.State == rules.Failing {
			cordons[c.Taint] = append(cordons[c.Taint], c.Name)
		}
	}
	for key, names := range current {
		// A condition that is gone may have been renamed, and its successor not judged yet.
		orphaned := slices.ContainsFunc(names, func(name string) bool {
			return !slices.ContainsFunc(conditions, func(c rules.Status) bool { return c.Name == name }) && !slices.Contains(silenced, name)
		})
		for _, c := range conditions {
			keeps := slices.Contains(names, c.Name) && !c.Steady
			inherits := orphaned && c.Taint == key && c.State == rules.Unknown && (c.Unread || c.Unmet)
			movedKey := c.State == rules.Failing && c.Taint != key
			if (keeps && !movedKey || inherits) && !slices.Contains(cordons[key], c.Name) {
				cordons[key] = append(cordons[key], c.Name)
			}
		}
	}
	return cordons
}

// mayStart reports whether the startup taint may be lifted.
func mayStart(conditions []rules.Status, node Node) bool {
	return !slices.ContainsFunc(active(conditions, node), func(c rules.Status) bool { return c.State != rules.Passing })
}

// eviction is what the conditions ask of a node's work.
type eviction struct {
	keys []string  // of the cordons whose work must leave now
	next time.Time // when more falls due, or zero
	keep bool      // a drain under way goes on, though none may begin
}

// wantedEviction counts evict_after from the failure or from the cordon, whichever was later.
func wantedEviction(conditions []rules.Status, node Node, closedAt, now time.Time) (e eviction) {
	for _, c := range active(conditions, node) {
		if c.Action != rules.Evict || !slices.Contains(node.Cordons[c.Taint], c.Name) || c.State == rules.Passing {
			continue
		}
		e.keep = true
		switch due := evictionTime(c, closedAt); {
		case c.State != rules.Failing || c.TimedOut || !c.Unmet:
		case !now.Before(due):
			e.keys = append(e.keys, c.Taint)
		case e.next.IsZero() || due.Before(e.next):
			e.next = due
		}
	}
	e.keys = slices.Compact(slices.Sorted(slices.Values(e.keys)))
	return e
}

func evictionTime(c rules.Status, closedAt time.Time) time.Time {
	if c.Since.After(closedAt) {
		return c.Since.Add(c.EvictAfter)
	}
	return closedAt.Add(c.EvictAfter)
}

func (m Marks) equal(other Marks) bool {
	return m.Group == other.Group && m.Member == other.Member && m.Starting == other.Starting &&
		maps.EqualFunc(m.Cordons, other.Cordons, slices.Equal)
}
