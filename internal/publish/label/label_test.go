package label

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"pgregory.net/rapid"
)

func TestLabelText(t *testing.T) {
	long := strings.Repeat("x", 70)
	for text, want := range map[string]string{
		"NVIDIA TITAN X (Pascal)": "NVIDIA-TITAN-X-Pascal",
		"gpu.0.model":             "gpu.0.model",
		"1g.10gb+me":              "1g.10gb-me",
		"a--b":                    "a--b",
		"_a, \n\xffé/b.":          "a-b",
		"日本":                      "",
		long[:63]:                 long[:63],
		long:                      long[:54] + "-c71bd109",
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
	if Text(long+"a") == Text(long+"b") {
		t.Error("two long texts share a label")
	}
}

func TestOnlyAMIGProfilesPlusBecomesADot(t *testing.T) {
	mapping := Mapping{"d"}
	for key, want := range map[string]string{
		"gpu.mig.1g.24gb+me.count":     "d/gpu.mig.1g.24gb.me.count",
		"gpu.mig.1g.24gb-me.count":     "d/gpu.mig.1g.24gb-me.count",
		"gpu.mig.1g.24gb+me.all.count": "d/gpu.mig.1g.24gb.me.all.count",
		"gpu.mig.2g.48gb+gfx.count":    "d/gpu.mig.2g.48gb.gfx.count",
		"meta.1g.24gb+me":              "d/meta.1g.24gb-me",
	} {
		if got := mapping.Name(key); got != want {
			t.Errorf("Name(%q) = %q, want %q", key, got, want)
		}
	}
	if got := mapping.Value("6.1.0+rpt"); got != "6.1.0-rpt" {
		t.Errorf("a value's plus gives %q", got)
	}
}

func TestKubernetesAcceptsEveryLabel(t *testing.T) {
	mapping := Mapping{"whorl.node"}
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[aZ0._ /-]{50,90}`)).Draw(t, "text")
		problems := content.IsLabelValue(mapping.Value(text))
		if name := mapping.Name(text); name != "" {
			problems = append(problems, content.IsLabelKey(name)...)
		}
		if len(problems) > 0 {
			t.Fatal(problems)
		}
	})
}
