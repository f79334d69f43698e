package publish

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func addFacts(f *testing.F) {
	f.Add("gpu.0.model", "NVIDIA TITAN X (Pascal)")
	f.Add("unique.é..-a/b", "\"$(x)` \\\\\" \nX=\"\xff")
	f.Add(strings.Repeat("k.", 40), strings.Repeat("v-", 40))
	f.Add("", "")
}

func FuzzEnvFileRoundTrip(f *testing.F) {
	addFacts(f)
	f.Fuzz(func(t *testing.T, key, value string) {
		env := file{env: true}
		want := map[string]string{env.name(key): env.value(value), "Z": "z"}
		data := env.render(want)
		if got := env.parse(data); !maps.Equal(got, want) || strings.Count(string(data), "\n") != len(want) {
			t.Fatalf("%q is written as %q, and read as %q", want, data, got)
		}
	})
}

func FuzzNFDFileRoundTrip(f *testing.F) {
	addFacts(f)
	path := filepath.Join(f.TempDir(), "features")
	f.Fuzz(func(t *testing.T, key, value string) {
		nfd := &nfdTarget{labelMapping: labelMapping{"whorl.node"}, path: path}
		want := map[string]string{nfd.name("k" + key): nfd.value(value)}
		testenv.Must(t, nfd.write(t.Context(), nil, want))
		if got, err := nfd.held(t.Context()); err != nil || nfd.foreign || !maps.Equal(got, want) {
			t.Fatalf("%q is read as %q, %v", want, got, err)
		}
	})
}

func FuzzLabels(f *testing.F) {
	addFacts(f)
	f.Fuzz(func(t *testing.T, key, value string) {
		labels := labelMapping{"whorl.node"}
		if name := labels.name(key); name != "" && len(content.IsLabelKey(name)) > 0 {
			t.Fatalf("Kubernetes refuses the name %q", name)
		}
		if label := labels.value(value); len(content.IsLabelValue(label)) > 0 || labels.value(label) != label {
			t.Fatalf("the value %q is refused, or changes again", label)
		}
	})
}

func FuzzNomadNames(f *testing.F) {
	addFacts(f)
	f.Fuzz(func(t *testing.T, key, _ string) {
		name := nomad{}.name(key)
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
