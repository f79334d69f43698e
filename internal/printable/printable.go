// Package printable keeps users' text from acting on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Line returns text with line breaks, escape sequences and other invisible
// characters written as Go escapes.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			out.WriteString(quoted[1 : len(quoted)-1])
		}
	}
	return out.String()
}

// Lines is [Line] for text whose line breaks are meant.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}
