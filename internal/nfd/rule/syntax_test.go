package rule

import (
	"strings"
	"testing"
)

func TestASlipIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string][2]string{
		"```yaml\nkind: NodeFeatureRule\n```\n":                          {"f:1: ", "remove the Markdown fence"},
		"kind: NodeFeatureRule\nmetadata:\n\tname: a\n":                  {"f:3: ", "indent with spaces, not tabs"},
		"# a\napiVersion:\u00a0v1\nkind: NodeFeatureRule\n":              {"f:2: ", "(U+00A0) with a plain one"},
		"kind: nodefeaturerule\n":                                        {"f:1: ", "write NodeFeatureRule"},
		"apiVersion: nfd.k8s-sigs.io/v1alpha1\nkind: NodeFeatureRules\n": {"f:1: ", "write NodeFeatureRule"},
	} {
		if _, _, err := ParseObjects("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want[0]) || !strings.HasSuffix(err.Error(), want[1]) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, warnings, err := ParseObjects("f", []byte("apiVersion: nfd.k8s-sigs.io/v1alpha1\nkind: NodeFeatureGroup\n")); err != nil || len(warnings) != 1 {
		t.Errorf("another of NFD's kinds: got %q, %v", warnings, err)
	}
}
