package rule

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// A jsonReader makes YAML nodes of valid JSON.
type jsonReader struct {
	*parser
	decoder      *json.Decoder
	text         []byte
	offset, line int
	nodes        int
}

const maxJSONValues = 200_000

func (r *jsonReader) token() json.Token {
	token, err := r.decoder.Token()
	if err != nil {
		r.failf(r.line, "%v; correct the JSON", err)
	}
	end := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end
	return token
}

func (r *jsonReader) node() *yaml.Node {
	token := r.token()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	if r.nodes++; r.nodes > maxJSONValues {
		r.failf(r.line, "it has over %d values; split it", maxJSONValues)
	}
	switch token := token.(type) {
	case json.Delim:
		if n.Kind = yaml.SequenceNode; token == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.err == nil && r.decoder.More() {
			n.Content = append(n.Content, r.node())
		}
		r.token()
	case string:
		n.Value, n.Style = token, yaml.DoubleQuotedStyle
	case nil:
	default:
		n.Value = fmt.Sprint(token)
	}
	return n
}
