package hclfile

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

// Suggest returns the remedy for an unknown word: its near miss, or else all the
// choices.
func Suggest(word string, choices []string) string {
	if near, found := NearMiss(word, choices); found {
		return fmt.Sprintf("did you mean %q?", near)
	}
	return "use one of: " + strings.Join(choices, ", ")
}

// NearMiss returns the choice that word is most likely a typo for. Case and
// separators aside, that is one edit or swap away, or two edits for a long name.
func NearMiss(word string, choices []string) (string, bool) {
	word = squash(word)
	best, bestDistance := "", 3
	for _, choice := range choices {
		name := squash(choice)
		allowed := 2
		switch {
		case len(name) < 3:
			allowed = 0
		case len(name) < 8:
			allowed = 1
		}
		if max(len(word)-len(name), len(name)-len(word)) > allowed {
			continue
		}
		distance := levenshtein.Distance(word, name, nil)
		if distance == 2 && swapped(word, name) {
			distance = 1
		}
		if distance <= allowed && distance < bestDistance {
			best, bestDistance = choice, distance
		}
	}
	return best, best != ""
}

func squash(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// swapped reports whether a and b differ only in the order of two neighbours.
func swapped(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}
