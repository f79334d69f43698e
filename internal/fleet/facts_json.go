package fleet

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// factsCutter takes the facts out of stored records without decoding them. They are nearly
// all of a record, and a list only passes them on.
type factsCutter struct{ tokens jsontext.Decoder }

// cut returns a record's facts, and the record with null in their place. It returns no facts
// unless it comes to a valid object of strings. It does not check the rest.
func (c *factsCutter) cut(stored []byte) (facts, rest []byte) {
	d := &c.tokens
	d.Reset(bytes.NewBuffer(stored), jsontext.AllowDuplicateNames(true))
	if !c.seek(`"data"`) || !c.seek(`"facts"`) || !c.next('{') {
		return nil, nil
	}
	start := d.InputOffset() - 1
	for {
		switch token, err := d.ReadToken(); {
		case err == nil && token.Kind() == '}':
			end := d.InputOffset()
			return stored[start:end:end], slices.Concat(stored[:start], []byte("null"), stored[end:])
		case err != nil || token.Kind() != '"':
			return nil, nil
		}
	}
}

// seek enters an object, and stops before the value of a member.
func (c *factsCutter) seek(quotedName string) bool {
	for more := c.next('{'); more; more = c.tokens.SkipValue() == nil {
		if name, err := c.tokens.ReadValue(); err != nil || string(name) == quotedName {
			return err == nil
		}
	}
	return false
}

func (c *factsCutter) next(kind jsontext.Kind) bool {
	token, err := c.tokens.ReadToken()
	return err == nil && token.Kind() == kind
}
