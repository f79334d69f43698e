// Package rule runs the rules of Node Feature Discovery: NodeFeatureRule objects as its master
// does, and the bare lists of its worker. docs/reference/nfd-rules.md has the differences.
//
// A rule that errs or passes a limit gives nothing, and the rest go on. Limits count work and
// bytes, so they do not depend on how busy the machine is. Parsed rules never change, and
// may run in several goroutines at once.
package rule

import (
	"fmt"
	"maps"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// Object is one NodeFeatureRule, parsed and compiled.
type Object struct {
	Name string
	// Size is about the bytes that it keeps.
	Size  int
	rules []Rule
}

// Rule is one rule, parsed and compiled.
type Rule struct {
	origin string // names it in messages

	matchFeatures []term
	matchAny      [][]term

	static                       result
	labelsTemplate, varsTemplate *lineTemplate // nil if there is none
}

// result is what one rule gives, with names and values as written.
type result struct {
	labels, vars, annotations, resources map[string]string
	taints                               []nfd.Taint
}

func (r result) size() int {
	size := textSize(r.labels) + textSize(r.vars) + textSize(r.annotations) + textSize(r.resources)
	for _, t := range r.taints {
		size += outputOverhead + len(t.Key) + len(t.Value)
	}
	return size
}

func textSize(values map[string]string) int {
	size := 0
	for name, value := range values {
		size += outputOverhead + len(name) + len(value)
	}
	return size
}

// run returns an empty result if the rule does not match.
func (r *Rule) run(b *budget, features nfd.Features) (result, error) {
	out := r.static
	out.labels, out.vars = map[string]string{}, map[string]string{}
	templated := r.labelsTemplate != nil || r.varsTemplate != nil
	room := maxRuleOutput
	try := func(terms []term) (bool, error) {
		matched, data, err := matchTerms(b, terms, features, templated)
		if err != nil || !matched {
			return false, err
		}
		if err := r.labelsTemplate.expand(b, data, out.labels, &room); err != nil {
			return false, fmt.Errorf("labelsTemplate: %w", err)
		}
		if err := r.varsTemplate.expand(b, data, out.vars, &room); err != nil {
			return false, fmt.Errorf("varsTemplate: %w", err)
		}
		return true, nil
	}

	anyMatched := len(r.matchAny) == 0
	for _, branch := range r.matchAny {
		matched, err := try(branch)
		if err != nil {
			return result{}, err
		}
		if anyMatched = anyMatched || matched; anyMatched && !templated {
			break
		}
	}
	if !anyMatched {
		return result{}, nil
	}
	if len(r.matchFeatures) > 0 {
		if matched, err := try(r.matchFeatures); !matched {
			return result{}, err
		}
	}
	maps.Copy(out.labels, r.static.labels)
	maps.Copy(out.vars, r.static.vars)
	if out.size() > maxRuleOutput {
		return result{}, errRuleOutput
	}
	return out, nil
}
