package rule

import (
	"fmt"
	"slices"
	"strings"
)

// A constraint is one part of semverCompare's first argument, such as >=1.2 or 1.x.
type constraint struct {
	op    string
	bound version
	given int // how many numbers come before a wildcard or the end
}

// semverCompare is Sprig's: || parts alternatives, and within one every constraint must hold.
func semverCompare(constraints, text string) (bool, error) {
	v, err := parseVersion(text)
	if err != nil {
		return false, err
	}
	matched := false
	for alternative := range strings.SplitSeq(constraints, "||") {
		all, ok := parseConstraints(alternative)
		if !ok {
			return false, fmt.Errorf(`%s is not a constraint; write one such as ">=6.1, <7"`, quote(constraints))
		}
		// A prerelease can match only an alternative that names one.
		eligible := v.prerelease == "" || slices.ContainsFunc(all, func(c constraint) bool { return c.bound.prerelease != "" })
		matched = matched || eligible && !slices.ContainsFunc(all, func(c constraint) bool { return !c.allows(v) })
	}
	return matched, nil
}

func parseConstraints(text string) ([]constraint, bool) {
	var all []constraint
	op := ""
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		if word == "-" && len(all) > 0 && all[len(all)-1].op == "" && op == "" { // the range A - B
			all[len(all)-1].op, op = ">=", "<="
			continue
		}
		bound := strings.TrimLeft(word, "=!<>~^")
		if op += word[:len(word)-len(bound)]; bound == "" {
			continue
		}
		c, ok := parseConstraint(op, bound)
		if !ok {
			return nil, false
		}
		all, op = append(all, c), ""
	}
	return all, len(all) > 0 && op == ""
}

func parseConstraint(op, text string) (constraint, bool) {
	numbers, suffix := cutSuffix(strings.TrimPrefix(text, "v"))
	parts := strings.Split(numbers, ".")
	if i := slices.IndexFunc(parts, func(part string) bool { return part == "x" || part == "X" || part == "*" }); i >= 0 {
		parts = parts[:i]
	}
	numbers = "0"
	if len(parts) > 0 {
		numbers = strings.Join(parts, ".")
	}
	bound, err := parseVersion(numbers + suffix)
	known := slices.Contains([]string{"", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^"}, op)
	return constraint{op, bound, len(parts)}, known && err == nil
}

func (c constraint) allows(v version) bool {
	order := v.Compare(c.bound)
	// leading compares the first n numbers alone.
	leading := func(n int) int { return slices.Compare(v.numbers[:n], c.bound.numbers[:n]) }
	partial := c.given == 1 || c.given == 2
	switch c.op {
	case "<":
		return order < 0
	case ">=", "=>":
		return order >= 0
	case ">":
		if partial {
			return leading(c.given) > 0
		}
		return order > 0
	case "<=", "=<":
		switch c.given {
		case 0:
			return leading(2) <= 0
		case 3:
			return order <= 0
		}
		return leading(c.given) <= 0
	case "!=":
		if partial {
			return leading(c.given) != 0 || c.given == 2 && v.comparePrerelease(c.bound) != 0
		}
		return order != 0
	case "~", "~>":
		return order >= 0 && (leading(min(c.given, 2)) == 0 || !partial && c.bound.numbers == [3]uint64{})
	case "^":
		// Everything up to the first number that is not 0 is fixed.
		fixed := 1
		for c.bound.numbers[fixed-1] == 0 && fixed != c.given && fixed < 3 {
			fixed++
		}
		return order >= 0 && leading(fixed) == 0
	}
	if c.given == 3 {
		return order == 0
	}
	return order >= 0 && leading(c.given) == 0
}
