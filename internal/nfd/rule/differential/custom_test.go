package differential

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	api "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	worker "sigs.k8s.io/node-feature-discovery/source/custom/api"
	"sigs.k8s.io/yaml"

	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

func (g generator) customRule() string {
	scalar := func() string {
		return g.pick("1", "2", `"1"`, "a", "true", "yes", "n", "Off", "010", "08", "0x2", "1.0", "1.10", `""`, "'yes'")
	}
	expression := func() string {
		return g.pick(scalar(), scalar(), "null", "{}", `["1", a]`, "[]", "{op: Exists}", "{op: In, value: "+scalar()+"}", `{op: NotIn, value: ["1"]}`,
			"{op: Gt, value: "+scalar()+"}", `{op: GtLt, value: ["0", "3"]}`, `{op: Ge, value: ["1"]}`, `{op: Lt, value: ["2"], type: version}`, "{OP: IsTrue}")
	}
	matcher := g.pick(
		fmt.Sprintf("matchExpressions: {%s: %s}", g.element(), expression()),
		fmt.Sprintf("matchExpressions: [%q, %q]", g.element(), g.element()+"="+g.integer()),
		"matchName: "+expression(),
	)
	return fmt.Sprintf("- name: r\n  %s: {%s: %s}\n  matchFeatures:\n  - feature: %s\n    %s\n",
		g.pick("labels", "labels", "labels", "Labels", "vars", g.pick("vars", "annotations")), g.element(), scalar(), g.pick("x.f", "x.a", "y.i", "rule.matched"), matcher)
}

func TestCustomRules(t *testing.T) {
	t.Parallel()
	const cases = 2000
	labelled := 0
	for seed := range cases {
		g := newGenerator(seed)
		text, features := strings.Join(g.some(2, g.customRule), ""), g.features()
		var written []worker.Rule
		refusal := yaml.UnmarshalStrict([]byte(text), &written)
		rules, err := rule.ParseCustom("custom", []byte(text))
		if (refusal == nil) != (err == nil) {
			t.Fatalf("seed %d: NFD says %v, and whorl %v\n%s", seed, refusal, err, text)
		}
		if err != nil {
			continue
		}
		converted := make([]api.Rule, len(written))
		for i := range written {
			if err := worker.ConvertRuleToV1alpha1(&written[i], &converted[i]); err != nil {
				t.Fatal(err)
			}
		}
		labels, _ := rule.RunCustom(t.Context(), rules, features)
		got := map[string]string{}
		copyPrefixed(got, labels)
		if diff := cmp.Diff(askNFD(t, converted, features).Outputs.Labels, got); diff != "" {
			t.Fatalf("seed %d (-NFD +whorl):\n%s\n%s\nfeatures: %s", seed, diff, text, marshal(t, features))
		}
		labelled += min(len(labels), 1)
	}
	if labelled < cases/10 {
		t.Errorf("only %d of %d lists gave a label", labelled, cases)
	}
}
