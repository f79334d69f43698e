package nomad

import (
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzNomadNames(f *testing.F) {
	testenv.AddFacts(f)
	f.Fuzz(func(t *testing.T, key, _ string) {
		name := nomad{}.Name(key)
		if strings.HasPrefix(name, "unique.") != strings.HasPrefix(key, "unique.") || strings.Count(name, ".") != strings.Count(key, ".")+1 {
			t.Fatalf("%q loses its shape as %q", key, name)
		}
		for segment := range strings.SplitSeq(name, ".") {
			if !hclsyntax.ValidIdentifier(segment) {
				t.Fatalf("%q in %q is not an identifier", segment, name)
			}
		}
	})
}
