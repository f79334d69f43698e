package hclfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// MaxExpression is the length of the longest expression, in bytes.
const MaxExpression = 8 << 10

// Expression is the text of an hcl/v2 expression, and where it starts.
type Expression struct {
	Text string
	// Template is set for the content of a JSON string, in which expressions stand in ${...}.
	Template     bool
	File         string
	Line, Column int
}

// Expression returns the value of a setting that holds one. For anything else it records
// an error and returns false.
func (v Value) Expression() (Expression, bool) {
	if v.kind != expression && v.kind != template {
		v.Errorf("%s must be an expression; write %[1]s = gpu.count == 8", v.Key)
		return Expression{}, false
	}
	return Expression{Text: v.text, Template: v.kind == template, File: v.file.path, Line: v.line, Column: v.column}, true
}

// Fail records an error that names its own place.
func (v Value) Fail(err error) { v.file.report.Fail(err) }

// holdsExpression reports whether the setting at a path of keys and labels is an expression.
// Nomad has none of these blocks, so its files are never read this way.
func holdsExpression(path []string) bool {
	switch strings.ToLower(path[0]) {
	case "rules":
		return len(path) > 1
	case "package":
		return len(path) == 3 && strings.EqualFold(path[2], "require")
	case "condition":
		return len(path) == 3 && isConditionExpression(path[2])
	}
	return false
}

// isConditionExpression lets a misspelt name count, or the error would be about its value.
func isConditionExpression(name string) bool {
	_, near := NearMiss(name, []string{"when", "require", "message"})
	return near
}

// misnamedBlock returns the remedy if a path is a slip for one that holds an expression. It only
// words an error, since a user's plugin may have a block named rule.
func misnamedBlock(path []string) string {
	switch block, _ := NearMiss(path[0], []string{"rules", "condition"}); {
	case len(path) == 1:
	case block == "rules":
		return "write rules { NAME = EXPRESSION }"
	case block == "condition" && isConditionExpression(path[len(path)-1]):
		return `write condition "NAME" { require = EXPRESSION }, with one label`
	}
	return ""
}

// expression reads what follows the current token, which is an equals sign or a colon.
func (p *parser) expression(key string, depth int) (Value, error) {
	sign := p.token
	if p.isJSON {
		p.advance()
		first := p.token
		v, err := p.value(key, first.line, depth)
		if v.kind == scalar {
			v.kind, v.column = expression, p.column(first.start)
			if first.kind == hclsyntax.TokenOQuote {
				v.kind, v.column = template, v.column+1
			}
		}
		return v, err
	}
	start, end, err := findExpression(p.text[sign.end:])
	start, end = sign.end+start, sign.end+end
	lineOf := func(offset int) int { return sign.line + bytes.Count(p.text[sign.start:offset], []byte("\n")) }
	if err != nil {
		return Value{}, fmt.Errorf("%d:%d: %w", lineOf(start), p.column(start), err)
	}
	p.lexer.seek(hcl.Pos{Byte: end, Line: lineOf(end), Column: 1}, sign.count+(end-start)/4)
	p.advance()
	return Value{Key: key, file: p.file, line: lineOf(start), column: p.column(start), kind: expression, text: string(p.text[start:end])}, nil
}

// column counts characters from 1. It goes on from its last answer, or a file of one
// line would be read again for each expression.
func (p *parser) column(offset int) int {
	since := p.text[p.counted:offset]
	if newline := bytes.LastIndexByte(since, '\n'); newline >= 0 {
		since, p.columns = since[newline+1:], 0
	}
	p.counted, p.columns = offset, p.columns+utf8.RuneCount(since)
	return p.columns + 1
}

// findExpression returns the range of the expression that text begins with, or an error and
// its offset, which is -1 for the sign before the text. It lexes little at first, since most
// expressions are short and a file may have thousands.
func findExpression(text []byte) (start, end int, err error) {
	for size := 128; size <= 4*MaxExpression; size *= 2 {
		whole := size >= len(text)
		// The last line end lets a heredoc's marker be the end of the file.
		part := slices.Concat(text[:min(size, len(text))], []byte("\n"))
		tokens, _ := hclsyntax.LexConfig(maskOpenComments(part), "", hcl.InitialPos)
		found := expressionRange(tokens)
		// A token near the cut, or after a comment that the cut left open, may be misread.
		if !whole && (2*found.decidedAt >= size || hasOpenComment(tokens, part, found.decidedAt)) {
			continue
		}
		switch {
		case found.unclosed != nil:
			return found.unclosed.Range.Start.Byte, 0, fmt.Errorf("this %c is never closed; close it", found.unclosed.Bytes[0])
		case found.end <= found.start:
			return -1, 0, errors.New("an expression is missing; write one such as gpu.count == 8")
		case found.end-found.start <= MaxExpression:
			return found.start, min(found.end, len(text)), nil
		}
	}
	return -1, 0, fmt.Errorf("an expression runs on for more than %d KiB; close its brackets and quotes, or split it into rules", MaxExpression>>10)
}

