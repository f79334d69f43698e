package rule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// A term is one entry of matchFeatures.
type term struct {
	feature string // as written, which is how templates name it
	key     string // in lower case

	hasExpressions bool                // an empty matchExpressions differs from none
	expressions    []elementExpression // by element
	matchName      *expression
}

type elementExpression struct {
	element string
	*expression
}

// A hit is a matched element: {Name} of a flag, {Name, Value} of an attribute, or an instance.
type hit = map[string]string

// hitWork is the memory of a small map.
const hitWork = 320

// templateData has the hits by source and feature.
type templateData = map[string]map[string][]hit

// matchTerms stops at the first term that misses. It gathers hits only for a template.
func matchTerms(b *budget, terms []term, features nfd.Features, gather bool) (bool, templateData, error) {
	data := templateData{}
	for _, t := range terms {
		m := matcher{budget: b, gather: gather}
		matched, err := m.match(t, features)
		if err != nil {
			return false, nil, fmt.Errorf("feature %s: %w", quote(t.feature), err)
		}
		if !matched {
			return false, nil, nil
		}
		if gather {
			source, name, _ := strings.Cut(t.feature, ".")
			if data[source] == nil {
				data[source] = map[string][]hit{}
			}
			data[source][name] = append(data[source][name], m.hits...)
		}
	}
	return true, data, nil
}

// A matcher tries one term on its feature, which may have several kinds of element.
type matcher struct {
	*budget
	gather bool
	hits   []hit

	flags                   nfd.Flags
	attributes              nfd.Attributes
	instances               nfd.Instances
	hasFlags, hasAttributes bool
}

func (m *matcher) match(t term, features nfd.Features) (bool, error) {
	var hasInstances bool
	m.flags, m.hasFlags = features.Flags[t.key]
	m.attributes, m.hasAttributes = features.Attributes[t.key]
	m.instances, hasInstances = features.Instances[t.key]
	if !m.hasFlags && !m.hasAttributes && !hasInstances {
		return false, nil
	}
	if t.hasExpressions {
		inElements, err := m.matchElements(t.expressions)
		if err != nil {
			return false, err
		}
		inInstance, err := m.matchInstances(func(attributes map[string]string) (bool, error) {
			return m.matchAll(t.expressions, attributes)
		})
		if err != nil || !inElements && !inInstance {
			return false, err
		}
	}
	if t.matchName != nil {
		return m.matchNames(t.matchName)
	}
	return true, nil
}

// matchElements lets each expression hold in the flags or the attributes, but DoesNotExist in both.
func (m *matcher) matchElements(expressions []elementExpression) (bool, error) {
	if !m.hasFlags && !m.hasAttributes {
		return false, nil
	}
	for _, e := range expressions {
		var inFlags, inAttributes bool
		var err error
		_, isFlag := m.flags.Elements[e.element]
		if m.hasFlags {
			if inFlags, err = e.matchPresence(isFlag); err != nil {
				return false, e.wrap(err)
			}
		}
		value, isAttribute := m.attributes.Elements[e.element]
		if m.hasAttributes {
			if inAttributes, err = e.matchValue(m.budget, value, isAttribute); err != nil {
				return false, e.wrap(err)
			}
		}
		if !inFlags && !inAttributes || e.op == opDoesNotExist && (isFlag || isAttribute) {
			m.hits = nil
			return false, nil
		}
		if err := cmp.Or(m.addFlag(inFlags, e.element), m.addAttribute(inAttributes, e.element, value)); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (e elementExpression) wrap(err error) error {
	return fmt.Errorf("element %s: %w", quote(e.element), err)
}

func (m *matcher) matchAll(expressions []elementExpression, attributes map[string]string) (bool, error) {
	for _, e := range expressions {
		value, present := attributes[e.element]
		matched, err := e.matchValue(m.budget, value, present)
		if err != nil {
			return false, e.wrap(err)
		}
		if !matched {
			return false, nil
		}
	}
	return true, nil
}

// matchInstances tries every instance, since an error in any of them drops the rule.
func (m *matcher) matchInstances(try func(attributes map[string]string) (bool, error)) (bool, error) {
	found := false
	for _, instance := range m.instances.Elements {
		matched, err := try(instance.Attributes)
		if err = cmp.Or(err, m.spend(stepWork)); err != nil {
			return false, err
		}
		if found = found || matched; matched && m.gather {
			m.hits = append(m.hits, instance.Attributes)
		}
	}
	return found, nil
}

func (m *matcher) matchNames(e *expression) (bool, error) {
	flags, err := matchingNames(m.budget, e, m.flags.Elements)
	if err != nil {
		return false, err
	}
	attributes, err := matchingNames(m.budget, e, m.attributes.Elements)
	if err != nil {
		return false, err
	}
	first := len(m.hits)
	for _, name := range flags {
		err = cmp.Or(err, m.addFlag(true, name))
	}
	for _, name := range attributes {
		err = cmp.Or(err, m.addAttribute(true, name, m.attributes.Elements[name]))
	}
	if err != nil {
		return false, err
	}
	// A flag has one entry, and so goes before the attribute of its name.
	slices.SortFunc(m.hits[first:], func(a, b hit) int { return cmp.Or(cmp.Compare(a["Name"], b["Name"]), len(a)-len(b)) })

	inInstance, err := m.matchInstances(func(attributes map[string]string) (bool, error) {
		names, err := matchingNames(m.budget, e, attributes)
		return len(names) > 0, err
	})
	return err == nil && (len(flags)+len(attributes) > 0 || inInstance), err
}

// matchingNames gives the error of the least name, and pays beforehand, so that the
// order of the map changes neither the message nor the work.
func matchingNames[V any](b *budget, e *expression, elements map[string]V) ([]string, error) {
	work := 0
	for name := range elements {
		work += e.work(name)
	}
	if err := b.spend(work); err != nil {
		return nil, err
	}
	var names []string
	var failed string
	var failure error
	for name := range elements {
		matched, err := e.test(name)
		if err != nil && (failure == nil || name < failed) {
			failed, failure = name, fmt.Errorf("matchName: %w", err)
		}
		if matched {
			names = append(names, name)
		}
	}
	return names, failure
}

func (m *matcher) addFlag(matched bool, name string) error {
	if !matched || !m.gather {
		return nil
	}
	m.hits = append(m.hits, hit{"Name": name})
	return m.spend(hitWork)
}

func (m *matcher) addAttribute(matched bool, name, value string) error {
	if !matched || !m.gather {
		return nil
	}
	m.hits = append(m.hits, hit{"Name": name, "Value": value})
	return m.spend(hitWork)
}
