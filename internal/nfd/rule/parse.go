package rule

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/whorl-agent/whorl/internal/nfd"
)

const objectKind = "NodeFeatureRule"

// ParseObjects reads a YAML stream, a List, or one object's JSON. It skips other kinds of
// object with a warning. What the API server would refuse is an error, which begins
// with file:line. Other faults in a rule drop that rule when it runs.
func ParseObjects(file string, data []byte) (objects []Object, warnings []string, err error) {
	p := newParser(file, false)
	lines := map[string]int{}
	add := func(n *yaml.Node, fields map[string]*yaml.Node, defaultKind string) {
		object, ok := p.object(n, fields, defaultKind)
		if !ok {
			return
		}
		if line, taken := lines[object.Name]; taken {
			p.failf(n.Line, "the object at line %d is also named %s; rename one", line, quote(object.Name))
		}
		lines[object.Name] = n.Line
		objects = append(objects, object)
	}
	for _, document := range p.documents(data) {
		p.expect(document, yaml.MappingNode, "a document", "write an object of kind NodeFeatureRule, with its rules under spec.rules")
		fields := p.someFields(document, "the object")
		kind := p.text(fields["kind"], "kind")
		if kind != "List" && kind != objectKind+"List" {
			add(document, fields, "")
			continue
		}
		for _, item := range p.list(fields["items"], "items") {
			add(item, p.someFields(item, "an item"), strings.TrimSuffix(kind, "List"))
		}
	}
	if p.err != nil {
		return nil, nil, p.err
	}
	return objects, p.warnings.list(), nil
}

func (p *parser) object(n *yaml.Node, fields map[string]*yaml.Node, defaultKind string) (Object, bool) {
	kind := cmp.Or(p.text(fields["kind"], "kind"), defaultKind)
	if kind == "" {
		p.failf(n.Line, "the object has no kind; add kind: %s", objectKind)
	}
	apiVersion := p.text(fields["apiVersion"], "apiVersion")
	// To skip a misspelled kind would withdraw the labels of its rules.
	isOtherOfNFD := kind == "NodeFeature" || kind == "NodeFeatureGroup"
	if kind != objectKind && (strings.EqualFold(kind, objectKind) || strings.HasPrefix(apiVersion, "nfd.k8s-sigs.io/") && !isOtherOfNFD) {
		p.failf(n.Line, "the kind %s is unknown; write %s", quote(kind), objectKind)
	}
	if kind != objectKind {
		p.warnings.addf("%s:%d: an object of kind %s is skipped; only %s is read", p.file, n.Line, quote(kind), objectKind)
		return Object{}, false
	}
	switch apiVersion {
	case "", "nfd.k8s-sigs.io/v1alpha1", "nfd.openshift.io/v1alpha1":
	default:
		p.failf(fields["apiVersion"].Line, "the apiVersion %s is unknown; write nfd.k8s-sigs.io/v1alpha1", quote(apiVersion))
	}
	p.fields(n, "the object", "apiVersion", "kind", "metadata", "spec", "status")
	name := p.text(p.someFields(fields["metadata"], "metadata")["name"], "metadata.name")
	if name == "" {
		p.failf(n.Line, "the object has no name; add metadata.name, which orders the objects")
	}
	rules := p.fields(fields["spec"], "spec", "rules")["rules"]
	if rules == nil {
		p.warnings.addf("%s:%d: %s has no rules; list them under spec.rules", p.file, n.Line, quote(name))
	}
	before := p.read.left + p.compile.left
	object := Object{Name: name, rules: p.rules(rules, objectKind+" "+quote(name))}
	object.Size = before - p.read.left - p.compile.left + ruleSize*len(object.rules)
	return object, true
}

func (p *parser) rules(n *yaml.Node, owner string) []Rule {
	list := p.list(n, "the rules")
	if len(list) > maxRules {
		p.failf(n.Line, "there are over %d rules; split them", maxRules)
		return nil
	}
	rules := make([]Rule, len(list))
	for i, item := range list {
		rules[i] = p.rule(item, owner, i)
	}
	return rules
}

