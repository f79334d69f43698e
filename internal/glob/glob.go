// Package glob matches fact keys and file names against patterns.
package glob

import "strings"

// Any reports whether text matches one of the patterns. In a pattern, * stands for
// any run of characters, dots and slashes included, and all else for itself.
func Any(patterns []string, text string) bool {
	for _, pattern := range patterns {
		if match(pattern, text) {
			return true
		}
	}
	return false
}

func match(pattern, text string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, head)
	if !ok || !wild {
		return ok && text == ""
	}
	for {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(text, part)
		}
		if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
	}
}
