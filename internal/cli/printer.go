package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/whorl-agent/whorl/internal/printable"
)

type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// printer writes for people, in colour only on a terminal.
type printer struct {
	w        io.Writer
	terminal bool
	coloured bool
	failure  error // the first failed write
}

func newPrinter(file *os.File) *printer {
	terminal := term.IsTerminal(int(file.Fd()))
	return &printer{w: file, terminal: terminal, coloured: terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// paint makes text safe to print, and colours it.
func (p *printer) paint(c colour, text string) string {
	text = printable.Line(text)
	if !p.coloured || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// line prints words that are safe already.
func (p *printer) line(words ...string) {
	if _, err := fmt.Fprintln(p.w, strings.Join(words, " ")); err != nil && p.failure == nil {
		p.failure = err
	}
}

func (p *printer) warn(text string) { p.line(p.paint(yellow, "warning:"), printable.Line(text)) }

type cell struct {
	text   string
	colour colour
}

// table aligns every column but a row's last.
func (p *printer) table(indent string, rows [][]cell) {
	var widths []int
	width := func(c cell) int { return utf8.RuneCountInString(printable.Line(c.text)) }
	for _, row := range rows {
		for i, c := range row[:len(row)-1] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], width(c))
		}
	}
	for _, row := range rows {
		text := indent
		for i, c := range row {
			text += p.paint(c.colour, c.text)
			if i < len(row)-1 {
				text += strings.Repeat(" ", widths[i]-width(c)+2)
			}
		}
		p.line(strings.TrimRight(text, " "))
	}
}

// printJSON prints one document, and printJSONLine one line of a stream.
func printJSON[T any](p *printer, value T)     { encodeJSON(p, value, "  ") }
func printJSONLine[T any](p *printer, value T) { encodeJSON(p, value, "") }

func encodeJSON[T any](p *printer, value T, indent string) {
	encoder := json.NewEncoder(p.w)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil && p.failure == nil {
		p.failure = err
	}
}
