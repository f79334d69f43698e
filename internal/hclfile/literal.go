package hclfile

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// unquoteHCL resolves escapes, except inside ${...}, which HCL 1 leaves alone.
func unquoteHCL(quoted string) (string, bool) {
	rest := quoted[1 : len(quoted)-1]
	if !strings.Contains(rest, `\`) {
		return rest, true
	}
	var out strings.Builder
	depth := 0
	for rest != "" {
		size := 1
		switch c := rest[0]; {
		case depth == 0 && c == '\\':
			r, multibyte, tail, err := strconv.UnquoteChar(rest, '"')
			if err != nil {
				return "", false
			}
			if rest = tail; multibyte {
				out.WriteRune(r)
			} else {
				out.WriteByte(byte(r))
			}
			continue
		case strings.HasPrefix(rest, "${"):
			depth, size = depth+1, 2
		case depth > 0 && c == '{':
			depth++
		case depth > 0 && c == '}':
			depth--
		}
		out.WriteString(rest[:size])
		rest = rest[size:]
	}
	return out.String(), true
}

func unquoteJSON(quoted string) (string, bool) {
	if !strings.Contains(quoted, `\`) {
		return quoted[1 : len(quoted)-1], true
	}
	var text string
	err := json.Unmarshal([]byte(quoted), &text)
	return text, err == nil
}

// heredocText returns the lines between the markers. As in HCL 1, <<- removes
// the closing marker's indent, if every line has it.
func heredocText(heredoc string) string {
	opening, rest, _ := strings.Cut(heredoc, "\n")
	end := strings.LastIndexByte(rest, '\n') + 1
	body, closing := rest[:end], rest[end:]
	if !strings.HasPrefix(opening, "<<-") {
		return body
	}
	indent := strings.TrimSuffix(closing, strings.TrimLeft(closing, " \t"))
	var out strings.Builder
	for line := range strings.Lines(body) {
		trimmed, indented := strings.CutPrefix(line, indent)
		if !indented && line != "\n" {
			return body
		}
		out.WriteString(trimmed)
	}
	return out.String()
}

func isNumber(word string) bool {
	digits := strings.TrimLeft(word, "+-.")
	if digits == "" || digits[0] < '0' || digits[0] > '9' {
		return false
	}
	_, floatErr := strconv.ParseFloat(word, 64)
	_, intErr := strconv.ParseInt(word, 0, 64)
	return !errors.Is(floatErr, strconv.ErrSyntax) || !errors.Is(intErr, strconv.ErrSyntax)
}
