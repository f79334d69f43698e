package external

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// flattener walks tokens rather than a decoded map, to keep the order of keys,
// their repeats and their lines.
type flattener struct {
	text    []byte
	decoder *json.Decoder
	into    *collector

	line    int   // of the last token
	counted int64 // the offset up to which lines are counted
}

func readJSON(text []byte, into *collector) error {
	if into.damaged {
		text = blankOutsideStrings(text)
	}
	// Only Unmarshal says where in the whole text a mistake is.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		line := 1 + bytes.Count(text[:max(0, syntax.Offset-1)], []byte("\n"))
		return fmt.Errorf("line %d: %w; print exactly one JSON object, and send messages to standard error", line, syntax)
	}
	f := &flattener{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), into: into, line: 1}
	f.decoder.UseNumber()
	if _, err := f.next(); err != nil {
		return err
	}
	return f.object("", 1)
}

// blankOutsideStrings turns each replacement character between JSON tokens into a space.
func blankOutsideStrings(text []byte) []byte {
	quoted, escaped := false, false
	return bytes.Map(func(r rune) rune {
		switch {
		case escaped:
			escaped = false
		case r == '\\':
			escaped = quoted
		case r == '"':
			quoted = !quoted
		case r == unicode.ReplacementChar && !quoted:
			return ' '
		}
		return r
	}, text)
}

func (f *flattener) next() (json.Token, error) {
	token, err := f.decoder.Token()
	offset := f.decoder.InputOffset()
	f.line += bytes.Count(f.text[f.counted:offset], []byte("\n"))
	f.counted = offset
	return token, err
}

// value adds the facts of the value that starts with token.
func (f *flattener) value(key string, token json.Token, depth int) error {
	_, nested := token.(json.Delim)
	switch {
	case token == nil:
		return nil
	case !nested:
		return f.into.add(f.line, key, fmt.Sprint(token))
	case len(key) > maxKey:
		return longKey(f.line, key)
	case depth == maxNesting:
		return fmt.Errorf("line %d: nested deeper than the limit of %d; print a flatter object", f.line, maxNesting)
	case token == json.Delim('{'):
		return f.object(key+".", depth+1)
	default:
		return f.array(key, depth+1)
	}
}

func (f *flattener) object(prefix string, depth int) error {
	for {
		name, err := f.next()
		if err != nil || name == json.Delim('}') {
			return err
		}
		token, err := f.next()
		if err != nil {
			return err
		}
		if err := f.value(prefix+fmt.Sprint(name), token, depth); err != nil {
			return err
		}
	}
}

// array joins scalars with commas. If it holds an object or an array, its
// elements are numbered instead.
func (f *flattener) array(key string, depth int) error {
	var positions []int
	var scalars []string
	line, numbered := f.line, false
	for position := 0; ; position++ {
		token, err := f.next()
		if err != nil {
			return err
		}
		if token == json.Delim(']') {
			break
		}
		if _, nested := token.(json.Delim); nested {
			numbered = true
			if err := f.value(key+"."+strconv.Itoa(position), token, depth); err != nil {
				return err
			}
		} else if token != nil {
			positions, scalars = append(positions, position), append(scalars, fmt.Sprint(token))
		}
	}
	if !numbered {
		return f.into.add(line, key, strings.Join(scalars, ","))
	}
	for i, position := range positions {
		if err := f.into.add(line, key+"."+strconv.Itoa(position), scalars[i]); err != nil {
			return err
		}
	}
	return nil
}
