package external

import (
	"fmt"
	"strings"
)

func readLines(text []byte, into *collector) error {
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		key, value, found := strings.Cut(line, "=")
		if into.damaged && strings.Contains(key, replacement) {
			continue
		}
		if !found {
			return fmt.Errorf("line %d: %s is not key=value; print only such lines or one JSON object, and send messages to standard error", number, excerpt(line))
		}
		key = strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(key), "export "))
		// Not a warning, as it is in JSON: this may be an error message that holds "=".
		if !validKey(key) {
			return fmt.Errorf("line %d: %s is not a key; %s", number, excerpt(key), keyRule)
		}
		raw := strings.TrimSpace(value)
		// "Slot #3" and "r12 # checked" look alike, so neither is cut in silence.
		commented := strings.Contains(value, " #") || strings.Contains(value, "\t#")
		value, closed := unquote(raw)
		if into.damaged && strings.Contains(raw, replacement) && (!closed || value == raw && strings.ContainsAny(raw, `"'`)) {
			continue // the byte may have been a quote, or may stand outside the quotes
		}
		if !closed {
			return fmt.Errorf("line %d: the value of %s has no closing quote; close it, or print JSON for a value of several lines", number, excerpt(key))
		}
		if commented && value == raw {
			into.warn(number, "the value of "+excerpt(key)+` keeps its "#" and what follows; quote the value, or give the comment its own line`)
		}
		if err := into.add(number, key, value); err != nil {
			return err
		}
	}
	return nil
}

// unquote reads a value that is one quoted string as sh would, without expanding
// anything. Any other value is taken as it stands.
func unquote(value string) (text string, closed bool) {
	if value == "" || value[0] != '"' && value[0] != '\'' {
		return value, true
	}
	quote := value[0]
	var inner strings.Builder
	for i := 1; i < len(value); i++ {
		if value[i] == quote {
			if rest := strings.TrimSpace(value[i+1:]); rest != "" && rest[0] != '#' {
				return value, true
			}
			return inner.String(), true
		}
		if quote == '"' && value[i] == '\\' && i+1 < len(value) && strings.IndexByte("\"\\$`", value[i+1]) >= 0 {
			i++
		}
		inner.WriteByte(value[i])
	}
	return "", false
}
