package hclfile

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// maxDepth bounds the nesting of blocks, labels and lists. It is checked before
// each descent.
const maxDepth = 100

// parser reads the union of HCL 1 and JSON, which differ only in their escapes
// and outer braces once a colon may stand for an equals sign. It stops at the
// first error, since after one it could mistake a secret for a key, and print it.
type parser struct {
	file   *file
	text   []byte
	isJSON bool
	lexer  *lexer
	token  token
	path   []string // the keys and labels that lead to the current entry

	counted, columns int // an offset, and the characters before it on its line
}

// parse returns a file's top-level entries. Its errors read "line: cause".
func parse(f *file, text []byte) ([]Value, error) {
	p := &parser{file: f, text: text, lexer: newLexer(text, false)}
	entries, err := p.top()
	if p.lexer.err != nil && p.token.kind == hclsyntax.TokenEOF {
		return nil, p.lexer.err
	}
	return entries, err
}

func (p *parser) top() ([]Value, error) {
	if p.advance(); p.token.kind != hclsyntax.TokenOBrace {
		return p.entries(hclsyntax.TokenEOF, 1, 0)
	}
	if p.isJSON = true; bytes.Contains(p.text, []byte("${")) {
		p.lexer = newLexer(p.text, true)
		p.advance()
	}
	top, err := p.value("", p.token.line, 0)
	if err == nil && p.token.kind != hclsyntax.TokenEOF {
		err = p.unexpected("text follows the closing } of the JSON object; remove it, or move it inside")
	}
	return top.children, err
}

func (p *parser) advance() { p.token = p.lexer.next() }

func (p *parser) accept(kind hclsyntax.TokenType) bool {
	found := p.token.kind == kind
	if found {
		p.advance()
	}
	return found
}

func (p *parser) source() string { return string(p.text[p.token.start:p.token.end]) }

func (p *parser) atKey() bool {
	return p.token.kind == hclsyntax.TokenIdent || p.token.kind == hclsyntax.TokenOQuote
}

func (p *parser) entries(closing hclsyntax.TokenType, openedAt, depth int) ([]Value, error) {
	var entries []Value
	for !p.accept(closing) {
		if p.token.kind == hclsyntax.TokenEOF {
			return nil, syntaxError(openedAt, "this { is never closed; add the missing }")
		}
		if p.token.kind == hclsyntax.TokenCBrace {
			return nil, syntaxError(p.token.line, "this } closes nothing; remove it, or add the missing {")
		}
		if !p.atKey() {
			return nil, p.unexpected("expected the name of a setting; " + p.example())
		}
		entry, err := p.entry(depth, false)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
		p.accept(hclsyntax.TokenComma)
	}
	return entries, nil
}

// entry reads `key = value`, or a key, any labels and a block.
func (p *parser) entry(depth int, isLabel bool) (Value, error) {
	line := p.token.line
	key, err := p.literal()
	p.path = append(p.path, key)
	defer func() { p.path = p.path[:len(p.path)-1] }()
	switch sign := p.token.kind == hclsyntax.TokenEqual || p.token.kind == hclsyntax.TokenColon; {
	case err != nil:
		return Value{}, err
	case sign && !isLabel && holdsExpression(p.path):
		return p.expression(key, depth)
	case p.token.kind == hclsyntax.TokenOBrace,
		!isLabel && (p.accept(hclsyntax.TokenEqual) || p.accept(hclsyntax.TokenColon)):
		first := p.token.kind
		v, err := p.value(key, line, depth)
		if err != nil && !p.isJSON && (first == hclsyntax.TokenIdent || first == hclsyntax.TokenBang || first == hclsyntax.TokenOParen) {
			if remedy := misnamedBlock(p.path); remedy != "" {
				err = syntaxError(line, "an expression cannot stand in this block; "+remedy)
			}
		}
		return v, err
	case !p.atKey() || p.isJSON:
		return Value{}, p.unexpectedAt(line, "a name has no value or block after it; "+p.example())
	case depth >= maxDepth:
		return Value{}, tooDeep(line)
	case p.token.line != line && !isLabel && p.token.kind == hclsyntax.TokenIdent:
		return Value{}, syntaxError(line, "a name has no value or block after it; "+p.example())
	}
	label, err := p.entry(depth+1, true)
	return Value{Key: key, file: p.file, line: line, kind: block, children: []Value{label}}, err
}

func (p *parser) value(key string, line, depth int) (v Value, err error) {
	v = Value{Key: key, file: p.file, line: line, kind: scalar}
	switch opening := p.token; opening.kind {
	case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack:
		if depth >= maxDepth {
			return v, tooDeep(opening.line)
		}
		if p.advance(); opening.kind == hclsyntax.TokenOBrace {
			v.kind = block
			v.children, err = p.entries(hclsyntax.TokenCBrace, opening.line, depth+1)
		} else {
			v.kind = list
			v.children, err = p.elements(key, opening.line, depth+1)
		}
	case hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc:
		v.text, err = p.literal()
	case hclsyntax.TokenIdent:
		switch v.text = p.source(); {
		case v.text == "null":
			v.kind = null
		case v.text != "true" && v.text != "false" && !isNumber(v.text):
			return v, syntaxError(line, "a value is missing, or is text without quotes; put text in double quotes")
		}
		p.advance()
	default:
		err = p.unexpectedAt(line, "expected a value; write text in double quotes, a number, true, false, a [list] or a {block}")
	}
	return v, err
}

