package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/glob"
)

// doubt is why whorl could not tell. The zero value is none.
type doubt struct {
	cause string
	// unread is set while a source has never answered, or has only failed.
	unread bool
	// waiting is set while a source's first run is under way, which its deadline bounds.
	waiting bool
	// badExpression is set if the cause is an expression's error.
	badExpression bool
}

func (d doubt) exists() bool { return d.cause != "" }

// and keeps the first cause. The whole is only waiting if each part is.
func (d doubt) and(other doubt) doubt {
	if !d.exists() || !other.exists() {
		return cmp.Or(d, other)
	}
	if d.waiting && !other.waiting {
		d.cause, d.badExpression = other.cause, other.badExpression
	}
	return doubt{d.cause, d.unread || other.unread, d.waiting && other.waiting, d.badExpression}
}

// reading is one fact as an expression sees it. One that is present and in doubt is
// only remembered.
type reading struct {
	value   string
	present bool
	doubt   doubt
}

// view reads the facts of a snapshot, and knows which of them are evidence.
type view struct {
	node *client.Node
	// unsure are the sources that have something that they cannot tell.
	unsure map[string]client.Status
	// derived are the doubts of the rules and conditions that have been evaluated.
	derived map[string]doubt
	// inactive is set where no controller runs, so that the lack of its facts proves nothing.
	inactive bool
	// searches counts those for a near miss, each of which goes through every fact.
	searches int
}

// newView takes the sources in rereading as unread, whatever they said before.
func newView(node *client.Node, rereading []string) *view {
	v := &view{node: node, unsure: map[string]client.Status{}, derived: map[string]doubt{}}
	for name, status := range node.Fingerprinters {
		if slices.Contains(rereading, name) {
			status = client.Status{State: client.StateStale, Unread: true, Error: catalog.NotRead, Prefixes: status.Prefixes}
		}
		if status.State == client.StateStale || status.State == client.StateDisabled || len(status.Unknown) > 0 {
			v.unsure[name] = status
		}
	}
	return v
}

func (v *view) read(key string) reading {
	r := reading{doubt: v.derived[key]}
	r.value, r.present = v.node.Attributes[key]
	if r.doubt.exists() {
		return r
	}
	bare := strings.TrimPrefix(key, "unique.")
	for name, status := range v.unsure {
		listed := slices.ContainsFunc(status.Unknown, func(unknown string) bool { return key == unknown || !r.present && under(key, unknown) })
		silent := status.State == client.StateStale || status.State == client.StateDisabled && !r.present
		owns := silent && slices.ContainsFunc(status.Prefixes, func(prefix string) bool { return strings.HasPrefix(bare, prefix) }) &&
			catalog.SourceOf(v.node, key) == name
		if (listed || owns) && !slices.Contains(status.Current, key) {
			r.doubt = v.doubtOf(name, key)
			return r
		}
	}
	if v.inactive && !r.present && catalog.IsControllerFact(key) {
		r.doubt = doubt{cause: "only a running agent knows " + key}
	}
	return r
}

// under reports whether a key continues a prefix after a dot.
func under(key, prefix string) bool {
	rest, ok := strings.CutPrefix(key, prefix)
	return ok && (strings.HasSuffix(prefix, ".") || strings.HasPrefix(rest, "."))
}

func (v *view) doubtOf(source, key string) doubt {
	switch status := v.unsure[source]; {
	case catalog.NotReadYet(status):
		return doubt{cause: fmt.Sprintf("%s has not been read yet", source), unread: true, waiting: true}
	case status.State == client.StateDisabled:
		return doubt{cause: fmt.Sprintf("the fingerprinter %s is disabled", source)}
	case status.State == client.StateStale:
		return doubt{cause: fmt.Sprintf("%s is stale: %s", source, status.Error), unread: status.Unread}
	}
	// A source says why it cannot tell in a fact beside the one that it left out.
	if reason := v.node.Attributes[key[:strings.LastIndex(key, ".")+1]+"reason"]; reason != "" {
		return doubt{cause: fmt.Sprintf("%s is not known: %s", key, reason)}
	}
	return doubt{cause: key + " is not known"}
}

// matching is the facts that a glob matches.
type matching struct {
	facts map[string]string
	// stale is the doubt of those that are remembered, and gaps of those that may be lacking.
	stale, gaps doubt
}

func (m matching) equal(other matching) bool {
	return m.stale == other.stale && m.gaps == other.gaps && maps.Equal(m.facts, other.facts)
}

func (v *view) match(pattern string) matching {
	m, patterns := matching{facts: map[string]string{}}, []string{pattern}
	for key, value := range v.node.Attributes {
		if glob.Any(patterns, key) {
			m.facts[key] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.unsure)) {
		status := v.unsure[name]
		if !catalog.MayMatch(status, pattern) {
			continue
		}
		if status.State == client.StateStale || status.State == client.StateDisabled {
			m.stale = m.stale.and(v.doubtOf(name, pattern))
			if status.Unread && len(m.facts) == 0 || status.State == client.StateDisabled || !v.remembers(name) {
				m.gaps = m.gaps.and(m.stale)
			}
		}
		for _, unknown := range status.Unknown {
			if _, present := m.facts[unknown]; present {
				m.stale = m.stale.and(v.doubtOf(name, unknown))
			} else if v.mayLack(pattern, unknown) {
				m.gaps = m.gaps.and(v.doubtOf(name, unknown))
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(v.derived)) {
		if _, present := m.facts[key]; present {
			m.stale = m.stale.and(v.derived[key])
		} else if glob.Any(patterns, key) {
			m.gaps = m.gaps.and(v.derived[key])
		}
	}
	return m
}

// remembers reports whether a stale source still has its last facts. Once stale_after has
// taken them, a glob would miss them, and alltrue would turn true.
func (v *view) remembers(source string) bool {
	for key := range v.node.Attributes {
		if !slices.Contains(v.unsure[source].Current, key) && catalog.SourceOf(v.node, key) == source {
			return true
		}
	}
	return false
}

// mayLack reports whether a glob would match a key, or one under a prefix, that is not known.
func (v *view) mayLack(pattern, unknown string) bool {
	prefix := strings.TrimSuffix(unknown, ".") + "."
	if glob.Any([]string{pattern}, unknown) || strings.HasPrefix(pattern, prefix) {
		return true
	}
	// The glob's own last segment stands for whatever lies under the prefix.
	key := prefix + pattern[strings.LastIndex(pattern, ".")+1:]
	_, present := v.node.Attributes[key]
	return !present && glob.Any([]string{pattern}, key) && !catalog.IsKnownKey(unknown)
}