func hasOpenComment(tokens hclsyntax.Tokens, text []byte, before int) bool {
	return slices.ContainsFunc(tokens, func(t hclsyntax.Token) bool {
		return t.Type == hclsyntax.TokenSlash && t.Range.Start.Byte <= before && bytes.HasPrefix(text[t.Range.Start.Byte:], []byte("/*"))
	})
}

// extent is where an expression is among some tokens.
type extent struct {
	start, end int
	decidedAt  int // the end of the last token that had to be read
	unclosed   *hclsyntax.Token
}

// expressionRange finds the first expression. Outside brackets and quotes, it ends at a comma,
// at its block's }, at the next setting, or with its line unless an operator joins that to the next.
func expressionRange(all hclsyntax.Tokens) extent {
	var tokens hclsyntax.Tokens
	startsLine := map[int]bool{} // by a token's place in tokens
	for _, t := range all {
		if t.Type != hclsyntax.TokenComment && t.Type != hclsyntax.TokenNewline {
			tokens = append(tokens, t)
		} else if bytes.HasSuffix(t.Bytes, []byte("\n")) {
			startsLine[len(tokens)] = true
		}
	}
	found := extent{start: tokens[0].Range.Start.Byte}
	var open hclsyntax.Tokens
	for i, t := range tokens {
		last, rest := tokens[max(i-1, 0)], tokens[i:min(i+longestName, len(tokens))]
		name := settingName(rest)
		found.decidedAt = rest[name].Range.End.Byte
		if len(open) > 0 {
			inner := &open[len(open)-1]
			if t.Type == hclsyntax.TokenEOF || t.Type == hclsyntax.TokenQuotedNewline || t.Type == hclsyntax.TokenCBrace && inner.Type != hclsyntax.TokenOBrace {
				found.unclosed = inner
				return found
			}
		} else {
			newLine := startsLine[i]
			joined := i == 0 || isOperator(last.Type) || isOperator(t.Type) && t.Type != hclsyntax.TokenMinus && t.Type != hclsyntax.TokenBang
			apart := !joined && t.Range.Start.Byte > last.Range.End.Byte
			if t.Type == hclsyntax.TokenEOF || t.Type == hclsyntax.TokenComma || t.Type == hclsyntax.TokenCBrace || newLine && !joined || (newLine || apart) && name > 0 {
				return found
			}
		}
		switch t.Type {
		case hclsyntax.TokenOParen, hclsyntax.TokenOBrack, hclsyntax.TokenOBrace, hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc:
			open = append(open, t)
		case hclsyntax.TokenCParen, hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenCQuote, hclsyntax.TokenCHeredoc:
			open = open[:max(len(open)-1, 0)]
		}
		found.end = t.Range.End.Byte
	}
	return found
}

// longestName is how many tokens a setting's name and its equals sign may have.
const longestName = 16

// settingName returns how many tokens come before the equals sign, if they are a name.
func settingName(tokens hclsyntax.Tokens) int {
	for i, t := range tokens {
		switch touches := i == 0 || t.Range.Start.Byte == tokens[i-1].Range.End.Byte; {
		case t.Type == hclsyntax.TokenEqual:
			return i
		case !touches || !inWord(t.Type) && t.Type != hclsyntax.TokenOQuote && t.Type != hclsyntax.TokenQuotedLit && t.Type != hclsyntax.TokenCQuote:
			return 0
		}
	}
	return 0
}

func isOperator(kind hclsyntax.TokenType) bool {
	switch kind {
	case hclsyntax.TokenAnd, hclsyntax.TokenOr, hclsyntax.TokenBang, hclsyntax.TokenQuestion, hclsyntax.TokenColon,
		hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq,
		hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq,
		hclsyntax.TokenPlus, hclsyntax.TokenMinus, hclsyntax.TokenStar, hclsyntax.TokenSlash, hclsyntax.TokenPercent:
		return true
	}
	return false
}
