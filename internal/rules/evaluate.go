package rules

import (
	"errors"
	"fmt"
	"maps"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/whorl-agent/whorl/client"
)

// maxSteps bounds one evaluation. A step is an operation, an element or 16 bytes of text.
const maxSteps = 200_000

// evaluation is one walk of an expression.
//
// hcl/v2 applies each operator and function, but does not walk the tree. cty's unknown
// cannot say which fact was needed, or whether it was missing or in doubt.
type evaluation struct {
	*Expression
	view *view
	// remembered lets the facts of a stale source count.
	remembered bool

	locals map[string]cty.Value
	steps  int
}

func (e *Expression) over(v *view) *evaluation { return &evaluation{Expression: e, view: v} }

// Result is an expression's value over a snapshot.
type Result struct {
	// Text is as a rule's fact would have it, or JSON for what no fact can hold.
	Text string
	JSON []byte
}

// Evaluate returns the value over a snapshot, or an error that says why there is none.
func (e *Expression) Evaluate(node *client.Node) (Result, error) {
	v := e.over(newView(node, nil)).eval(e.root)
	switch {
	case v.err != nil:
		return Result{}, v.err
	case v.doubt.exists():
		return Result{}, fmt.Errorf("could not tell: %s", v.whyNone())
	case !v.has:
		return Result{}, fmt.Errorf("it has no value: %s", v.whyNone())
	}
	encoded, err := ctyjson.SimpleJSONValue{Value: v.Value}.MarshalJSON()
	text, ok := v.text()
	if !ok {
		text = string(encoded)
	}
	return Result{text, encoded}, err
}

func (e *evaluation) fail(at hcl.Pos, err error) value {
	err = e.errorAt(at, "%v", err)
	return value{err: err, doubt: doubt{cause: err.Error(), badExpression: true}}
}

func (e *evaluation) eval(node hclsyntax.Expression) value {
	if e.steps <= maxSteps {
		v := e.step(node)
		if e.steps++; v.has {
			e.steps += size(v.Value, maxSteps-e.steps)
		}
		if e.steps <= maxSteps {
			return v
		}
	}
	return e.fail(e.start(), fmt.Errorf("the expression takes more than %d steps; simplify it", maxSteps))
}

func (e *evaluation) step(node hclsyntax.Expression) value {
	switch n := node.(type) {
	case *hclsyntax.LiteralValueExpr:
		if n.Val.Type() == cty.Number {
			return known(e.textOf(n.SrcRange)) // as written, so that 13.0 equals "13.0"
		}
		if isText(n.Val) {
			return value{Value: n.Val, has: true}
		}
	case *hclsyntax.TemplateExpr:
		if n.IsStringLiteral() {
			return e.eval(n.Parts[0])
		}
	case *hclsyntax.ScopeTraversalExpr:
		if key, isFact := e.references[n]; isFact {
			return e.fact(key)
		}
	case *hclsyntax.ConditionalExpr:
		switch condition := e.truth(n.Condition); {
		case condition.is(true):
			return e.eval(n.TrueResult)
		case condition.is(false):
			return e.eval(n.FalseResult)
		default:
			return condition
		}
	case *hclsyntax.BinaryOpExpr:
		if n.Op == hclsyntax.OpLogicalAnd || n.Op == hclsyntax.OpLogicalOr {
			return e.logical(n)
		}
	case *hclsyntax.UnaryOpExpr:
		if literal, ok := n.Val.(*hclsyntax.LiteralValueExpr); ok && n.Op == hclsyntax.OpNegate && literal.Val.Type() == cty.Number {
			return known("-" + e.textOf(literal.SrcRange))
		}
	case *hclsyntax.ForExpr:
		return e.loop(n)
	case *hclsyntax.FunctionCallExpr:
		if isSpecial(n.Name) {
			return e.special(n)
		}
	}
	return e.apply(node)
}

func (e *evaluation) fact(key string) value {
	switch r := e.view.read(key); {
	case r.present && (e.remembered || !r.doubt.exists()):
		return known(r.value)
	case r.doubt.exists():
		return value{doubt: r.doubt}
	}
	return value{missing: []string{key}}
}

// truth evaluates a node that must be true or false.
func (e *evaluation) truth(node hclsyntax.Expression) value {
	v := e.eval(node)
	if !v.has {
		return v
	}
	truth, err := toBool(v.Value)
	if err != nil {
		return e.fail(node.Range().Start, fmt.Errorf("%s %w", e.lineOf(node), err))
	}
	return value{Value: textOfBool(truth), has: true}
}

// logical needs only one side if that decides it.
func (e *evaluation) logical(n *hclsyntax.BinaryOpExpr) value {
	decisive := n.Op == hclsyntax.OpLogicalOr
	left := e.truth(n.LHS)
	if left.is(decisive) {
		return left
	}
	right := e.truth(n.RHS)
	if right.is(decisive) || left.has {
		return right
	}
	return left.and(right)
}

