package client

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// maxLoggedChanges keeps a thousand new networks from flooding the log.
const maxLoggedChanges = 50

// commit publishes a snapshot of the sources, if it differs from the last.
func (m *FingerprintManager) commit(trigger string) []Change {
	last := m.store.Node()
	node, changes := m.merge()
	m.logProblems(last, node)
	node.Index = last.Index
	history := m.store.history

	switch {
	case len(changes) > 0:
		node.Index++
		m.saver.served(node.Index)
		history = history.with(Event{Index: node.Index, Time: time.Now().UTC(), Trigger: trigger, Changes: changes})
	case node.Name == last.Name && node.ConfigError == last.ConfigError && maps.EqualFunc(node.Fingerprinters, last.Fingerprinters, Status.equal):
		return nil
	}
	m.store.replace(node, history)
	m.saver.touch()
	return changes
}

// merge returns the next snapshot, and how its facts differ from those in the store.
func (m *FingerprintManager) merge() (*Node, []Change) {
	last := m.store.Node().Attributes
	lastJudged := len(last) > len(m.merged.facts)
	keys, known := m.merged.update(m.visible)
	node := &Node{
		Name:           m.plan.NodeName,
		ConfigError:    m.plan.ConfigError,
		Attributes:     maps.Clone(m.merged.facts),
		Fingerprinters: make(map[string]Status, len(m.visible)),
		Publishers:     map[string]PublisherStatus{},
	}
	for _, s := range m.visible {
		node.Fingerprinters[s.Name] = s.status(m.merged.conflicts[s.Name])
	}
	if m.applyJudge(node); !known || lastJudged || len(node.Attributes) > len(m.merged.facts) {
		return node, Diff(last, node.Attributes)
	}
	return node, Diff(pick(last, keys), pick(node.Attributes, keys))
}

func pick(facts map[string]string, keys []string) map[string]string {
	picked := make(map[string]string, len(keys))
	for _, key := range keys {
		if value, has := facts[key]; has {
			picked[key] = value
		}
	}
	return picked
}

func (m *FingerprintManager) applyJudge(node *Node) {
	if stop(m.rejudge); m.judge == nil {
		return
	}
	var pending []string
	for _, s := range m.visible {
		if s.pending || s.staged != nil {
			pending = append(pending, s.Name)
		}
	}
	if again := m.judge(node, pending); !again.IsZero() {
		m.rejudge = m.after(time.Until(again), func() { m.logChanges("timer", m.commit("timer")) })
	}
}

// Rejudge has the plan's [Judge] see the same facts again, and returns once that snapshot
// is in the store.
func (m *FingerprintManager) Rejudge(trigger string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.visible != nil && m.ctx.Err() == nil {
		m.logChanges(trigger, m.commit(trigger))
	}
}

func (s *sourceState) status(conflicts []string) Status {
	status := Status{Warnings: append([]string{}, slices.Concat(s.warnings, s.partial.warnings, conflicts)...), Error: s.failure, Unknown: s.unknown, Prefixes: s.Prefixes}
	if len(status.Prefixes) == 0 {
		status.Prefixes = []string{s.Name + "."}
	}
	switch {
	case s.Fingerprinter == nil && !s.answered:
		status.State = StateDisabled
	case !s.answered:
		status.State, status.Error = StateStale, "not read yet"
	case s.failure != "":
		status.State = StateStale
	case len(status.Warnings) > 0:
		status.State = StateDegraded
	case len(s.facts.all()) == 0:
		status.State = StateAbsent
	default:
		status.State = StateOK
	}
	status.Unread = status.State == StateStale && (!s.answered || s.facts == nil)
	if status.State == StateStale {
		status.Current = slices.Sorted(maps.Keys(s.partial.facts.all()))
		status.Unknown = slices.Concat(status.Unknown, keysOutside(s.facts.all(), status.Prefixes))
	}
	return status
}

// keysOutside returns the keys that no prefix would show to be a source's.
func keysOutside(facts map[string]string, prefixes []string) (keys []string) {
	for key := range facts {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.TrimPrefix(key, "unique."), prefix) }) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// logProblems logs a problem when it appears, and again on every reload.
func (m *FingerprintManager) logProblems(last, node *Node) {
	for _, s := range m.visible {
		was, is := last.Fingerprinters[s.Name], node.Fingerprinters[s.Name]
		known := map[string]bool{}
		if s.logWarnings && !s.pending && s.staged == nil {
			s.logWarnings, was.Error = false, ""
		} else {
			for _, warning := range was.Warnings {
				known[warning] = true
			}
		}
		for _, warning := range is.Warnings {
			if !known[warning] {
				m.log.Warn("fingerprinter warning", "name", s.Name, "warning", warning)
			}
		}
		if s.failure != "" && s.failure != was.Error {
			m.log.Error("fingerprinter failed", "name", s.Name, "error", s.failure)
		}
	}
	for name, judged := range node.Fingerprinters {
		for _, warning := range judged.Warnings {
			if m.sources[name] == nil && !slices.Contains(last.Fingerprinters[name].Warnings, warning) {
				m.log.Warn("fingerprinter warning", "name", name, "warning", warning)
			}
		}
	}
}

func (m *FingerprintManager) logChanges(trigger string, changes []Change) {
	for _, c := range changes[:min(len(changes), maxLoggedChanges)] {
		switch {
		case c.Old == nil:
			m.log.Info("fact added", "key", c.Key, "value", *c.New, "trigger", trigger)
		case c.New == nil:
			m.log.Info("fact removed", "key", c.Key, "was", *c.Old, "trigger", trigger)
		default:
			m.log.Info("fact changed", "key", c.Key, "value", *c.New, "was", *c.Old, "trigger", trigger)
		}
	}
	if more := len(changes) - maxLoggedChanges; more > 0 {
		m.log.Info("more facts changed; see whorl history", "count", more, "trigger", trigger)
	}
}
