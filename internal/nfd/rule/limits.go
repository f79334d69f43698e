package rule

import (
	"context"
	"errors"
	"time"
)

// The limits of docs/reference/limits.md.
const (
	maxFileSize = 2 << 20 // above the API server's limit for an object
	maxRules    = 5000    // in one object or list
	// maxParseWork bounds what one file is parsed into, with its aliases expanded.
	maxParseWork = 16 << 20
	ruleSize     = 256 // what even an empty rule keeps

	maxTemplateSize = 64 << 10
	maxPatternSize  = 16 << 10
	maxStringSize   = 128 << 10 // of a string that a template builds
	maxValueSize    = 2 << 20   // of a function's arguments together, or its result
	maxValueDepth   = 32
	maxNesting      = 200 // of blocks and parentheses, through all template calls

	maxRuleWork   = 16 << 20
	maxObjectWork = 48 << 20
	// minRuleWork is left to each rule of an object whose other rules used up its work.
	minRuleWork = 128 << 10

	maxRuleOutput   = 128 << 10
	maxObjectOutput = 512 << 10
	maxRunOutput    = 4 << 20
	outputOverhead  = 32 // counted for each output, beside its name and value

	maxAnnotationSize = 1024
	// maxAnnotationsSize is half of what the API server allows for all of a Node's.
	maxAnnotationsSize = 128 << 10

	maxMessages    = 100
	maxMessageSize = 500
	runTimeout     = 30 * time.Second
)

// stepWork is the cost of one comparison, one node of a template or one element of a list.
const stepWork = 16

var (
	errWork         = errors.New("it takes too much work; match fewer elements, or loop less")
	errValueSize    = errors.New("it builds too large a value; keep strings under 128 KiB, and lists under 2 MiB and 32 levels")
	errNesting      = errors.New("it nests or recurses over 200 levels deep; flatten it")
	errRuleOutput   = errors.New("it gives over 128 KiB; give fewer values")
	errObjectOutput = errors.New("the rules of its object give over 512 KiB; give fewer values")
	errRunOutput    = errors.New("all rules together give over 4 MiB; give fewer values")
)

// A budget is the work that is left. A unit is about one byte read or allocated.
type budget struct {
	ctx  context.Context
	left int
}

// spend takes nothing if there is too little, since that work is then not done.
func (b *budget) spend(work int) error {
	if work > b.left {
		return errWork
	}
	b.left -= work
	return b.ctx.Err()
}

// product multiplies sizes, and stops above every limit rather than overflow.
func product(factors ...int) int {
	p := 1.0
	for _, f := range factors {
		p *= float64(max(f, 0))
	}
	return int(min(p, 1<<40))
}
