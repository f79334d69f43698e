package client

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxLoggedChanges keeps a thousand new networks from flooding the log.
const maxLoggedChanges = 50

// commit publishes a snapshot of the sources, if it differs from the last.
func (m *FingerprintManager) commit(trigger string) []Change {
	last, node := m.store.Node(), m.merge()
	m.logProblems(last, node)
	node.Index = last.Index
	history := m.store.history

	changes := Diff(last.Attributes, node.Attributes)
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

func (m *FingerprintManager) merge() *Node {
	node := &Node{
		Name:           m.plan.NodeName,
		ConfigError:    m.plan.ConfigError,
		Attributes:     make(map[string]string, len(m.store.Node().Attributes)),
		Fingerprinters: make(map[string]Status, len(m.visible)),
		Publishers:     map[string]PublisherStatus{},
	}
	for _, s := range m.visible {
		var conflicts []string
		for key, value := range s.current() {
			if _, taken := node.Attributes[key]; taken {
				conflicts = append(conflicts, fmt.Sprintf("fact %q is left out, because fingerprinter %q has it too", key, m.owner(key)))
			} else {
				node.Attributes[key] = value
			}
		}
		slices.Sort(conflicts)
		node.Fingerprinters[s.Name] = s.status(conflicts)
	}
	m.applyJudge(node)
	return node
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

func (m *FingerprintManager) owner(key string) string {
	at := slices.IndexFunc(m.visible, func(s *sourceState) bool {
		_, has := s.current()[key]
		return has
	})
	return m.visible[at].Name
}

func (s *sourceState) status(conflicts []string) Status {
	status := Status{Warnings: append([]string{}, slices.Concat(s.warnings, s.partial.Warnings, conflicts)...), Error: s.failure, Unknown: s.unknown, Prefixes: s.Prefixes}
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
	case len(s.facts) == 0:
		status.State = StateAbsent
	default:
		status.State = StateOK
	}
	status.Unread = status.State == StateStale && (!s.answered || s.facts == nil)
	if status.State == StateStale {
		status.Current = slices.Sorted(maps.Keys(s.partial.Facts))
		status.Unknown = slices.Concat(status.Unknown, keysOutside(s.facts, status.Prefixes))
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
