package explain

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/glob"
)

// maxCauses keeps a condition on one screen.
const maxCauses = 10

// Fact is one fact and its last change.
type Fact struct {
	Key string `json:"key"`
	// Value is nil for a missing fact, and Was for one that was new.
	Value *string `json:"value"`
	Was   *string `json:"was,omitempty"`
	// Changed is zero if the history has no change of it.
	Changed time.Time `json:"changed,omitzero"`
	Trigger string    `json:"trigger,omitempty"`
	// Reason is what its source says beside it.
	Reason string `json:"reason,omitempty"`
}

func (m Machine) fact(key string) Fact {
	f := Fact{Key: key, Reason: m.reasonBeside(key)}
	if value, present := m.Node.Attributes[key]; present {
		f.Value = &value
	}
	for _, event := range slices.Backward(m.History) {
		for _, change := range event.Changes {
			if change.Key == key {
				f.Was, f.Changed, f.Trigger = change.Old, event.Time, event.Trigger
				return f
			}
		}
	}
	return f
}

func (m Machine) reasonBeside(key string) string {
	// cni.reason is about the default network, and need not be about an invalid file.
	if beside := key[:strings.LastIndex(key, ".")+1] + "reason"; beside != key && key != "cni.invalid_files" {
		return m.Node.Attributes[beside]
	}
	return ""
}

// causes follows some keys through rules, and from a summary to the facts that it sums up.
func (m Machine) causes(keys []string) (facts []Fact) {
	for keys = slices.Clone(keys); len(keys) > 0 && len(facts) < maxCauses; keys = keys[1:] {
		if key := keys[0]; !slices.ContainsFunc(facts, func(f Fact) bool { return f.Key == key }) {
			facts, keys = append(facts, m.fact(key)), slices.Concat(keys, m.behind(key))
		}
	}
	return facts
}

func (m Machine) behind(key string) []string {
	faults := func(globs ...string) []string {
		return slices.DeleteFunc(m.expand(globs), func(key string) bool { return !isFault(key, m.Node.Attributes[key]) })
	}
	switch key {
	case "gpu.healthy", "gpu.count":
		return faults("gpu.*.health")
	case "cni.ready":
		return faults("cni.network.*.ready", "cni.invalid_files")
	}
	if _, present := m.Node.Attributes[key]; !present && strings.HasPrefix(key, "cni.network.") {
		return faults("cni.invalid_files", "cni.ready") // its file may no longer load
	}
	_, inputs := m.definition(key)
	var keys []string
	for _, input := range inputs {
		keys = append(keys, m.suspects(input)...)
	}
	return keys
}

// suspects leaves out those of a glob's facts that are no fault and have kept their value.
// The one port that went down would otherwise be lost among those that did not.
func (m Machine) suspects(input string) []string {
	if !strings.Contains(input, "*") {
		return []string{input}
	}
	return slices.DeleteFunc(m.expand([]string{input}), func(key string) bool {
		value := m.Node.Attributes[key]
		down := value == "false" || value == "down"
		return !down && !isFault(key, value) && m.fact(key).Was == nil
	})
}

// expand puts the keys that match each glob in its place.
func (m Machine) expand(inputs []string) (keys []string) {
	for _, input := range inputs {
		if !strings.Contains(input, "*") {
			keys = append(keys, input)
			continue
		}
		keys = append(keys, slices.DeleteFunc(slices.Sorted(maps.Keys(m.Node.Attributes)), func(key string) bool { return !glob.Any([]string{input}, key) })...)
	}
	return keys
}

// definition returns how a rule's or a condition's fact is defined, and what it reads.
func (m Machine) definition(key string) (text string, inputs []string) {
	for _, rule := range m.Conditions.Rules {
		if key == "rule."+rule.Name {
			return rule.Expression + " (" + rule.File + ")", rule.Inputs
		}
	}
	for _, c := range m.Conditions.Conditions {
		if strings.HasPrefix(key, "condition."+c.Name+".") {
			if text = "require = " + c.Require; c.When != "" {
				text = "when = " + c.When + ", " + text
			}
			return text + " (" + c.File + ")", c.Inputs
		}
	}
	return "", nil
}

// Origin is where a fact comes from, and where it goes.
type Origin struct {
	Fact
	Source      string `json:"source"`
	SourceState string `json:"source_state"`
	SourceError string `json:"source_error,omitempty"`
	// Expression and Inputs are for a rule or a condition.
	Expression string `json:"expression,omitempty"`
	Inputs     []Fact `json:"inputs"`
	// ReadBy are the rules and conditions that name it.
	ReadBy []string `json:"read_by"`
	// Published has its name at each publisher.
	Published map[string]api.Published `json:"published"`
}

// Origin also takes a condition's name. It is false for a key that whorl knows nothing of.
func (m Machine) Origin(key string) (Origin, bool) {
	for _, c := range m.Conditions.Conditions {
		if key == c.Name || key == "condition."+c.Name {
			key = "condition." + c.Name + ".state"
		}
	}
	o := Origin{Fact: m.fact(key), Source: catalog.SourceOf(m.Node, key), Inputs: []Fact{}, ReadBy: []string{}, Published: map[string]api.Published{}}
	o.SourceState, o.SourceError = string(m.Node.Fingerprinters[o.Source].State), m.Node.Fingerprinters[o.Source].Error
	if slices.ContainsFunc(m.NotApplying(), func(name string) bool { return strings.HasPrefix(key, "condition."+name+".") }) {
		o.Reason = `the condition does not apply here, since its "when" is not true`
	}
	var inputs []string
	o.Expression, inputs = m.definition(key)
	for _, input := range m.expand(inputs) {
		o.Inputs = append(o.Inputs, m.fact(input))
	}
	for _, rule := range m.Conditions.Rules {
		if glob.Any(rule.Inputs, key) {
			o.ReadBy = append(o.ReadBy, "rule."+rule.Name)
		}
	}
	for _, c := range m.Conditions.Conditions {
		if glob.Any(c.Inputs, key) {
			o.ReadBy = append(o.ReadBy, "condition."+c.Name)
		}
	}
	for publisher, entries := range m.Published {
		if at := slices.IndexFunc(entries, func(p api.Published) bool { return p.Fact == key }); at >= 0 {
			o.Published[publisher] = entries[at]
		}
	}
	return o, o.Value != nil || !o.Changed.IsZero() || o.Expression != "" || len(o.ReadBy) > 0
}
