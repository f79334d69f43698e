package rule

import (
	"bytes"
	"strconv"
	"strings"
)

// DescribeSyntax returns the line of the YAML library's error about data, and its cause and remedy.
func DescribeSyntax(err error, data []byte) (line int, problem string) {
	line, cause := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if place, rest, ok := strings.Cut(cause, ": "); ok && strings.HasPrefix(place, "line ") {
		line, _ = strconv.Atoi(place[len("line "):])
		cause = rest
	} else if i := bytes.IndexFunc(data, isUnreadable); i >= 0 {
		return 1 + bytes.Count(data[:i], []byte("\n")), cause + "; save the file as plain UTF-8 text"
	}
	if strings.Contains(cause, "anchor") || strings.Contains(cause, "aliasing") { // these come with no line
		return line, cause + "; check each *alias in the file"
	}
	// The library's line can be one off.
	number := 0
	for text := range bytes.Lines(data) {
		if number++; number > line+1 {
			break
		}
		if remedy := pasteRemedy(text); number >= line-1 && remedy != "" {
			return number, cause + "; " + remedy
		}
	}
	return line, cause + "; correct the YAML at or just below this line, and indent with spaces"
}

func isUnreadable(r rune) bool {
	return r == '\ufffd' || r < ' ' && r != '\t' && r != '\r' && r != '\n'
}

// pasteRemedy names what a line has kept from a web page or an editor, or returns "".
func pasteRemedy(line []byte) string {
	switch line = bytes.TrimLeft(line, " "); {
	case bytes.HasPrefix(line, []byte("#")):
	case bytes.HasPrefix(line, []byte("```")):
		return "remove the Markdown fence"
	case bytes.HasPrefix(line, []byte("\t")):
		return "indent with spaces, not tabs"
	case bytes.ContainsRune(line, '\u00a0'):
		return "replace the no-break space (U+00A0) with a plain one"
	}
	return ""
}
