package rule

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ParseCustom reads a list of the worker's rules, from custom.d or sources.custom. As in NFD, an
// unknown field or a faulty expression refuses the whole list. The error begins with file:line.
func ParseCustom(file string, data []byte) ([]Rule, error) {
	p := newParser(file, true)
	var rules []Rule
	// NFD reads no further than the first document.
	if documents := p.documents(data); len(documents) > 0 {
		rules = p.rules(documents[0], file)
	}
	if p.err != nil {
		return nil, p.err
	}
	return rules, nil
}

// customText returns a scalar as NFD's worker reads it, by YAML 1.1: yes is true, and 1.10 is 1.1.
func (p *parser) customText(n *yaml.Node, what string) string {
	text := p.text(n, what)
	if n = p.resolve(n); n == nil || n.Style != 0 {
		return text
	}
	var boolean bool
	var integer int64
	var float float64
	switch tag := n.ShortTag(); {
	case tag == "!!int" && n.Decode(&integer) == nil:
		return strconv.FormatInt(integer, 10)
	case tag == "!!float" && n.Decode(&float) == nil:
		return strconv.FormatFloat(float, 'f', -1, 64)
	case n.Decode(&boolean) == nil:
		return strconv.FormatBool(boolean)
	}
	return text
}

// customExpressionList reads entries of name, for Exists, and name=value, for In.
func (p *parser) customExpressionList(n *yaml.Node) []elementExpression {
	byElement := map[string]*expression{}
	for _, text := range p.texts(n) {
		if element, value, ok := strings.Cut(text, "="); ok {
			byElement[element] = newExpression(&p.compile, opIn, []string{value}, "")
		} else {
			byElement[element] = newExpression(&p.compile, opExists, nil, "")
		}
	}
	var all []elementExpression
	for element, e := range byElement {
		all = append(all, elementExpression{element, e})
	}
	return all
}

// customExpression also reads null, for Exists, and a scalar or a list, for In.
func (p *parser) customExpression(n *yaml.Node, line int) *expression {
	op, value := opIn, n
	if n = p.resolve(n); n == nil {
		op = opExists
	} else if n.Kind == yaml.MappingNode {
		// The worker passes over type. It would pass over a misspelled op too, and match every node.
		fields := p.fields(n, "an expression", "op", "value", "type")
		if op, value = p.text(fields["op"], "op"), fields["value"]; op != opAlways {
			p.checkOp(op, fields["op"], line)
		}
	}
	var values []string
	if value = p.resolve(value); value != nil && value.Kind == yaml.ScalarNode {
		values = []string{p.customText(value, "value")}
	} else {
		values = p.texts(value)
	}
	e := newExpression(&p.compile, op, values, "")
	if e.err != nil {
		p.failf(line, "%v", e.err)
	}
	return e
}
