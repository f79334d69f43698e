package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// maxNesting bounds the brackets and quotes within each other.
const maxNesting = 32

// Expression is a checked expression over facts. It never changes, so goroutines may share it.
type Expression struct {
	source hclfile.Expression
	root   hclsyntax.Expression
	// comments are left out where it is shown on one line, or one would seem to hide the rest.
	comments []hcl.Range

	references  map[*hclsyntax.ScopeTraversalExpr]string // the key that each names
	keys, globs []string                                 // its inputs, in the order written
}

// ParseText parses an expression from the command line.
func ParseText(text string) (*Expression, error) {
	return Parse(hclfile.Expression{Text: text, File: "expression", Line: 1, Column: 1})
}

// Parse returns errors of the form "file:line:column: cause".
func Parse(source hclfile.Expression) (*Expression, error) {
	e := &Expression{source: source, references: map[*hclsyntax.ScopeTraversalExpr]string{}}
	start := hcl.Pos{Line: source.Line, Column: source.Column}
	if len(source.Text) > hclfile.MaxExpression {
		return nil, e.errorAt(start, "the expression is longer than %d KiB; split it into rules", hclfile.MaxExpression>>10)
	}
	lex, parse, text := hclsyntax.LexTemplate, hclsyntax.ParseTemplate, []byte(source.Text)
	if !source.Template {
		lex, parse = hclsyntax.LexExpression, hclsyntax.ParseExpression
	}
	if strings.HasPrefix(source.Text, "<<") {
		text = append(text, '\n') // a heredoc's marker needs it
	}
	tokens, _ := lex(text, "", start)
	if err := e.checkTokens(tokens); err != nil {
		return nil, err
	}
	for _, token := range tokens {
		if token.Type == hclsyntax.TokenComment {
			e.comments = append(e.comments, token.Range)
		}
	}
	var problems hcl.Diagnostics
	if e.root, problems = parse(text, "", start); problems.HasErrors() {
		return nil, e.syntaxError(problems[0], tokens, start)
	}
	if err := e.inspect(e.root, nil); err != nil {
		return nil, err
	}
	return e, nil
}

// String returns the expression on one line.
func (e *Expression) String() string {
	if wrap, ok := e.root.(*hclsyntax.TemplateWrapExpr); ok {
		return e.lineOf(wrap.Wrapped)
	}
	return e.lineOf(e.root)
}

// Inputs returns the keys that it names, and then the globs.
func (e *Expression) Inputs() []string { return slices.Concat(e.keys, e.globs) }

func (e *Expression) textOf(r hcl.Range) string {
	return e.source.Text[min(r.Start.Byte, len(e.source.Text)):min(r.End.Byte, len(e.source.Text))]
}

func (e *Expression) lineOf(node hclsyntax.Expression) string {
	rest, text := node.Range(), ""
	for _, comment := range e.comments {
		if rest.ContainsOffset(comment.Start.Byte) {
			text += e.textOf(hcl.Range{Start: rest.Start, End: comment.Start}) + "\n"
			rest.Start.Byte = min(comment.End.Byte, rest.End.Byte)
		}
	}
	var lines []string
	for line := range strings.Lines(text + e.textOf(rest)) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, " ")
}

func (e *Expression) start() hcl.Pos { return e.root.Range().Start }

func (e *Expression) errorAt(at hcl.Pos, format string, args ...any) error {
	return fmt.Errorf("%s:%d:%d: %s", e.source.File, at.Line, at.Column, fmt.Sprintf(format, args...))
}

// inspect finds the inputs, and refuses what could never be evaluated. Locals are the
// variables of the for expressions around the node.
func (e *Expression) inspect(node hclsyntax.Expression, locals []string) error {
	switch n := node.(type) {
	case *hclsyntax.ScopeTraversalExpr:
		if !slices.Contains(locals, n.Traversal.RootName()) {
			key := e.keyOf(n.Traversal)
			if e.references[n] = key; !slices.Contains(e.keys, key) {
				e.keys = append(e.keys, key)
			}
		}
	case *hclsyntax.IndexExpr:
		if fact, ok := n.Collection.(*hclsyntax.ScopeTraversalExpr); ok && !slices.Contains(locals, fact.Traversal.RootName()) {
			return e.errorAt(n.OpenRange.Start, `a fact's key cannot be computed; write its parts as they are, as in network.link["eth0"].up, or use facts("GLOB")`)
		}
	case *hclsyntax.BinaryOpExpr:
		if err := e.inspectOperands(n); err != nil {
			return err
		}
	case *hclsyntax.SplatExpr:
		return e.errorAt(n.MarkerRange.Start, `* cannot stand in a key; write facts("gpu.*.usable") for all that match`)
	case *hclsyntax.FunctionCallExpr:
		if err := e.inspectCall(n); err != nil {
			return e.errorAt(n.NameRange.Start, "%v", err)
		}
	case *hclsyntax.ForExpr:
		if err := e.inspect(n.CollExpr, locals); err != nil {
			return err
		}
		locals = append(slices.Clip(locals), n.KeyVar, n.ValVar)
		for _, part := range []hclsyntax.Expression{n.CondExpr, n.KeyExpr, n.ValExpr} {
			if err := e.inspect(part, locals); err != nil {
				return err
			}
		}
	}
	_, operands := withOperands(node)
	for _, operand := range operands {
		if err := e.inspect(*operand, locals); err != nil {
			return err
		}
	}
	return nil
}

