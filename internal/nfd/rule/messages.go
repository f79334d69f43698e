package rule

import (
	"fmt"
	"strings"

	"github.com/whorl-agent/whorl/internal/printable"
)

// messages are sentences for the user, bounded in number and length.
type messages struct {
	kept    []string
	omitted int
}

func (m *messages) addf(format string, args ...any) {
	if len(m.kept) == maxMessages {
		m.omitted++
		return
	}
	m.kept = append(m.kept, printable.Line(shorten(fmt.Sprintf(format, args...), maxMessageSize)))
}

func (m *messages) list() []string {
	if m.omitted > 0 {
		return append(m.kept, fmt.Sprintf("and %d more", m.omitted))
	}
	return m.kept
}

// shorten cuts out the middle, because a message ends with its cause and remedy.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size/2]+"..."+text[len(text)-size/2:], "")
}

// quote is for a user's text in a message.
func quote(text string) string {
	return fmt.Sprintf("%q", shorten(text, 100))
}