// apply evaluates a node that needs all its operands.
func (e *evaluation) apply(node hclsyntax.Expression) value {
	node, operands := withOperands(node)
	var lacking value
	values, complete := make([]cty.Value, len(operands)), true
	for i, operand := range operands {
		v := e.eval(*operand)
		if values[i], complete = v.Value, complete && v.has; !v.has {
			lacking = lacking.and(v)
		}
	}
	if !complete {
		return lacking
	}
	// A filter compares text on every node of a fleet, and a call through hcl/v2 costs several times the rest.
	if n, ok := node.(*hclsyntax.BinaryOpExpr); ok && (n.Op == hclsyntax.OpEqual || n.Op == hclsyntax.OpNotEqual) && isText(values[0]) && isText(values[1]) {
		equal := values[0].AsString() == values[1].AsString()
		return value{Value: textOfBool(equal == (n.Op == hclsyntax.OpEqual)), has: true}
	}
	for i, operand := range operands {
		converted, err := toType(values[i], operandType(node, i))
		if err != nil {
			return e.fail((*operand).Range().Start, fmt.Errorf("%s %w", e.lineOf(*operand), err))
		}
		*operand = &hclsyntax.LiteralValueExpr{Val: converted, SrcRange: (*operand).Range()}
	}
	result, problems := node.Value(&hcl.EvalContext{Variables: e.locals, Functions: library()})
	if problems.HasErrors() {
		return e.fail(node.Range().Start, errors.New(describe(problems[0])))
	}
	if result.IsNull() {
		return value{}
	}
	result, err := toText(result)
	if err != nil {
		return e.fail(node.Range().Start, fmt.Errorf("%s %w", e.lineOf(node), err))
	}
	return value{Value: result, has: true}
}

// operandType is what an operator or a function converts an operand to.
func operandType(node hclsyntax.Expression, i int) cty.Type {
	switch n := node.(type) {
	case *hclsyntax.UnaryOpExpr:
		return n.Op.Impl.Params()[i].Type
	case *hclsyntax.BinaryOpExpr:
		return n.Op.Impl.Params()[i].Type
	case *hclsyntax.FunctionCallExpr:
		switch f := library()[n.Name]; {
		case n.ExpandFinal && i == len(n.Args)-1:
		case i < len(f.Params()):
			return f.Params()[i].Type
		default:
			return f.VarParam().Type
		}
	}
	return cty.DynamicPseudoType
}

// special evaluates the functions that see whether an argument has a value.
func (e *evaluation) special(call *hclsyntax.FunctionCallExpr) value {
	if call.Name == "facts" {
		pattern, _ := constantText(call.Args[0])
		m := e.view.match(pattern)
		if m.gaps.exists() || m.stale.exists() && !e.remembered {
			return value{doubt: m.gaps.and(m.stale)}
		}
		facts := map[string]cty.Value{}
		for key, text := range m.facts {
			facts[key] = cty.StringVal(text)
		}
		return value{Value: cty.ObjectVal(facts), has: true}
	}
	var lacking value
	for _, argument := range call.Args {
		switch v := e.eval(argument); {
		case v.doubt.exists(), v.has && call.Name == "coalesce":
			return v
		case call.Name == "exists":
			return value{Value: textOfBool(v.has), has: true}
		default:
			lacking = lacking.and(v)
		}
	}
	return lacking
}

func (e *evaluation) loop(n *hclsyntax.ForExpr) value {
	collection := e.eval(n.CollExpr)
	if !collection.has {
		return collection
	}
	if isText(collection.Value) || n.Group {
		return e.fail(n.SrcRange.Start, errors.New(`for needs a list or a map, and cannot group; for a list with commas, use split(",", FACT)`))
	}
	outer := e.locals
	defer func() { e.locals = outer }()
	e.locals = map[string]cty.Value{}
	maps.Copy(e.locals, outer)

	list, object := []cty.Value{}, map[string]cty.Value{}
	for items := collection.ElementIterator(); items.Next(); {
		e.locals[n.KeyVar], e.locals[n.ValVar] = items.Element()
		if n.CondExpr != nil {
			if keep := e.truth(n.CondExpr); !keep.has {
				return keep
			} else if keep.is(false) {
				continue
			}
		}
		item := e.eval(n.ValExpr)
		if !item.has {
			return item
		}
		if list = append(list, item.Value); n.KeyExpr != nil {
			key := e.eval(n.KeyExpr)
			if !key.has {
				return key
			}
			object[textOrEmpty(key.Value)] = item.Value
		}
	}
	if n.KeyExpr != nil {
		return value{Value: cty.ObjectVal(object), has: true}
	}
	return value{Value: cty.TupleVal(list), has: true}
}