// inspectOperands refuses a constant with which an operator never has a value. A condition
// would otherwise fail on every node.
func (e *Expression) inspectOperands(n *hclsyntax.BinaryOpExpr) error {
	for i, operand := range []hclsyntax.Expression{n.LHS, n.RHS} {
		if literal, ok := operand.(*hclsyntax.LiteralValueExpr); ok && literal.Val.IsNull() {
			return e.errorAt(operand.Range().Start, "nothing compares with null; write exists(FACT) or !exists(FACT)")
		}
		if text, constant := constantText(operand); constant && operandType(n, i) == cty.Number {
			if _, err := toNumber(cty.StringVal(text)); err != nil {
				return e.errorAt(operand.Range().Start, "the operand %v", err)
			}
		}
	}
	return nil
}

func (e *Expression) inspectCall(call *hclsyntax.FunctionCallExpr) error {
	least, most, known := arity(call.Name)
	switch count := len(call.Args); {
	case !known:
		return fmt.Errorf("there is no function %q; %s", call.Name, hclfile.Suggest(call.Name, functionNames()))
	case call.ExpandFinal && (isSpecial(call.Name) || most >= 0):
		return fmt.Errorf("%s takes no list that is expanded; remove the three dots", call.Name)
	case count < least || most >= 0 && count > most:
		return fmt.Errorf("%s cannot take %d arguments; give it %d", call.Name, count, max(least, min(count, most)))
	}
	text, constant := "", false
	if last := len(call.Args) - 1; last >= 0 {
		text, constant = constantText(call.Args[last])
	}
	switch {
	case call.Name == "facts" && !constant:
		return errors.New(`facts needs a glob in plain quotes; write one such as facts("gpu.*.usable")`)
	case call.Name == "facts" && !slices.Contains(e.globs, text):
		e.globs = append(e.globs, text)
	case call.Name == "exists" && constant:
		return fmt.Errorf("text always exists; name the fact without quotes, as in exists(%s)", spell(text))
	case call.Name == "matches" && constant:
		_, err := matches("", text)
		return err
	case call.Name == "version" && constant:
		_, err := versionMeets("0", text)
		return err
	}
	return nil
}

func constantText(node hclsyntax.Expression) (string, bool) {
	template, ok := node.(*hclsyntax.TemplateExpr)
	if !ok {
		return "", false
	}
	var text strings.Builder
	for _, part := range template.Parts {
		literal, ok := part.(*hclsyntax.LiteralValueExpr)
		if !ok || !isText(literal.Val) {
			return "", false
		}
		text.WriteString(literal.Val.AsString())
	}
	return text.String(), true
}

// withOperands returns a copy of a node, and pointers to its operands in that copy. A for
// expression has none, since it evaluates its parts many times.
func withOperands(node hclsyntax.Expression) (hclsyntax.Expression, []*hclsyntax.Expression) {
	each := func(list *[]hclsyntax.Expression) (operands []*hclsyntax.Expression) {
		*list = slices.Clone(*list)
		for i := range *list {
			operands = append(operands, &(*list)[i])
		}
		return operands
	}
	switch n := node.(type) {
	case *hclsyntax.ParenthesesExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Expression}
	case *hclsyntax.TemplateWrapExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Wrapped}
	case *hclsyntax.TemplateJoinExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Tuple}
	case *hclsyntax.RelativeTraversalExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Source}
	case *hclsyntax.UnaryOpExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Val}
	case *hclsyntax.BinaryOpExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.LHS, &n.RHS}
	case *hclsyntax.IndexExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Collection, &n.Key}
	case *hclsyntax.ConditionalExpr:
		n = new(*n)
		return n, []*hclsyntax.Expression{&n.Condition, &n.TrueResult, &n.FalseResult}
	case *hclsyntax.TemplateExpr:
		n = new(*n)
		return n, each(&n.Parts)
	case *hclsyntax.TupleConsExpr:
		n = new(*n)
		return n, each(&n.Exprs)
	case *hclsyntax.FunctionCallExpr:
		n = new(*n)
		return n, each(&n.Args)
	case *hclsyntax.ObjectConsExpr:
		n = new(*n)
		n.Items = slices.Clone(n.Items)
		var operands []*hclsyntax.Expression
		for i := range n.Items {
			item := &n.Items[i]
			// A bare word before the = is the key itself.
			if key, ok := item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr); ok && (key.ForceNonLiteral || hcl.ExprAsKeyword(key.Wrapped) == "") {
				item.KeyExpr = key.Wrapped
				operands = append(operands, &item.KeyExpr)
			}
			operands = append(operands, &item.ValueExpr)
		}
		return n, operands
	}
	return node, nil
}
