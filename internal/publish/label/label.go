// Package label turns facts into Kubernetes labels.
package label

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	maxLabelLength  = 63
	labelHashBytes  = 4
	labelSeparators = "-_."
	migPrefix       = "gpu.mig."
)

// Mapping names facts as Kubernetes labels under a domain.
type Mapping struct{ Domain string }

// Name returns a fact's label key, or "" if it can have none.
func (l Mapping) Name(key string) string {
	if strings.HasPrefix(key, migPrefix) {
		// As "-", the profile 1g.24gb+me would get the name of 1g.24gb-me, which is another.
		key = strings.ReplaceAll(key, "+", ".")
	}
	name := Text(key)
	if name == "" {
		return ""
	}
	return l.Domain + "/" + name
}

// Value returns a fact's value as a label's.
func (Mapping) Value(value string) string { return Text(value) }

// Text makes text fit the rule that a label's name and value share. Selectors
// depend on the result, so it must never change.
func Text(text string) string {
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

// DefaultDomain is the default of label_domain.
const DefaultDomain = "whorl.node"

// ParseDomain accepts what Kubernetes does as a label's prefix.
func ParseDomain(text string) (string, error) {
	valid := len(text) <= 253
	for part := range strings.SplitSeq(text, ".") {
		valid = valid && setting.MadeOf(part, setting.LowerAndDigits+"-") && part == strings.Trim(part, "-")
	}
	if !valid {
		return "", fmt.Errorf("cannot be %q; write a DNS name in lower case, such as %q", text, DefaultDomain)
	}
	return text, nil
}
