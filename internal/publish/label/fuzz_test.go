package label

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzLabels(f *testing.F) {
	testenv.AddFacts(f)
	f.Fuzz(func(t *testing.T, key, value string) {
		labels := Mapping{"whorl.node"}
		if name := labels.Name(key); name != "" && len(content.IsLabelKey(name)) > 0 {
			t.Fatalf("Kubernetes refuses the name %q", name)
		}
		if label := labels.Value(value); len(content.IsLabelValue(label)) > 0 || labels.Value(label) != label {
			t.Fatalf("the value %q is refused, or changes again", label)
		}
	})
}