func (p *parser) elements(key string, openedAt, depth int) ([]Value, error) {
	var elements []Value
	for !p.accept(hclsyntax.TokenCBrack) {
		if p.token.kind == hclsyntax.TokenEOF || p.token.kind == hclsyntax.TokenCBrace {
			return nil, syntaxError(openedAt, "this [ is never closed; add the missing ]")
		}
		if p.accept(hclsyntax.TokenComma) { // HCL 1 allows spare commas
			continue
		}
		element, err := p.value(key, p.token.line, depth)
		if err != nil {
			return nil, err
		}
		elements = append(elements, element)
		if !p.accept(hclsyntax.TokenComma) && p.token.kind != hclsyntax.TokenCBrack {
			return nil, p.unexpectedAt(element.line, "a list's item has no , or ] after it; add the missing one")
		}
	}
	return elements, nil
}

// literal consumes a word, a string or a heredoc, and returns its text.
func (p *parser) literal() (string, error) {
	text, ok := p.source(), true
	switch {
	case p.token.kind == hclsyntax.TokenOHeredoc:
		text = heredocText(text)
	case p.token.kind == hclsyntax.TokenOQuote && p.isJSON:
		text, ok = unquoteJSON(text)
	case p.token.kind == hclsyntax.TokenOQuote:
		text, ok = unquoteHCL(text)
	}
	if !ok {
		return "", syntaxError(p.token.line, `a string holds an unknown escape; write a backslash as \\`)
	}
	p.advance()
	return text, nil
}

func (p *parser) example() string {
	if p.isJSON {
		return `write "name": "value"`
	}
	return `write name = "value" or name { ... }`
}

func (p *parser) unexpected(message string) error { return p.unexpectedAt(p.token.line, message) }

// unexpectedAt reports the current token if it would be invalid anywhere, and
// otherwise gives the message.
func (p *parser) unexpectedAt(line int, message string) error {
	rest := string(p.text[min(p.token.start, len(p.text)):min(p.token.start+4, len(p.text))])
	switch kind := p.token.kind; {
	case kind == hclsyntax.TokenQuotedNewline:
		message = "a string is not closed on its line; add the missing \" or }, or use a heredoc for several lines"
	case kind == hclsyntax.TokenStringLit:
		message = "a heredoc is never closed; end it with its marker on a line of its own"
	case strings.HasPrefix(rest, "<<"):
		message = badHeredocOpening(p.text[p.token.start:])
	case slices.ContainsFunc([]string{"!=", "==", "<", ">"}, func(operator string) bool { return strings.HasPrefix(rest, operator) }):
		message = "a comparison cannot stand here; give a setting its value with a single ="
	case strings.HasPrefix(rest, "/*"):
		message = "a comment is never closed; add the missing */"
	case strings.HasPrefix(rest, "```"):
		message = "a Markdown fence is not part of a config; remove the line"
	case kind == hclsyntax.TokenApostrophe || kind == hclsyntax.TokenBacktick || strings.IndexAny(rest, "“”„‘’") == 0:
		message = `only straight double quotes enclose text; use "`
	case kind == hclsyntax.TokenSemicolon:
		message = "a semicolon does not separate settings; use a comma or a new line"
	case kind == hclsyntax.TokenInvalid:
		message = "a stray or invisible character, such as a no-break space, stands outside quotes; type the line again"
	default:
		return syntaxError(line, message)
	}
	return syntaxError(p.token.line, message)
}

// badHeredocOpening says why the line that text begins with opens no heredoc.
func badHeredocOpening(text []byte) string {
	line, _, _ := bytes.Cut(text, []byte("\n"))
	marker := strings.TrimPrefix(string(line[len("<<"):]), "-")
	after := strings.TrimLeftFunc(marker, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '-' })
	first, _ := utf8.DecodeRuneInString(marker)
	switch {
	case strings.TrimSpace(marker) == "":
		return "a heredoc has no marker; write one straight after the <<, as in <<END"
	case unicode.IsSpace(first):
		return "a space stands before a heredoc's marker; remove it, as in <<END"
	case first == '"' || first == '\'':
		return "a heredoc's marker is in quotes; remove them, as in <<END"
	case !unicode.IsLetter(first) && first != '_':
		return "a heredoc's marker does not start with a letter; write one such as <<END"
	case after == "":
		return "a heredoc cannot start here; write it as a value, as in name = <<END"
	case strings.TrimSpace(after) == "":
		return "a space or tab follows a heredoc's marker; remove it, since the marker must end its line"
	}
	return "text follows a heredoc's marker; move it to another line, since the marker must end its line"
}

func tooDeep(line int) error {
	return syntaxError(line, fmt.Sprintf("blocks and lists are nested more than %d deep; flatten them", maxDepth))
}

func syntaxError(line int, message string) error { return fmt.Errorf("%d: %s", line, message) }
