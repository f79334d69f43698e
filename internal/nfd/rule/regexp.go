package rule

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"strings"
	"unicode"
)

// A match takes at most one step for each instruction and byte, and most take far fewer.
const regexpStepsPerUnit = 8

var errRegexpSize = errors.New("a regexp is too large, or there are too many; shorten them, or use In")

// payForRegexp spends what compiling will cost, and returns the steps for each byte matched.
// Go alone lets a short pattern compile to 128 MB.
func payForRegexp(b *budget, pattern string) (int, error) {
	// \pL is a table of some 5 KB, and (?i) visits every character in a range.
	work := 32*len(pattern) + 16<<10*strings.Count(strings.ToLower(pattern), `\p`)
	wide := strings.Contains(pattern, `\x{`) || strings.ContainsFunc(pattern, func(r rune) bool { return r > unicode.MaxASCII })
	if wide && strings.Contains(pattern, "(?") {
		work += 512 << 10 * strings.Count(pattern, "-")
	}
	if len(pattern) > maxPatternSize || b.spend(work) != nil {
		return 0, errRegexpSize
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0, fmt.Errorf("%w; use Go's regexp syntax", err)
	}
	size := instructions(tree)
	if b.spend(product(size, 128)) != nil {
		return 0, errRegexpSize
	}
	// Each step may copy the position of every group.
	return product(size, 1+tree.MaxCap()/16), nil
}

// instructions estimates the size of the compiled program.
func instructions(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)
	if re.Op == syntax.OpCharClass {
		size = 1 + len(re.Rune)/16
	}
	for _, sub := range re.Sub {
		size += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		return product(size, max(re.Min, re.Max, 1))
	}
	return size
}
