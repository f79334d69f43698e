package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// versionMeets compares the leading dotted numbers of a text with constraints such as
// ">= 6.8, < 7". A number that one side lacks is zero.
func versionMeets(text, constraints string) (bool, error) {
	have, _ := leadingNumbers(text)
	met := true
	for constraint := range strings.SplitSeq(constraints, ",") {
		constraint = strings.TrimSpace(constraint)
		version := strings.TrimLeft(constraint, "<>=!")
		want, rest := leadingNumbers(version)
		orders, known := map[string][]int{"": {0}, "=": {0}, "==": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}[strings.TrimSuffix(constraint, version)]
		if !known || want == nil || rest != "" {
			return false, fmt.Errorf(`%.60q is no constraint on a version; write one such as ">= 6.8" or ">= 6.8, < 7"`, constraint)
		}
		met = met && slices.Contains(orders, compareNumbers(have, want))
	}
	if have == nil {
		return false, fmt.Errorf("%.60q does not start with a version", text)
	}
	return met, nil
}

// leadingNumbers returns each without its leading zeros.
func leadingNumbers(text string) (numbers []string, rest string) {
	rest = strings.TrimPrefix(strings.TrimSpace(text), "v")
	for more := true; more; rest, more = strings.CutPrefix(rest, ".") {
		after := strings.TrimLeft(rest, digits)
		if after == rest {
			break
		}
		numbers, rest = append(numbers, strings.TrimLeft(rest[:len(rest)-len(after)], "0")), after
	}
	return numbers, rest
}

func compareNumbers(a, b []string) int {
	width := max(len(a), len(b))
	pad := func(numbers []string) []string { return slices.Concat(numbers, make([]string, width-len(numbers))) }
	return slices.CompareFunc(pad(a), pad(b), func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
}
