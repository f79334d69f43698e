package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
)

// The names under which rules and conditions show among the fingerprinters.
const (
	RuleSource      = "rule"
	ConditionSource = "condition"

	failingKey = "conditions.failing"
)

// Set is the rules and conditions of one config. It never changes.
type Set struct {
	// ordered has each after those that it reads. With any condition, it also has one that
	// is neither, and stands for conditions.failing.
	ordered []*definition
	// schedulers are the publishers that act on conditions.
	schedulers []string
	// inputs counts the distinct keys that they name.
	inputs int
	// text is the same for two sets that judge alike.
	text string
}

func (d *definition) isCondition() bool { return d.require != nil }

func (d *definition) key(fact string) string { return "condition." + d.name + "." + fact }

func (d *definition) outputKeys() []string {
	switch {
	case d.isCondition():
		return []string{d.key("state"), d.key("reason"), d.key("action")}
	case d.value != nil:
		return []string{"rule." + d.name}
	}
	return []string{failingKey}
}

func (d *definition) expressions() []*Expression {
	return slices.DeleteFunc([]*Expression{d.value, d.when, d.require, d.message}, func(e *Expression) bool { return e == nil })
}

func (d *definition) String() string { return strings.TrimSuffix(d.outputKeys()[0], ".state") }

// Surroundings are what the rest of a config means to its rules.
type Surroundings struct {
	// Schedulers name the publishers that act on conditions.
	Schedulers []string
	// Sources name the fingerprinters, and Prefixes are what the keys of the user's own start with.
	Sources, Prefixes []string
	// Keys are facts that the config itself gives.
	Keys []string
}

// Build reports every fault at its line. The set is nil if the config has no rule and no condition.
func (b *Builder) Build(around Surroundings) *Set {
	var all []*definition
	for _, name := range slices.Sorted(maps.Keys(b.rules)) {
		if d := b.rules[name]; !d.broken {
			all = append(all, d)
		}
	}
	failing := &definition{}
	for _, name := range b.conditions.Labels() {
		switch d := &b.conditions[name].Value; {
		case d.broken:
		case d.require == nil:
			d.at.Errorf("condition %q requires nothing; add a setting such as require = gpu.healthy", name)
		default:
			all, failing.at, failing.keys = append(all, d), d.at, append(failing.keys, d.key("state"))
			d.checkAction(around)
		}
	}
	if len(all) == 0 {
		return nil
	}
	refuseTakenNames(all, around)
	if len(failing.keys) > 0 {
		all = append(all, failing)
	}

	g := graph{producers: map[string]*definition{}, placed: map[*definition]bool{}}
	var text strings.Builder
	for _, d := range all {
		fmt.Fprintln(&text, d, d.options)
		for _, e := range []*Expression{d.value, d.when, d.require, d.message} {
			if text.WriteByte(0); e != nil {
				d.keys, d.globs = append(d.keys, e.keys...), append(d.globs, e.globs...)
				text.WriteString(e.source.Text)
			}
		}
		d.outputs = d.outputKeys()
		for _, key := range d.outputs {
			g.producers[key] = d
		}
	}
	g.outputs = slices.Sorted(maps.Keys(g.producers))
	for _, d := range all {
		if !g.place([]*definition{d}) {
			return nil
		}
	}
	g.checkLoops()
	g.warnOfNames(around)
	numbers := map[string]int{}
	for _, d := range g.ordered {
		for _, key := range d.keys {
			if _, numbered := numbers[key]; !numbered {
				numbers[key] = len(numbers)
			}
			d.keyNumbers = append(d.keyNumbers, numbers[key])
		}
	}
	return &Set{ordered: g.ordered, inputs: len(numbers), schedulers: around.Schedulers, text: text.String()}
}

func (d *definition) checkAction(around Surroundings) {
	switch acts := d.action != string(Report); {
	case acts && len(around.Schedulers) == 0:
		d.at.Warnf(`condition %q has nothing to %s with; add publish "kubernetes" or publish "nomad"`, d.name, d.action)
	case !acts && d.taint != "":
		d.at.Warnf(`condition %q only reports, so its taint has no effect; add action = "cordon"`, d.name)
	}
}

// refuseTakenNames lets a user's fingerprinter keep its name and its keys.
func refuseTakenNames(all []*definition, around Surroundings) {
	refused := map[string]bool{}
	for _, d := range all {
		source, prefixes := RuleSource, []string{"rule."}
		if d.isCondition() {
			source, prefixes = ConditionSource, []string{"condition.", "conditions."}
		}
		if !refused[source] && (slices.Contains(around.Sources, source) || slices.ContainsFunc(prefixes, func(p string) bool { return slices.Contains(around.Prefixes, p) })) {
			d.at.Errorf("%s needs whorl's own source %q, but a fingerprinter of yours has that name or its keys; rename yours", d, source)
			refused[source] = true
		}
	}
}

// graph orders definitions by what they read.
type graph struct {
	producers map[string]*definition
	outputs   []string
	placed    map[*definition]bool
	ordered   []*definition
}

// derivedInputs returns the keys of rules and conditions among some inputs.
func (g *graph) derivedInputs(keys, globs []string) []string {
	derived := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return g.producers[key] == nil })
	if len(globs) > 0 {
		derived = append(derived, slices.DeleteFunc(slices.Clone(g.outputs), func(key string) bool { return !glob.Any(globs, key) })...)
	}
	return derived
}

