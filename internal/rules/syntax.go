package rules

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// checkTokens bounds the nesting before the parser recurses, and names the slips that
// the parser would report as something else.
func (e *Expression) checkTokens(tokens hclsyntax.Tokens) error {
	var open hclsyntax.Tokens
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenOParen, hclsyntax.TokenOBrack, hclsyntax.TokenOBrace, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			if open = append(open, t); len(open) > maxNesting {
				return e.errorAt(t.Range.Start, "brackets are nested more than %d deep; split the expression into rules", maxNesting)
			}
		case hclsyntax.TokenCParen, hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenTemplateSeqEnd:
			if len(open) > 0 && t.Type == hclsyntax.TokenCBrace && open[len(open)-1].Type != hclsyntax.TokenOBrace {
				return e.neverClosed(open[len(open)-1])
			}
			open = open[:max(len(open)-1, 0)]
		case hclsyntax.TokenEqual:
			if strings.HasPrefix(e.source.Text[t.Range.Start.Byte:], "=~") {
				return e.errorAt(t.Range.Start, `=~ is no operator; write matches(FACT, "REGEXP")`)
			}
			if len(open) == 0 {
				return e.errorAt(t.Range.Start, "a single = compares nothing; write ==")
			}
			if open[len(open)-1].Type != hclsyntax.TokenOBrace {
				return e.errorAt(t.Range.Start, "a single = compares nothing; write ==, or close the %s on line %d", open[len(open)-1].Bytes, open[len(open)-1].Range.Start.Line)
			}
		case hclsyntax.TokenInvalid, hclsyntax.TokenApostrophe, hclsyntax.TokenBacktick:
			if strings.ContainsAny(string(t.Bytes), "'`“”„‘’") {
				return e.errorAt(t.Range.Start, `only straight double quotes enclose text; use "`)
			}
			if strings.HasPrefix(e.source.Text[t.Range.Start.Byte:], "${") {
				return e.errorAt(t.Range.Start, "${...} belongs only inside quotes; write what is in it alone, as in gpu.count == 8")
			}
			return e.errorAt(t.Range.Start, "the character %+q cannot stand outside quotes; type the line again", t.Bytes)
		}
	}
	if len(open) > 0 {
		return e.neverClosed(open[len(open)-1])
	}
	return nil
}

func (e *Expression) neverClosed(t hclsyntax.Token) error {
	return e.errorAt(t.Range.Start, "this %s is never closed; close it", t.Bytes)
}

func (e *Expression) syntaxError(problem *hcl.Diagnostic, tokens hclsyntax.Tokens, at hcl.Pos) error {
	if problem.Subject != nil {
		at = problem.Subject.Start
	}
	if word, rewritten := respell(e.source.Text, at.Byte); rewritten != "" {
		return e.errorAt(at, "%s cannot be written with dots alone; write %s", word, rewritten)
	}
	if i := slices.IndexFunc(tokens, func(t hclsyntax.Token) bool { return t.Range.Start.Byte == at.Byte }); i > 0 {
		if remedy := foreignSyntax(tokens[i-1], tokens[i]); remedy != "" {
			return e.errorAt(at, "%s", remedy)
		}
	}
	if problem.Summary == "Invalid escape sequence" {
		return e.errorAt(at, `text has no such escape; double the backslash, as in "\\d+"`)
	}
	if problem.Summary == "Missing expression" {
		return e.errorAt(at, "the expression ends too soon; finish it, as in gpu.count == 8")
	}
	return e.errorAt(at, "%s", describe(problem))
}

func describe(problem *hcl.Diagnostic) string {
	if problem.Detail == "" {
		return problem.Summary
	}
	return problem.Summary + ": " + strings.TrimSuffix(strings.Join(strings.Fields(problem.Detail), " "), ".")
}

// foreignSyntax returns the remedy for a token that other languages have after an operand.
func foreignSyntax(before, t hclsyntax.Token) string {
	touches := before.Range.End.Byte == t.Range.Start.Byte
	switch word := strings.ToLower(string(t.Bytes)); {
	case t.Type == hclsyntax.TokenFatArrow:
		return "=> compares nothing; write >="
	case t.Type == hclsyntax.TokenSemicolon:
		return "an expression ends with its line; remove the ;"
	case strings.EqualFold(string(before.Bytes), "not") || word == "not":
		return "not is no operator; write !"
	case word == "and":
		return "and is no operator; write &&"
	case word == "or":
		return "or is no operator; write ||"
	case word == "in":
		return `in is no operator; write contains(["a", "b"], FACT), or has(FACT, "a") for a list with commas`
	case touches && before.Type == hclsyntax.TokenNumberLit && t.Type == hclsyntax.TokenIdent:
		return "a number takes no unit; multiply it, as in 512 * 1024 * 1024 * 1024, or put text in double quotes"
	}
	return ""
}
