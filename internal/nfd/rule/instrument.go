package rule

import (
	"slices"
	"strconv"
	"text/template/parse"
)

// text/template cannot be stopped from outside, so calls to these are added to the parsed
// template. No template can name them itself, since they are not among its functions.
const (
	enterFunc   = "_enter"   // pays for a template or one turn of a loop
	leaveFunc   = "_leave"   // ends a template
	rangeFunc   = "_range"   // pays for the start of a loop
	measureFunc = "_measure" // pays for a value, and refuses one that is too large
)

// callWork is the cost of calling a function through reflection.
const callWork = 8 * stepWork

// An instrumenter rewrites one template.
type instrumenter struct {
	called         map[string]bool
	work           int // of the innermost loop or template, so far
	variables      int
	depth, deepest int
}

// instrument makes a template count its work, and notes the functions that it calls.
func instrument(tree *parse.Tree, called map[string]bool) error {
	in := &instrumenter{called: called}
	in.walk(tree.Root)
	if in.deepest > maxNesting {
		return errNesting
	}
	tree.Root.Nodes = slices.Concat(
		[]parse.Node{action(enterFunc, in.work+2*callWork, in.deepest)}, tree.Root.Nodes, []parse.Node{action(leaveFunc, in.deepest)})
	return nil
}

func (in *instrumenter) walk(node parse.Node) {
	in.work += stepWork / 2
	switch n := node.(type) {
	case *parse.ListNode:
		if n != nil {
			in.nested(n.Nodes)
		}
	case *parse.ActionNode:
		in.walk(n.Pipe)
		if len(n.Pipe.Decl) == 0 { // it prints
			n.Pipe.Cmds = append(n.Pipe.Cmds, in.command(measureFunc))
		}
	case *parse.IfNode:
		in.nested([]parse.Node{n.Pipe, n.List, n.ElseList})
	case *parse.WithNode:
		in.nested([]parse.Node{n.Pipe, n.List, n.ElseList})
	case *parse.RangeNode:
		in.loop(n)
	case *parse.TemplateNode:
		in.work += len(n.Name)
		in.walk(n.Pipe)
	case *parse.PipeNode:
		if n != nil {
			in.pipeline(n)
		}
	case *parse.ChainNode:
		in.fields(n.Field)
		in.walk(n.Node)
	case *parse.FieldNode:
		in.fields(n.Ident)
	case *parse.VariableNode:
		// A variable is looked up among all that were declared.
		in.work += in.variables * (1 + len(n.Ident[0])/stepWork)
		in.fields(n.Ident[1:])
	case *parse.StringNode:
		in.work += len(n.Text) / stepWork
	case *parse.IdentifierNode:
		in.called[n.Ident] = true
		in.work += callWork
	}
}

func (in *instrumenter) nested(nodes []parse.Node) {
	in.depth++
	in.deepest = max(in.deepest, in.depth)
	for _, node := range nodes {
		in.walk(node)
	}
	in.depth--
}

func (in *instrumenter) fields(names []string) {
	for _, name := range names {
		in.work += stepWork + len(name)
	}
}

func (in *instrumenter) loop(n *parse.RangeNode) {
	in.walk(n.Pipe)
	n.Pipe.Cmds = append(n.Pipe.Cmds, in.command(rangeFunc))
	outer := in.work
	in.work = callWork
	for _, variable := range n.Pipe.Decl {
		in.walk(variable)
	}
	in.walk(n.List)
	n.List.Nodes = slices.Insert(n.List.Nodes, 0, action(enterFunc, in.work, 0))
	in.work = outer
	in.walk(n.ElseList)
}

func (in *instrumenter) pipeline(n *parse.PipeNode) {
	for _, variable := range n.Decl {
		in.variables++
		in.walk(variable)
	}
	var commands []*parse.CommandNode
	for i, c := range n.Cmds {
		in.nested(c.Args)
		function, isFunction := c.Args[0].(*parse.IdentifierNode)
		// These two print their arguments in an error, and a dict may have grown since it was measured.
		if isFunction && (function.Ident == "eq" || function.Ident == "ne") {
			if i > 0 {
				commands = append(commands, in.command(measureFunc))
			}
			for j, arg := range c.Args[1:] {
				if t := arg.Type(); t != parse.NodeString && t != parse.NodeNumber && t != parse.NodeBool && t != parse.NodeNil {
					c.Args[1+j] = pipe(in.command(measureFunc, arg))
				}
			}
		}
		commands = append(commands, c)
		// A method with arguments, such as a time's Format, can build a string too.
		if !isFunction && (i > 0 || len(c.Args) > 1) {
			commands = append(commands, in.command(measureFunc))
		}
	}
	n.Cmds = commands
}

func (in *instrumenter) command(function string, args ...parse.Node) *parse.CommandNode {
	in.work += callWork
	return command(function, args...)
}

func command(function string, args ...parse.Node) *parse.CommandNode {
	return &parse.CommandNode{NodeType: parse.NodeCommand, Args: append([]parse.Node{parse.NewIdentifier(function)}, args...)}
}

func pipe(c *parse.CommandNode) *parse.PipeNode {
	return &parse.PipeNode{NodeType: parse.NodePipe, Cmds: []*parse.CommandNode{c}}
}

func action(function string, numbers ...int) parse.Node {
	var args []parse.Node
	for _, n := range numbers {
		args = append(args, &parse.NumberNode{NodeType: parse.NodeNumber, IsInt: true, Int64: int64(n), Text: strconv.Itoa(n)})
	}
	return &parse.ActionNode{NodeType: parse.NodeAction, Pipe: pipe(command(function, args...))}
}
