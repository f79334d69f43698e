package rule

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

const (
	opAlways       = "" // only in the worker's rules
	opExists       = "Exists"
	opDoesNotExist = "DoesNotExist"
	opIn           = "In"
	opNotIn        = "NotIn"
	opInRegexp     = "InRegexp"
	opGt           = "Gt"
	opGe           = "Ge"
	opLt           = "Lt"
	opLe           = "Le"
	opGtLt         = "GtLt"
	opGeLe         = "GeLe"
	opIsTrue       = "IsTrue"
	opIsFalse      = "IsFalse"
)

// An expression is {op, value, type}.
type expression struct {
	op string
	// err is a fault in the expression itself. As in NFD, it drops the rule only once it is reached.
	err     error
	holds   func(value string) (bool, error)
	perByte int // steps for each byte of a value
}

// newExpression pays from b for the regexps that it compiles.
func newExpression(b *budget, op string, values []string, valueType string) *expression {
	e := &expression{op: op, perByte: 1}
	if e.err = checkCount(op, len(values)); e.err != nil {
		return e
	}
	switch op {
	case opAlways, opExists, opDoesNotExist:
		e.holds = func(string) (bool, error) { return op != opDoesNotExist, nil }
	case opIsTrue, opIsFalse:
		want := strconv.FormatBool(op == opIsTrue)
		e.holds = func(value string) (bool, error) { return value == want, nil }
	case opIn, opNotIn:
		slices.Sort(values)
		e.holds = func(value string) (bool, error) {
			_, found := slices.BinarySearch(values, value)
			return found == (op == opIn), nil
		}
	case opInRegexp:
		e.err = e.compileRegexps(b, values)
	default:
		e.perByte = 64
		e.holds, e.err = comparison(op, values, valueType)
	}
	return e
}

func checkCount(op string, count int) error {
	ok, want := count == 0, "none"
	switch op {
	case opIn, opNotIn, opInRegexp:
		ok, want = count > 0, "one or more"
	case opGt, opGe, opLt, opLe:
		ok, want = count == 1, "one"
	case opGtLt, opGeLe:
		ok, want = count == 2, "two"
	}
	if !ok {
		return fmt.Errorf("op %q has the wrong number of values, %d; give %s", op, count, want)
	}
	return nil
}

func (e *expression) compileRegexps(b *budget, patterns []string) error {
	var all []*regexp.Regexp
	for _, pattern := range patterns {
		size, err := payForRegexp(b, pattern)
		if err != nil {
			return err
		}
		re, err := regexp.Compile(pattern)
		if err != nil {
			return fmt.Errorf("%w; use Go's regexp syntax", err)
		}
		all = append(all, re)
		e.perByte += size
	}
	e.holds = func(value string) (bool, error) {
		return slices.ContainsFunc(all, func(re *regexp.Regexp) bool { return re.MatchString(value) }), nil
	}
	return nil
}

func comparison(op string, values []string, valueType string) (func(string) (bool, error), error) {
	switch valueType {
	case "":
		holds, bounds, err := compareWith(op, values, parseInteger, cmp.Compare[int])
		if len(bounds) == 2 && bounds[0] >= bounds[1] {
			return nil, fmt.Errorf("the bounds %d and %d do not ascend; put a lower one first", bounds[0], bounds[1])
		}
		return holds, err
	case "version":
		holds, _, err := compareWith(op, values, parseVersion, version.compareRelease)
		return holds, err
	}
	return nil, fmt.Errorf("the type %s is unknown; write version, or leave it out", quote(valueType))
}

func compareWith[T any](op string, values []string, parse func(string) (T, error), compare func(a, b T) int) (func(string) (bool, error), []T, error) {
	bounds := make([]T, len(values))
	for i, text := range values {
		var err error
		if bounds[i], err = parse(text); err != nil {
			return nil, nil, err
		}
	}
	return func(text string) (bool, error) {
		value, err := parse(text)
		if err != nil {
			return false, err
		}
		first, last := compare(value, bounds[0]), compare(value, bounds[len(bounds)-1])
		switch op {
		case opGt:
			return first > 0, nil
		case opGe:
			return first >= 0, nil
		case opLt:
			return first < 0, nil
		case opLe:
			return first <= 0, nil
		case opGtLt:
			return first > 0 && last < 0, nil
		}
		return first >= 0 && last <= 0, nil
	}, bounds, nil
}

func parseInteger(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("%s is not a whole number; use In, InRegexp or type: version", quote(text))
	}
	return n, nil
}

// matchPresence is for a flag or a missing element, neither of which has a value.
func (e *expression) matchPresence(present bool) (bool, error) {
	if e.op != opAlways && e.op != opExists && e.op != opDoesNotExist {
		return false, nil
	}
	if e.err != nil {
		return false, e.err
	}
	return e.op == opAlways || present == (e.op == opExists), nil
}

func (e *expression) matchValue(b *budget, value string, present bool) (bool, error) {
	if err := b.spend(e.work(value)); err != nil {
		return false, err
	}
	if !present {
		return e.matchPresence(false)
	}
	return e.test(value)
}

func (e *expression) work(value string) int {
	return stepWork + e.perByte*(len(value)+1)/regexpStepsPerUnit
}

func (e *expression) test(value string) (bool, error) {
	if e.err != nil {
		return false, e.err
	}
	return e.holds(value)
}
