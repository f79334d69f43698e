// Package term tests facts against what a user types on a command line: KEY,
// KEY=VALUE or KEY!=VALUE.
package term

import (
	"fmt"
	"regexp"
	"strings"
)

const operatorSigns = "!=<>"

// A Term is a test of one fact. No term holds for a missing fact.
type Term struct {
	Key string

	text, value       string
	compares, negated bool
}

// Parse refuses operators that it does not know, which would otherwise become part of the key.
func Parse(text string) (Term, error) {
	key, value, compares := strings.Cut(text, "=")
	t := Term{text: text, compares: compares, value: strings.TrimPrefix(value, "=")}
	if compares {
		key, t.negated = strings.CutSuffix(key, "!")
	}
	if t.Key = strings.TrimRight(key, " "); t.Key != key {
		t.value = strings.TrimLeft(t.value, " ")
	}
	switch {
	case t.Key == "":
		return t, fmt.Errorf("%q is not KEY, KEY=VALUE or KEY!=VALUE", text)
	case keyHasOperator(t.Key):
		return t, fmt.Errorf("%q has an unknown operator; write KEY, KEY=VALUE or KEY!=VALUE", text)
	}
	return t, nil
}

// Unmet returns each term that does not hold, with the reason. It is never nil.
func Unmet(terms []Term, facts map[string]string) []string {
	unmet := []string{}
	for _, t := range terms {
		if value, found := facts[t.Key]; !found {
			unmet = append(unmet, t.text+" (there is no such fact)")
		} else if t.compares && (value == t.value) == t.negated {
			unmet = append(unmet, fmt.Sprintf("%s (it is %q)", t.text, value))
		}
	}
	return unmet
}

// HasOperator reports whether a key and the value that it must equal look like a
// try at another comparison.
func HasOperator(key, value string) bool {
	leadingOperator := regexp.MustCompile(`^\s*([!=<>~]=|=~|[<>]\s*v?\d|!\w)`)
	return keyHasOperator(key) || leadingOperator.MatchString(value)
}

func keyHasOperator(key string) bool {
	return strings.ContainsAny(key, operatorSigns) || strings.HasSuffix(key, "~")
}
