package rules

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// Between operations every single value is text, as a fact is. So == compares as text.

// maxExponent is a float64's. cty's numbers have no limit, and 1e999999999 would take
// a gigabyte as text.
const maxExponent = 1024

func isText(v cty.Value) bool { return v.Type() == cty.String && !v.IsNull() }

func textOrEmpty(v cty.Value) string {
	if isText(v) {
		return v.AsString()
	}
	return ""
}

func textOfBool(truth bool) cty.Value { return cty.StringVal(strconv.FormatBool(truth)) }

// The errors in this file follow the text of an operand.

func toBool(v cty.Value) (bool, error) {
	if text := textOrEmpty(v); text == "true" || text == "false" {
		return text == "true", nil
	}
	converted, err := convert.Convert(v, cty.Bool)
	if err != nil {
		return false, fmt.Errorf("is %s, and not true or false; compare it with ==", quote(v))
	}
	return converted.True(), nil
}

func toNumber(v cty.Value) (cty.Value, error) {
	if len(textOrEmpty(v)) < maxExponent {
		if converted, err := convert.Convert(v, cty.Number); err == nil && inRange(converted) {
			return converted, nil
		}
	}
	return v, fmt.Errorf(`is %s, and not a number; compare text with ==, and versions with version(FACT, ">= 1.2")`, quote(v))
}

func inRange(number cty.Value) bool {
	exponent := number.AsBigFloat().MantExp(nil)
	return !number.AsBigFloat().IsInf() && max(exponent, -exponent) <= maxExponent
}

// toType leaves all but numbers and bools to hcl/v2.
func toType(v cty.Value, want cty.Type) (cty.Value, error) {
	switch want {
	case cty.Number:
		return toNumber(v)
	case cty.Bool:
		truth, err := toBool(v)
		return cty.BoolVal(truth), err
	}
	return v, nil
}

// toText turns the single values in a result into text, and its collections into tuples and objects.
func toText(v cty.Value) (cty.Value, error) {
	return cty.Transform(v, func(_ cty.Path, v cty.Value) (cty.Value, error) {
		switch t := v.Type(); {
		case v.IsNull() || !v.IsKnown():
			return v, errors.New("holds a null; leave it out")
		case t == cty.Bool:
			return textOfBool(v.True()), nil
		case t == cty.Number && !inRange(v):
			return v, errors.New("is too large a number, or divides by zero")
		case t == cty.Number && v.AsBigFloat().IsInt():
			whole, _ := v.AsBigFloat().Int(nil)
			return cty.StringVal(whole.String()), nil
		case t == cty.Number:
			nearest, _ := v.AsBigFloat().Float64()
			return cty.StringVal(strconv.FormatFloat(nearest, 'f', -1, 64)), nil
		case t.IsListType() || t.IsSetType():
			return cty.TupleVal(v.AsValueSlice()), nil
		case t.IsMapType():
			return cty.ObjectVal(v.AsValueMap()), nil
		}
		return v, nil
	})
}

func quote(v cty.Value) string {
	if !isText(v) {
		return "a list or a map"
	}
	return fmt.Sprintf("%.60q", v.AsString())
}

// size returns how many steps a value counts for. It stops counting past the limit.
func size(v cty.Value, limit int) int {
	if isText(v) {
		return len(v.AsString()) / 16
	}
	total := 0
	for items := v.ElementIterator(); total <= limit && items.Next(); {
		_, item := items.Element()
		total += 1 + size(item, limit-total)
	}
	return total
}
