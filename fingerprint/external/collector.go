package external

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/whorl-agent/whorl/fingerprint"
)

// The limits on one run. Its output is capped too, by package subprocess.
const (
	maxFacts    = 10_000
	maxKey      = 512 // bytes, without the fingerprinter's name
	maxValue    = 64 << 10
	maxNesting  = 32
	maxWarnings = 10
)

const (
	keyPunctuation = "_-/:@+"
	keyRule        = "use letters, digits and " + keyPunctuation + " in a key, with single dots between its parts"
)

// collector puts what a program printed under that program's name.
type collector struct {
	damaged bool // the output held a NUL or bytes that are not UTF-8

	name     string
	facts    map[string]string
	warnings []string
	unshown  int // warnings past maxWarnings
}

func (c *collector) add(line int, key, value string) error {
	switch {
	case len(key) > maxKey:
		return longKey(line, key)
	case len(value) > maxValue:
		return fmt.Errorf("line %d: the value of %s is over the limit of %d KiB; print a shorter one", line, excerpt(key), maxValue>>10)
	case !validKey(key):
		c.warn(line, excerpt(key)+" is left out; "+keyRule)
		return nil
	}
	owned := c.name + "." + key
	if rest, unique := strings.CutPrefix(key, "unique."); unique {
		owned = "unique." + c.name + "." + rest
	}
	if earlier, repeated := c.facts[owned]; repeated && earlier != value {
		c.warn(line, excerpt(key)+" is printed again with another value, and the last one wins; print it once")
	}
	c.facts[owned] = value
	if len(c.facts) > maxFacts {
		return fmt.Errorf("line %d: more than the limit of %d facts; print fewer", line, maxFacts)
	}
	return nil
}

func (c *collector) warn(line int, problem string) {
	if len(c.warnings) == maxWarnings {
		c.unshown++
		return
	}
	c.warnings = append(c.warnings, fmt.Sprintf("line %d: %s", line, problem))
}

func (c *collector) result() fingerprint.Result {
	result := fingerprint.Result{Facts: c.facts, Warnings: c.warnings}
	if c.unshown > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("and %d more", c.unshown))
	}
	return result
}

func longKey(line int, key string) error {
	return fmt.Errorf("line %d: key %s is over the limit of %d bytes; print a shorter one", line, excerpt(key), maxKey)
}

func validKey(key string) bool {
	odd := func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && !strings.ContainsRune(keyPunctuation, r)
	}
	for part := range strings.SplitSeq(key, ".") {
		if part == "" || strings.ContainsFunc(part, odd) {
			return false
		}
	}
	return true
}

// excerpt quotes the start of a program's text for a message.
func excerpt(text string) string {
	const length = 60
	if len([]rune(text)) > length {
		return fmt.Sprintf("%.*q...", length, text)
	}
	return fmt.Sprintf("%q", text)
}
