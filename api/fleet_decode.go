package api

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
)

// nodeDecoder reads an array of nodes an element at a time. Facts are nearly all of it,
// and as tokens they cost a fraction of what encoding/json takes.
type nodeDecoder struct {
	tokens *jsontext.Decoder
	// lastSize is how many facts the last node had, and so about how many the next has.
	lastSize int
}

// decodeNodes visits each node, until visit returns false.
func decodeNodes(body io.Reader, visit func(FleetNode) bool) error {
	// The options are what encoding/json allows.
	d := nodeDecoder{tokens: jsontext.NewDecoder(body, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))}
	present, err := d.open('[')
	if err != nil {
		return err
	}
	if present {
		for d.tokens.PeekKind() != ']' {
			node, err := d.node()
			if err != nil || !visit(node) {
				return err
			}
		}
		if _, err := d.tokens.ReadToken(); err != nil {
			return err
		}
	}
	if _, err := d.tokens.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("the reply goes on after its array")
	}
	return nil
}

// open reads the start of an array or an object, or null.
func (d *nodeDecoder) open(kind jsontext.Kind) (present bool, err error) {
	token, err := d.tokens.ReadToken()
	if err == nil && token.Kind() != kind && token.Kind() != 'n' {
		err = errors.New("the reply is not an array of nodes")
	}
	return err == nil && token.Kind() == kind, err
}

// node leaves every member but the facts to encoding/json.
func (d *nodeDecoder) node() (node FleetNode, err error) {
	if present, err := d.open('{'); !present {
		return node, err
	}
	others := append(make([]byte, 0, 128), '{')
	for d.tokens.PeekKind() != '}' {
		name, err := d.tokens.ReadValue()
		if err != nil {
			return node, err
		}
		if string(name) == `"facts"` {
			if node.Facts, err = d.facts(); err != nil {
				return node, err
			}
			continue
		}
		if len(others) > 1 {
			others = append(others, ',')
		}
		others = append(append(others, name...), ':')
		value, err := d.tokens.ReadValue()
		if err != nil {
			return node, err
		}
		others = append(others, value...)
	}
	if _, err := d.tokens.ReadToken(); err != nil {
		return node, err
	}
	err = json.Unmarshal(append(others, '}'), &node)
	return node, err
}

func (d *nodeDecoder) facts() (map[string]string, error) {
	if present, err := d.open('{'); !present {
		return nil, err
	}
	facts := make(map[string]string, d.lastSize)
	for {
		name, err := d.tokens.ReadToken()
		if err != nil || name.Kind() == '}' {
			d.lastSize = len(facts)
			return facts, err
		}
		key := name.String() // the next read ends the token
		value, err := d.tokens.ReadToken()
		if err != nil {
			return nil, err
		}
		if value.Kind() != '"' {
			return nil, errors.New("a fact is not a string")
		}
		facts[key] = value.String()
	}
}

// limitedBody fails once about limit bytes are read since used was last reset. It keeps a
// read's error, which a decoder does not tell from one of syntax.
type limitedBody struct {
	reader      io.Reader
	used, limit int64
	failure     error
}

func (b *limitedBody) Read(p []byte) (int, error) {
	if b.used > b.limit {
		b.failure = &http.MaxBytesError{Limit: b.limit}
		return 0, b.failure
	}
	n, err := b.reader.Read(p)
	if b.used += int64(n); err != nil && !errors.Is(err, io.EOF) {
		b.failure = err
	}
	return n, err
}
