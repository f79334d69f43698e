package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const (
	maxLabelLength  = 63
	labelHashBytes  = 4
	labelSeparators = "-_."
)

// labelMapping names facts as Kubernetes labels under a domain.
type labelMapping struct{ domain string }

func (l labelMapping) name(key string) string {
	name := labelText(key)
	if name == "" {
		return ""
	}
	return l.domain + "/" + name
}

func (labelMapping) value(value string) string { return labelText(value) }

// labelText makes text fit the rule that a label's name and value share. Selectors
// depend on the result, so it must never change.
func labelText(text string) string {
	label := strings.Trim(strings.Join(strings.FieldsFunc(text, refusedInLabel), "-"), labelSeparators)
	if len(label) <= maxLabelLength {
		return label
	}
	sum := sha256.Sum256([]byte(text))
	suffix := "-" + hex.EncodeToString(sum[:labelHashBytes])
	return strings.TrimRight(label[:maxLabelLength-len(suffix)], labelSeparators) + suffix
}

func refusedInLabel(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune(labelSeparators, r)
}
