package rule

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"text/template"

	"go.yaml.in/yaml/v3"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/printable"
)

// A parser reads one file. It keeps the first error, and after that every node reads as null.
type parser struct {
	file   string
	custom bool // the worker's rules, with their shorthands
	// Reading and compiling have a budget each, so that one large regexp drops only its rule.
	read, compile budget
	funcs         func() template.FuncMap
	warnings      messages
	err           error
}

func newParser(file string, custom bool) *parser {
	b := budget{context.Background(), maxParseWork}
	return &parser{file: file, custom: custom, read: b, compile: b, funcs: sync.OnceValue(templateFuncs)}
}

func (p *parser) failf(line int, format string, args ...any) {
	if p.err == nil {
		cause := shorten(fmt.Sprintf(format, args...), maxMessageSize)
		p.err = errors.New(printable.Line(fmt.Sprintf("%s:%d: %s", p.file, line, cause)))
	}
}

// documents returns those of a YAML stream that are not empty.
func (p *parser) documents(data []byte) []*yaml.Node {
	if len(data) > maxFileSize {
		p.failf(1, "it has over 2 MiB; split it")
		return nil
	}
	data = files.Text(data)
	// The YAML library refuses some JSON, such as a DEL in a string or an escaped emoji.
	if json.Valid(data) {
		r := jsonReader{parser: p, decoder: json.NewDecoder(bytes.NewReader(data)), text: data, line: 1}
		r.decoder.UseNumber()
		return slices.DeleteFunc([]*yaml.Node{r.node()}, isNull)
	}
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return slices.DeleteFunc(documents, isNull)
		} else if err != nil {
			line, problem := DescribeSyntax(err, data)
			p.failf(line, "%s", problem)
			return nil
		}
		documents = append(documents, document.Content...)
	}
}

func isNull(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null"
}

// resolve follows an alias, and returns nil for null. Paying here bounds what aliases expand to.
func (p *parser) resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n != nil && p.read.spend(2*stepWork+len(n.Value)+len(n.Content)) != nil {
		p.failf(n.Line, "there are too many values, counting each use of an alias; split the file")
	}
	if p.err != nil || isNull(n) {
		return nil
	}
	return n
}

// expect returns nil for null, and fails for any other kind of node.
func (p *parser) expect(n *yaml.Node, kind yaml.Kind, what, remedy string) *yaml.Node {
	if n = p.resolve(n); n != nil && n.Kind != kind {
		found := map[yaml.Kind]string{yaml.ScalarNode: quote(n.Value), yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}
		p.failf(n.Line, "%s cannot be %s; %s", what, found[n.Kind], remedy)
		return nil
	}
	return n
}

// text returns a scalar as it is written, so that 0200 and 1.10 need no quotes.
func (p *parser) text(n *yaml.Node, what string) string {
	if n = p.expect(n, yaml.ScalarNode, what, "write text, in quotes if it begins with { or ["); n == nil {
		return ""
	}
	return n.Value
}

func (p *parser) list(n *yaml.Node, what string) []*yaml.Node {
	if n = p.expect(n, yaml.SequenceNode, what, "write a list, with - before each entry or as [a, b]"); n == nil {
		return nil
	}
	return n.Content
}

type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries returns those of a mapping, with the ones that << merges into it.
func (p *parser) entries(n *yaml.Node, what string) []entry {
	return p.mergedEntries(n, what, 0)
}

func (p *parser) mergedEntries(n *yaml.Node, what string, depth int) []entry {
	if n = p.expect(n, yaml.MappingNode, what, "write name: value pairs"); n == nil {
		return nil
	}
	if depth > maxValueDepth {
		p.failf(n.Line, "<< merges a mapping into itself, or too deeply; write the entries out")
	}
	var own, merged []entry
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		if p.err != nil {
			return nil
		}
		if pair[0].Tag == "!!merge" {
			sources := pair[1:]
			if pair[1].Kind == yaml.SequenceNode {
				sources = pair[1].Content
			}
			for _, source := range sources {
				merged = append(merged, p.mergedEntries(source, "what << merges", depth+1)...)
			}
			continue
		}
		key := p.text(pair[0], "a name in "+what)
		if seen[key] {
			p.failf(pair[0].Line, "%s is in %s twice; remove one, or put --- between objects", quote(key), what)
		}
		seen[key] = true
		own = append(own, entry{key, pair[0].Line, pair[1]})
	}
	for _, e := range merged {
		if !seen[e.key] {
			seen[e.key] = true
			own = append(own, e)
		}
	}
	return own
}

// someFields returns a mapping's values by key, whatever the keys are.
func (p *parser) someFields(n *yaml.Node, what string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, e := range p.entries(n, what) {
		fields[e.key] = e.value
	}
	return fields
}

// fields refuses an unknown key: a rule with a misspelled matchFeatures would match every node.
func (p *parser) fields(n *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, e := range p.entries(n, what) {
		// NFD's worker ignores case here, and the API server does not.
		i := slices.IndexFunc(known, func(name string) bool { return name == e.key || p.custom && strings.EqualFold(name, e.key) })
		if i < 0 {
			p.failf(e.line, "%s has no field %s; check the indentation, or use one of %s", what, quote(e.key), strings.Join(known, ", "))
			return nil
		}
		fields[known[i]] = e.value
	}
	return fields
}
