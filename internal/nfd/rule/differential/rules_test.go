package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	api "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/nodefeaturerule"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/validate"
	"sigs.k8s.io/yaml"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nfd/rule"
)

func marshal(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// An answer has the outputs, and the names of the rules that erred.
type answer struct {
	Outputs nfd.Outputs
	Erred   []string
}

// askNFD runs NFD's engine and its validation. What its master does around them cannot
// be imported, so that is written here, and the corpus checks it against a real master.
func askNFD(t *testing.T, rules []api.Rule, given nfd.Features) answer {
	t.Helper()
	var features api.Features
	if err := json.Unmarshal(marshal(t, given), &features); err != nil {
		t.Fatal(err)
	}
	a := answer{Outputs: nfd.NewOutputs()}
	all := &a.Outputs
	for _, r := range rules {
		out, err := nodefeaturerule.Execute(&r, &features, true)
		if err != nil {
			a.Erred = append(a.Erred, r.Name)
			continue
		}
		copyPrefixed(all.Labels, out.Labels)
		copyPrefixed(all.Annotations, out.Annotations)
		copyPrefixed(all.Resources, out.ExtendedResources)
		for _, taint := range out.Taints {
			if validate.Taint(&taint) == nil {
				added := nfd.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
				all.Taints = append(slices.DeleteFunc(all.Taints, func(old nfd.Taint) bool { return old.Compare(added) == 0 }), added)
			}
		}
		features.InsertAttributeFeatures("rule", "matched", out.Labels)
		features.InsertAttributeFeatures("rule", "matched", out.Vars)
	}
	references := map[string]string{}
	for name, feature := range features.Attributes {
		for element, value := range feature.Elements {
			references["@"+name+"."+element] = value
		}
	}
	for name, value := range all.Labels {
		if resolved, ok := references[value]; ok {
			all.Labels[name] = resolved
		}
	}
	maps.DeleteFunc(all.Labels, func(name, value string) bool { return validate.Label(name, value) != nil })
	maps.DeleteFunc(all.Annotations, func(name, value string) bool { return validate.Annotation(name, value) != nil })
	maps.DeleteFunc(all.Resources, func(name, value string) bool { return validate.ExtendedResource(name, value) != nil })
	slices.SortFunc(all.Taints, nfd.Taint.Compare)
	return a
}

// copyPrefixed copies the bare names first, so that the prefixed ones win.
func copyPrefixed(to, from map[string]string) {
	for name, value := range from {
		if !strings.Contains(name, "/") {
			to[api.FeatureLabelNs+"/"+name] = value
		}
	}
	for name, value := range from {
		if strings.Contains(name, "/") {
			to[name] = value
		}
	}
}

func askWhorl(t *testing.T, rules []api.Rule, features nfd.Features, asYAML bool) (a answer, dropped []string) {
	t.Helper()
	object := api.NodeFeatureRule{Spec: api.NodeFeatureRuleSpec{Rules: rules}}
	object.Kind, object.Name = "NodeFeatureRule", "generated"
	data := marshal(t, object)
	var err error
	if asYAML {
		if data, err = yaml.JSONToYAML(data); err != nil {
			t.Fatal(err)
		}
	}
	objects, _, err := rule.ParseObjects("generated", data)
	if err != nil {
		t.Fatalf("%v\n%s", err, data)
	}
	if a.Outputs, dropped, err = rule.Run(t.Context(), objects, features, nil); err != nil {
		t.Fatal(err)
	}
	for _, r := range rules {
		if slices.ContainsFunc(dropped, func(s string) bool { return strings.Contains(s, fmt.Sprintf("rule %q is dropped", r.Name)) }) {
			a.Erred = append(a.Erred, r.Name)
		}
	}
	return a, dropped
}

// agree returns the answer that both gave.
func agree(t *testing.T, seed int, rules []api.Rule, features nfd.Features) answer {
	t.Helper()
	want := askNFD(t, rules, features)
	got, dropped := askWhorl(t, rules, features, seed%20 == 0)
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("seed %d (-NFD +whorl):\n%s\nrules: %s\nfeatures: %s\ndropped: %q", seed, cmp.Diff(want, got), marshal(t, rules), marshal(t, features), dropped)
	}
	return want
}

func TestRules(t *testing.T) {
	t.Parallel()
	var total, matched, erred int
	for seed := range 10_000 {
		g := newGenerator(seed)
		var rules []api.Rule
		for i := range 1 + g.IntN(3) {
			rules = append(rules, g.rule(i))
		}
		a := agree(t, seed, rules, g.features())
		total, erred = total+len(rules), erred+len(a.Erred)
		for _, r := range rules {
			if a.Outputs.Labels[api.FeatureLabelNs+"/"+r.Name] != "" {
				matched++
			}
		}
	}
	missed := total - matched - erred
	t.Logf("of %d rules, %d matched, %d did not and %d erred", total, matched, missed, erred)
	if min(matched, missed, erred) < total/10 {
		t.Error("the generator makes too few rules with one of these results")
	}
}
