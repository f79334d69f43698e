package rules

import (
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/whorl-agent/whorl/internal/setting"
)

const digits = "0123456789"

// keyOf joins a reference into one flat key, since cpu.numcores is both a value and a parent.
func (e *Expression) keyOf(traversal hcl.Traversal) string {
	parts := []string{traversal.RootName()}
	for _, step := range traversal[1:] {
		switch s := step.(type) {
		case hcl.TraverseAttr:
			parts = append(parts, s.Name)
		case hcl.TraverseIndex:
			if isText(s.Key) {
				parts = append(parts, s.Key.AsString())
			} else { // as written, since 007 and 1e5 are no numbers here
				parts = append(parts, strings.Trim(e.textOf(s.SrcRange), ".[] \t\n"))
			}
		}
	}
	return strings.Join(parts, ".")
}

// spell returns a key as an expression must have it.
func spell(key string) string {
	parts := strings.Split(key, ".")
	text, afterNumber := parts[0], false
	for _, part := range parts[1:] {
		number := setting.MadeOf(part, digits)
		if hclsyntax.ValidIdentifier(part) || number && !afterNumber {
			text += "." + part
		} else {
			text += "[" + strconv.Quote(part) + "]"
		}
		afterNumber = number
	}
	return text
}

// respell returns the dotted word at an offset, and how to write it if it cannot parse.
func respell(text string, offset int) (word, rewritten string) {
	const ends = " \t\n()[]{},=!<>&|?\"$;"
	offset = min(offset, len(text))
	word = text[strings.LastIndexAny(text[:offset], ends)+1:]
	if end := strings.IndexAny(word, ends); end >= 0 {
		word = word[:end]
	}
	root, _, dotted := strings.Cut(word, ".")
	switch {
	case !dotted || strings.HasSuffix(word, ".") || strings.Contains(word, ".."):
	case setting.MadeOf(root, digits):
		return word, strconv.Quote(word) // such as a version
	case hclsyntax.ValidIdentifier(root) && spell(word) != word:
		return word, spell(word)
	}
	return word, ""
}