func (p *parser) rule(n *yaml.Node, owner string, index int) Rule {
	known := []string{"name", "matchFeatures", "matchAny", "labels", "labelsTemplate", "vars", "varsTemplate"}
	if !p.custom {
		known = append(known, "annotations", "taints", "extendedResources")
	}
	fields := p.fields(n, "a rule", known...)
	name := strconv.Itoa(index + 1)
	if text := p.text(fields["name"], "name"); text != "" {
		name = quote(text)
	}
	r := Rule{
		origin:         fmt.Sprintf("%s, rule %s", owner, name),
		matchFeatures:  p.terms(fields["matchFeatures"]),
		labelsTemplate: compileTemplate(&p.compile, p.text(fields["labelsTemplate"], "labelsTemplate"), p.funcs),
		varsTemplate:   compileTemplate(&p.compile, p.text(fields["varsTemplate"], "varsTemplate"), p.funcs),
		static: result{
			labels:      p.values(fields["labels"], "labels"),
			vars:        p.values(fields["vars"], "vars"),
			annotations: p.values(fields["annotations"], "annotations"),
			resources:   p.values(fields["extendedResources"], "extendedResources"),
		},
	}
	for _, branch := range p.list(fields["matchAny"], "matchAny") {
		r.matchAny = append(r.matchAny, p.terms(p.fields(branch, "an entry of matchAny", "matchFeatures")["matchFeatures"]))
	}
	for _, item := range p.list(fields["taints"], "taints") {
		t := p.fields(item, "a taint", "key", "value", "effect", "timeAdded")
		r.static.taints = append(r.static.taints, nfd.Taint{
			Key: p.text(t["key"], "key"), Value: p.text(t["value"], "value"), Effect: p.text(t["effect"], "effect"),
		})
	}
	return r
}

func (p *parser) values(n *yaml.Node, what string) map[string]string {
	var values map[string]string
	for _, e := range p.entries(n, what) {
		if values == nil {
			values = map[string]string{}
		}
		if p.custom {
			values[e.key] = p.customText(e.value, quote(e.key))
		} else if p.resolve(e.value) != nil { // the API server removes a null
			values[e.key] = p.text(e.value, quote(e.key))
		}
	}
	return values
}

func (p *parser) terms(n *yaml.Node) []term {
	var terms []term
	for _, item := range p.list(n, "matchFeatures") {
		fields := p.fields(item, "an entry of matchFeatures", "feature", "matchExpressions", "matchName")
		t := term{feature: p.text(fields["feature"], "feature")}
		if t.key = strings.ToLower(t.feature); t.key == "" && !p.custom {
			p.failf(item.Line, "the entry names no feature; add one, such as feature: pci.device")
		}
		if !strings.Contains(t.feature, ".") {
			t.feature = t.key
		}
		if set := p.resolve(fields["matchExpressions"]); set != nil {
			t.hasExpressions, t.expressions = true, p.expressions(set)
			slices.SortFunc(t.expressions, func(a, b elementExpression) int { return cmp.Compare(a.element, b.element) })
		}
		if name := p.resolve(fields["matchName"]); name != nil {
			t.matchName = p.expression(name, name.Line)
		}
		terms = append(terms, t)
	}
	return terms
}

func (p *parser) expressions(n *yaml.Node) []elementExpression {
	if p.custom && n.Kind == yaml.SequenceNode {
		return p.customExpressionList(n)
	}
	var all []elementExpression
	for _, e := range p.entries(n, "matchExpressions") {
		all = append(all, elementExpression{e.key, p.expression(e.value, e.line)})
	}
	return all
}

func (p *parser) expression(n *yaml.Node, line int) *expression {
	if p.custom {
		return p.customExpression(n, line)
	}
	p.expect(n, yaml.MappingNode, "an expression", `write {op: In, value: ["a", "b"]} or {op: Exists}`)
	fields := p.fields(n, "an expression", "op", "value", "type")
	op := p.text(fields["op"], "op")
	p.checkOp(op, fields["op"], line, opGe, opLe, opGeLe)
	return newExpression(&p.compile, op, p.texts(fields["value"]), p.text(fields["type"], "type"))
}

// checkOp allows the ops of both kinds of rule, and some more.
func (p *parser) checkOp(op string, n *yaml.Node, line int, more ...string) {
	known := append([]string{opExists, opDoesNotExist, opIn, opNotIn, opInRegexp, opIsTrue, opIsFalse, opGt, opLt, opGtLt}, more...)
	if n != nil {
		line = n.Line
	}
	if !slices.Contains(known, op) {
		p.failf(line, "there is no op %s here; use one of %s", quote(op), strings.Join(known, ", "))
	}
}

func (p *parser) texts(n *yaml.Node) []string {
	var texts []string
	for _, item := range p.list(n, "value") {
		texts = append(texts, p.text(item, "a value"))
	}
	return texts
}
