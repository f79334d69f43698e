package worker

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

// A decoder walks YAML nodes, which have lines. A struct would not do: NFD takes names in any
// case, and the last of a repeated one.
type decoder struct {
	path     string
	err      error // the first
	warnings []string
}

// settings say what to do with the value of each name.
type settings map[string]func(*yaml.Node)

func ignore(*yaml.Node) {}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func sortedNames[T any](named map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(named)), ", ")
}

func (d *decoder) fail(n *yaml.Node, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s:%d: %s", d.path, n.Line, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) warn(n *yaml.Node, format string, args ...any) {
	d.warnings = append(d.warnings, fmt.Sprintf("%s:%d: %s", d.path, n.Line, fmt.Sprintf(format, args...)))
}

func (d *decoder) document(text []byte, top settings) {
	var document yaml.Node
	err := yaml.Unmarshal(text, &document)
	if err == nil {
		// This refuses aliases that hold themselves, or that expand beyond reason.
		_, err = k8syaml.YAMLToJSON(text)
	}
	if err != nil {
		line, problem := rule.DescribeSyntax(err, text)
		d.err = fmt.Errorf("%s:%d: %s", d.path, line, problem)
		return
	}
	expandAliases(&document)
	for _, n := range document.Content {
		d.section(top)(n)
	}
}

func expandAliases(n *yaml.Node) {
	n.Anchor = ""
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		} else {
			expandAliases(child)
		}
	}
}

func (d *decoder) section(known settings) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if n.Kind != yaml.MappingNode {
			if !isNull(n) {
				d.fail(n, "settings are wanted here; write them as \"name: value\", with names among %s", sortedNames(known))
			}
			return
		}
		for pair := range slices.Chunk(n.Content, 2) {
			d.setting(known, pair[0], pair[1])
		}
	}
}

func (d *decoder) setting(known settings, key, value *yaml.Node) {
	if key.ShortTag() == "!!merge" {
		merged := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			merged = value.Content
		}
		for _, n := range slices.Backward(merged) {
			d.section(known)(n)
		}
		return
	}
	for name, decode := range known {
		if strings.EqualFold(name, key.Value) {
			decode(value)
			return
		}
	}
	d.warn(key, "%q is unknown, and is ignored, as NFD ignores it; the names here are %s", key.Value, sortedNames(known))
}

// text is a value as it is written, so the class 0300 needs no quotes.
func (d *decoder) text(n *yaml.Node) string {
	if n.Kind != yaml.ScalarNode {
		d.fail(n, "a single value is wanted here; remove the list or the settings")
	}
	if isNull(n) {
		return ""
	}
	return n.Value
}

// list replaces a default. A name with no value empties it.
func (d *decoder) list(into *[]string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		if n.Kind != yaml.SequenceNode && !isNull(n) {
			d.fail(n, `a list is wanted here; write it as ["a", "b"]`)
		}
		*into = nil
		for _, item := range n.Content {
			*into = append(*into, d.text(item))
		}
	}
}

func (d *decoder) rules(n *yaml.Node) []rule.Rule {
	if isNull(n) {
		return nil
	}
	text, err := yaml.Marshal(n)
	if err != nil {
		d.fail(n, "%v; correct sources.custom", err)
		return nil
	}
	// Blank lines put the rules where they are in the file.
	rules, err := rule.ParseCustom(d.path, append([]byte(strings.Repeat("\n", n.Line-1)), text...))
	if d.err == nil {
		d.err = err
	}
	return rules
}