// place orders the last of a path after all that it reads, or reports a cycle.
func (g *graph) place(path []*definition) bool {
	d := path[len(path)-1]
	if g.placed[d] {
		return true
	}
	if first := slices.Index(path, d); first < len(path)-1 {
		var names []string
		for _, each := range path[first:] {
			names = append(names, each.String())
		}
		at := slices.IndexFunc(path[first:], func(d *definition) bool { return len(d.expressions()) > 0 })
		e := path[first+at].expressions()[0]
		d.at.Fail(e.errorAt(e.start(), "there is a cycle (%s); remove one of these references", shorten(strings.Join(names, " reads "), maxReason)))
		return false
	}
	for _, key := range g.derivedInputs(d.keys, d.globs) {
		if !g.place(append(path, g.producers[key])) {
			return false
		}
	}
	g.placed[d], g.ordered = true, append(g.ordered, d)
	return true
}

// checkLoops marks what derives from whorl's own actions, and refuses an action that
// would undo itself.
func (g *graph) checkLoops() {
	cordonFact := map[*definition]string{} // the fact about a cordon that each derives from
	for _, d := range g.ordered {
		d.fromAction = slices.ContainsFunc(d.keys, catalog.IsControllerFact) || slices.ContainsFunc(d.globs, catalog.MayMatchControllerFact)
		if slices.Contains(d.keys, "nomad.eligible") || glob.Any(d.globs, "nomad.eligible") {
			cordonFact[d] = "nomad.eligible"
		}
		for _, key := range g.derivedInputs(d.keys, d.globs) {
			from := g.producers[key]
			if from.isCondition() && key == from.key("action") {
				d.fromAction, cordonFact[d] = true, key
			} else if cordonFact[from] != "" {
				cordonFact[d] = cordonFact[from]
			}
			d.fromAction = d.fromAction || from.fromAction
		}
		if d.isCondition() && d.action != string(Report) && cordonFact[d] != "" {
			d.at.Fail(d.require.errorAt(d.require.start(), `condition %q reads %s, which its own action would change; remove that, or use action = "report"`, d.name, cordonFact[d]))
		}
	}
}

// warnOfNames finds the slips that can be told without reading the machine.
func (g *graph) warnOfNames(around Surroundings) {
	own, warned := slices.Concat(g.outputs, around.Keys), 0
	for _, d := range g.ordered {
		for _, key := range d.keys {
			theirs := slices.ContainsFunc(around.Prefixes, func(prefix string) bool { return strings.HasPrefix(strings.TrimPrefix(key, "unique."), prefix) })
			if theirs || g.producers[key] != nil || slices.Contains(around.Keys, key) || warned >= maxWarnings {
				continue
			}
			near, found := catalog.NearKnownKey(key)
			if !found && !catalog.IsKnownKey(key) || strings.HasPrefix(key, "meta.") || strings.HasPrefix(key, "check.") && !found {
				near, found = nearMiss(key, own)
			}
			remedy := remedyFor(key, near, found)
			switch undefined := strings.HasPrefix(key, "rule.") || strings.HasPrefix(key, "condition.") || strings.HasPrefix(key, "check."); {
			case remedy != "":
				d.at.Warnf("%s reads %s, which is no fact; %s", d, key, remedy)
			case undefined:
				d.at.Warnf("%s reads %s, which nothing in the config gives; define it, or correct the name", d, key)
			default:
				continue
			}
			warned++
		}
		for _, pattern := range d.globs {
			if warned >= maxWarnings || catalog.MayMatch(client.Status{Prefixes: around.Prefixes}, pattern) ||
				slices.ContainsFunc(own, func(key string) bool { return glob.Any([]string{pattern}, key) }) {
				continue
			}
			if near, found := catalog.NearKnownGlob(pattern); found {
				d.at.Warnf("%s reads facts(%q), which matches no fact; did you mean %q?", d, pattern, near)
				warned++
			}
		}
	}
}

// remedyFor says what to write in place of a key, or "" if it is no slip.
func remedyFor(key, near string, found bool) string {
	switch {
	case strings.HasPrefix(key, "attr."):
		return "leave out Nomad's attr., as in " + spell(strings.TrimPrefix(key, "attr."))
	case strings.EqualFold(key, "true") || strings.EqualFold(key, "false"):
		return "write " + strings.ToLower(key)
	case found:
		return fmt.Sprintf("did you mean %s?", spell(near))
	case !strings.Contains(key, ".") && !catalog.IsKnownKey(key):
		return fmt.Sprintf("if it is text, write %q", key)
	}
	return ""
}

// nearMiss leaves out keys that differ only in their digits, as those of two GPUs do.
func nearMiss(key string, choices []string) (string, bool) {
	letters := func(text string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune(digits, r) {
				return -1
			}
			return r
		}, text)
	}
	near, found := hclfile.NearMiss(key, choices)
	// Only the parts that differ count, or meta.zone would be a slip for meta.role.
	own, other := strings.Split(key, "."), strings.Split(near, ".")
	differing := func(parts, from []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return slices.Contains(from, part) }), "")
	}
	_, alike := hclfile.NearMiss(differing(own, other), []string{differing(other, own)})
	return near, found && alike && letters(near) != letters(key)
}
