package hclfile

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	// window is how much text is lexed at a time. hcl/v2 spends about 100 bytes on
	// a token, so a whole file of brackets would take it a gigabyte.
	window = 32 << 10
	// maxWindow is how far a window grows to hold one string, heredoc or comment.
	maxWindow = 256 << 10
	// maxTokens bounds the time that a file takes, and the size of its tree.
	maxTokens = 200_000
)

// token is one of hcl/v2's, except that a whole string has the type TokenOQuote,
// a whole heredoc TokenOHeredoc, and a bare word such as a.b or -1 TokenIdent.
type token struct {
	kind       hclsyntax.TokenType
	line       int
	start, end int
	count      int // of the tokens up to this one
}

// lexer feeds the parser from hcl/v2's lexer. hcl/v2's own parser is of no use
// here: it refuses HCL 1's spellings, and quotes the file in its errors.
type lexer struct {
	masked []byte
	resume hcl.Pos
	queue  []token
	tokens int
	size   int   // of the next window
	err    error // a limit was passed, and the text was cut off there
}

func newLexer(text []byte, isJSON bool) *lexer {
	return &lexer{masked: maskTemplates(text, isJSON), resume: hcl.InitialPos, size: window}
}

// maskTemplates returns text of the same layout in which hcl/v2 sees no ${ or %{,
// because HCL 1 has no templates. It does let quotes stand inside ${...}, so
// those are hidden too. Values are cut from the original text.
func maskTemplates(text []byte, isJSON bool) []byte {
	// The last line end lets a heredoc's marker be the end of the file.
	masked := slices.Concat(text, []byte("\n"))
	opened, depth := 0, 0
	for i, c := range text {
		switch {
		case c == '$' || c == '%':
			masked[i] = '?'
		case c == '\n':
			depth = 0
		case c == '{' && depth > 0:
			depth++
		case c == '{' && !isJSON && i > 0 && text[i-1] == '$':
			opened, depth = i, 1
		case c == '}' && depth > 0:
			if depth--; depth == 0 {
				copy(masked[opened:], bytes.ReplaceAll(masked[opened:i], []byte(`"`), []byte("?")))
			}
		}
	}
	return masked
}

func (l *lexer) next() token {
	for len(l.queue) == 0 {
		size := l.size
		l.size = min(2*size, window)
		for size <= maxWindow && !l.fill(size) {
			size *= 2
		}
		if size > maxWindow {
			l.stop(l.resume.Line, fmt.Sprintf("a string, heredoc, comment or line runs on for more than %d KiB; close or shorten it", maxWindow>>10))
		}
	}
	next := l.queue[0]
	if next.kind != hclsyntax.TokenEOF {
		l.queue = l.queue[1:]
	}
	return next
}

// seek goes on after an expression. It lexes little at first, since another may follow.
func (l *lexer) seek(to hcl.Pos, tokens int) {
	l.resume, l.tokens, l.size, l.queue, l.err = to, tokens, 64, nil, nil
}

func (l *lexer) stop(line int, message string) {
	l.err = syntaxError(line, message)
	l.queue = append(l.queue, token{kind: hclsyntax.TokenEOF, line: line})
}

// fill queues the tokens of the next size bytes, less those that the window's
// end may have cut. It returns false if that leaves none.
func (l *lexer) fill(size int) bool {
	end := min(l.resume.Byte+size, len(l.masked))
	// The parser finds the same faults as these diagnostics, without quoting.
	raw, _ := hclsyntax.LexConfig(maskOpenComments(l.masked[l.resume.Byte:end]), "", l.resume)
	if end < len(l.masked) {
		if raw = wholeTokens(raw); len(raw) == 0 {
			return false
		}
		l.resume = raw[len(raw)-1].Range.End
	}
	l.queue = make([]token, 0, len(raw)/2)
	for len(raw) > 0 {
		first := raw[0]
		kind, count := group(raw)
		if l.tokens += count; l.tokens > maxTokens && kind != hclsyntax.TokenEOF {
			l.stop(first.Range.Start.Line, fmt.Sprintf("the file has more than %d words, signs and lines; split or shorten it", maxTokens))
			break
		}
		if kind != hclsyntax.TokenComment && kind != hclsyntax.TokenNewline {
			l.queue = append(l.queue, token{kind, first.Range.Start.Line, first.Range.Start.Byte, raw[count-1].Range.End.Byte, l.tokens})
		}
		raw = raw[count:]
	}
	return true
}

// maskOpenComments hides the star of each /* that nothing in text closes, since
// hcl/v2 would search to the end again for every one.
func maskOpenComments(text []byte) []byte {
	closed := 0
	if last := bytes.LastIndex(text, []byte("*/")); last >= 0 {
		closed = last + len("*/")
	}
	return slices.Concat(text[:closed], bytes.ReplaceAll(text[closed:], []byte("/*"), []byte("/?")))
}

// wholeTokens cuts raw after the last token that more text could not change.
func wholeTokens(raw hclsyntax.Tokens) hclsyntax.Tokens {
	whole := 0
	for i, t := range raw {
		switch t.Type {
		case hclsyntax.TokenSlash: // may open a comment that closes past the window
			return raw[:whole]
		case hclsyntax.TokenNewline, hclsyntax.TokenCQuote, hclsyntax.TokenComma, hclsyntax.TokenOBrace,
			hclsyntax.TokenCBrace, hclsyntax.TokenOBrack, hclsyntax.TokenCBrack, hclsyntax.TokenSemicolon:
			whole = i + 1
		case hclsyntax.TokenComment:
			if bytes.HasSuffix(t.Bytes, []byte("\n")) {
				whole = i + 1
			}
		}
	}
	return raw[:whole]
}

// group returns the kind of the first token, and how many of raw make it up. A
// string that is not closed is a TokenQuotedNewline, such a heredoc a
// TokenStringLit.
func group(raw hclsyntax.Tokens) (hclsyntax.TokenType, int) {
	first, count := raw[0].Type, 1
	switch {
	case first == hclsyntax.TokenOQuote:
		return enclosed(raw, hclsyntax.TokenQuotedLit, hclsyntax.TokenCQuote, hclsyntax.TokenQuotedNewline)
	case first == hclsyntax.TokenOHeredoc:
		return enclosed(raw, hclsyntax.TokenStringLit, hclsyntax.TokenCHeredoc, hclsyntax.TokenStringLit)
	case inWord(first):
		for count < len(raw) && inWord(raw[count].Type) && raw[count].Range.Start.Byte == raw[count-1].Range.End.Byte {
			count++
		}
		return hclsyntax.TokenIdent, count
	}
	return first, count
}

func enclosed(raw hclsyntax.Tokens, content, closing, unclosed hclsyntax.TokenType) (hclsyntax.TokenType, int) {
	count := 1
	for count < len(raw) && raw[count].Type == content {
		count++
	}
	if count < len(raw) && raw[count].Type == closing {
		return raw[0].Type, count + 1
	}
	return unclosed, count
}

func inWord(kind hclsyntax.TokenType) bool {
	switch kind {
	case hclsyntax.TokenIdent, hclsyntax.TokenNumberLit, hclsyntax.TokenDot, hclsyntax.TokenMinus, hclsyntax.TokenPlus:
		return true
	}
	return false
}
