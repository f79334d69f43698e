package rules

import (
	"slices"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// value is what an expression gives: text, a collection of values, or nothing.
type value struct {
	cty.Value
	has bool

	// Without a value, these say why. An error is also a doubt.
	missing []string
	doubt   doubt
	err     error
}

func known(text string) value { return value{Value: cty.StringVal(text), has: true} }

// and joins the causes of two values that may be lacking.
func (v value) and(other value) value {
	if v.err == nil {
		v.err = other.err
	}
	for _, key := range other.missing {
		if !slices.Contains(v.missing, key) {
			v.missing = append(slices.Clip(v.missing), key)
		}
	}
	return value{missing: v.missing, doubt: v.doubt.and(other.doubt), err: v.err}
}

func (v value) is(truth bool) bool { return v.has && textOrEmpty(v.Value) == strconv.FormatBool(truth) }

func (v value) whyNone() string {
	switch {
	case v.doubt.exists():
		return v.doubt.cause
	case len(v.missing) == 0:
		return "it is null"
	case len(v.missing) == 1:
		return v.missing[0] + " is missing"
	}
	return strings.Join(v.missing, ", ") + " are missing"
}

// text returns a value as a fact has it. A list of text is joined by commas.
func (v value) text() (string, bool) {
	if !v.has || isText(v.Value) {
		return textOrEmpty(v.Value), v.has
	}
	if v.Type().IsMapType() || v.Type().IsObjectType() {
		return "", false
	}
	var items []string
	for _, item := range v.AsValueSlice() {
		if !isText(item) {
			return "", false
		}
		items = append(items, item.AsString())
	}
	return strings.Join(items, ","), true
}
