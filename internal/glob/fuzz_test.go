package glob

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAgreesWithRegexp(f *testing.F) {
	f.Add("cni.*.ready", "cni.a.b.ready")
	f.Add("a*a", "a")
	f.Add("*ab*b", "ab")
	f.Add("[é]?**", "[é]?\n")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		parts := strings.Split(pattern, "*")
		for i, part := range parts {
			parts[i] = regexp.QuoteMeta(part)
		}
		oracle, err := regexp.Compile(`(?s)^` + strings.Join(parts, ".*") + `$`)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		if got := Any([]string{pattern}, text); got != oracle.MatchString(text) {
			t.Fatalf("%q on %q gives %t", pattern, text, got)
		}
	})
}
