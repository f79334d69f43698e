package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	maxRules      = 5000
	maxConditions = 100
	// maxName is the longest value of a taint.
	maxName = 63

	kubeletConditions = "Ready MemoryPressure DiskPressure PIDPressure NetworkUnavailable"
)

// Builder merges the rules and condition blocks of a config's files. The zero value is ready to use.
type Builder struct {
	rules      map[string]*definition
	conditions setting.Drafts[definition]
}

// definition is a rule or a condition.
type definition struct {
	name string
	at   hclfile.Value
	// value is a rule's expression, and nil for a condition.
	value *Expression

	when, require, message *Expression // only require is never nil
	options
	broken bool // an expression has had its error

	outputs     []string // the keys that it may give
	keys, globs []string // the inputs of all its expressions
	keyNumbers  []int    // of each of keys, within the set
	fromAction  bool     // it derives from what whorl itself does
}

type options struct {
	action                                             string
	taint                                              string
	failAfter, passAfter, failUnknownAfter, evictAfter time.Duration
}

// DecodeRules decodes a rules block. A later rule replaces an earlier one of its name.
func (b *Builder) DecodeRules(block hclfile.Value) {
	if b.rules == nil {
		b.rules = map[string]*definition{}
	}
	hclfile.Flattened(func(v hclfile.Value) {
		d := &definition{name: v.Key, at: v}
		switch earlier := b.rules[v.Key]; {
		case !setting.MadeOf(v.Key, setting.Alphanumerics+"_-.") || slices.Contains(strings.Split(v.Key, "."), ""):
			v.Errorf("the rule %q cannot be part of a fact's key; use only letters, digits, _ and - in its name", v.Key)
		case earlier == nil && len(b.rules) >= maxRules:
			v.Errorf("there are more than %d rules; remove some", maxRules)
		default:
			if earlier != nil && v.SameFile(earlier.at) {
				v.Warnf("the rule %q replaces one earlier in this file; rename or remove one", v.Key)
			}
			d.expression(&d.value, false)(v)
			b.rules[v.Key] = d
		}
	})(block)
}

// ConditionNames returns those of the condition blocks so far.
func (b *Builder) ConditionNames() []string { return b.conditions.Labels() }

// DecodeCondition decodes a condition block, whose label is its Key.
func (b *Builder) DecodeCondition(block hclfile.Value) {
	if b.conditions == nil {
		b.conditions = setting.Drafts[definition]{}
	}
	switch name := block.Key; {
	case !setting.MadeOf(name, setting.Alphanumerics+"_-") || name != strings.Trim(name, "_-") || len(name) > maxName:
		block.Errorf(`condition %q cannot be a Node's condition; use up to %d letters and digits in its name, with _ or - inside, such as "GPUsHealthy"`, name, maxName)
	case slices.ContainsFunc(strings.Fields(kubeletConditions), func(own string) bool { return strings.EqualFold(own, name) }):
		block.Errorf("condition %q is the kubelet's own; choose another name", name)
	case b.conditions[name] == nil && len(b.conditions) >= maxConditions:
		block.Errorf("there are more than %d conditions; remove some", maxConditions)
		return
	}
	d := b.conditions.Open(block, definition{name: block.Key, at: block, options: options{action: string(Report), failUnknownAfter: 10 * time.Minute, evictAfter: 5 * time.Minute}})
	block.Decode(hclfile.Fields{
		"when":               d.expression(&d.when, true),
		"require":            d.expression(&d.require, true),
		"message":            d.expression(&d.message, false),
		"action":             hclfile.OneOf(&d.action, string(Report), string(Cordon), string(Evict)),
		"taint":              hclfile.Parsed(&d.taint, parseTaint),
		"fail_after":         hclfile.Duration(&d.failAfter),
		"pass_after":         hclfile.Duration(&d.passAfter),
		"fail_unknown_after": hclfile.Duration(&d.failUnknownAfter),
		"evict_after":        hclfile.Duration(&d.evictAfter),
	})
}

func (d *definition) expression(into **Expression, boolean bool) hclfile.Decoder {
	return func(v hclfile.Value) {
		source, ok := v.Expression()
		if !ok {
			d.broken = true
			return
		}
		e, err := Parse(source)
		if err == nil {
			err = e.checkConstant(v.Key, boolean)
		}
		if err != nil {
			v.Fail(err)
			d.broken = true
			return
		}
		*into = e
	}
}

// checkConstant finds the faults that no fact could mend.
func (e *Expression) checkConstant(name string, boolean bool) error {
	if len(e.Inputs()) > 0 {
		if template, ok := e.root.(*hclsyntax.TemplateExpr); ok && boolean && len(template.Parts) > 1 {
			return e.errorAt(e.start(), `%s is text, and never true; write gpu.count == 8, or in JSON "${gpu.count == 8}"`, name)
		}
		return nil
	}
	v := e.over(newView(&client.Node{}, nil)).eval(e.root)
	if !boolean || !v.has {
		return v.err
	}
	if _, err := toBool(v.Value); err == nil {
		return nil
	}
	if e.source.Template {
		return e.errorAt(e.start(), `%s is text, and never true; in JSON, write an expression as "${...}"`, name)
	}
	return e.errorAt(e.start(), "%s is never true or false; write the expression without quotes around it", name)
}

func parseTaint(key string) (string, error) {
	domain, _, prefixed := strings.Cut(key, "/")
	if key != "" && len(content.IsLabelKey(key)) > 0 {
		return "", fmt.Errorf(`cannot be %q; write a taint's key alone, such as "example.com/gpu"`, key)
	}
	if domain = "." + domain; prefixed && (strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io")) {
		return "", fmt.Errorf(`cannot be %q, which is Kubernetes' own; write a key of yours, such as "example.com/gpu"`, key)
	}
	return key, nil
}
