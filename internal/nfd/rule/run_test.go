package rule

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/nfd"
)

const prefix = featureNamespace + "/"

// largeFeatures has as many kernel options and PCI devices as a large server.
func largeFeatures() nfd.Features {
	f := nfd.NewFeatures()
	f.Attributes["system.name"] = nfd.Attributes{Elements: map[string]string{"nodename": "node-1"}}
	options := map[string]string{}
	for i := range 10_000 {
		options[fmt.Sprintf("SOME_KERNEL_OPTION_%d", i)] = "y"
	}
	f.Attributes["kernel.config"] = nfd.Attributes{Elements: options}
	var devices []nfd.Instance
	for i := range 500 {
		devices = append(devices, nfd.Instance{Attributes: map[string]string{"class": "0200", "vendor": "15b3", "device": fmt.Sprintf("%04x", i)}})
	}
	f.Instances["pci.device"] = nfd.Instances{Elements: devices}
	return f
}

// objectText has one rule on each line from the fifth, each written in flow style.
func objectText(name string, rules ...string) string {
	return fmt.Sprintf("kind: NodeFeatureRule\nmetadata: {name: %s}\nspec:\n  rules:\n  - %s\n", name, strings.Join(rules, "\n  - "))
}

func mustParse(t testing.TB, text string) []Object {
	t.Helper()
	objects, _, err := ParseObjects("rules.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func mustRun(t testing.TB, features nfd.Features, text string) (nfd.Outputs, []string) {
	t.Helper()
	outputs, dropped, err := Run(t.Context(), mustParse(t, text), features, nil)
	if err != nil {
		t.Fatal(err)
	}
	return outputs, dropped
}

func templateRule(text string) string {
	return fmt.Sprintf("{name: t, matchFeatures: [{feature: system.name}], labelsTemplate: %q}", text)
}

func TestOneBadOutputIsDroppedAlone(t *testing.T) {
	got, dropped := mustRun(t, nfd.Features{}, objectText("o",
		`{name: good, labels: {a: b}, taints: [{key: x.io/t, value: first, effect: NoSchedule}], extendedResources: {x.io/n: 2000}}`,
		`{name: bad, labels: {"c\e": "@no.such.thing"}, taints: [{key: x.io/t, value: "a b", effect: NoSchedule}], extendedResources: {x.io/m: -1}}`,
		`{name: erring, matchFeatures: [{feature: rule.matched, matchExpressions: {a: {op: Gt, value: [1]}}}]}`,
	))
	want := nfd.Outputs{
		Labels: map[string]string{prefix + "a": "b"}, Annotations: map[string]string{},
		Taints: []nfd.Taint{{Key: "x.io/t", Value: "first", Effect: "NoSchedule"}}, Resources: map[string]string{"x.io/n": "2k"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{
		`NodeFeatureRule "o", rule "erring" is dropped: feature "rule.matched": element "a": "b" is not a whole number; use In, InRegexp or type: version`,
		`NodeFeatureRule "o", rule "bad": label "feature.node.kubernetes.io/c\x1b" is dropped: "@no.such.thing" is not an attribute of this machine; match on it with Exists`,
		`NodeFeatureRule "o", rule "bad": extended resource "x.io/m" is dropped: the API server would refuse "-1"; give a whole number from 0 to 8Pi`,
		`NodeFeatureRule "o", rule "bad": taint "x.io/t" is dropped: the value "a b" is not valid; use ` + validText,
	}, dropped); diff != "" {
		t.Error(diff)
	}
}

// The answers for valid quantities are those of kube-apiserver 1.34.
func TestQuantities(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"x.io/r", "1.5Gi", "1536Mi"}, {"x.io/r", "2000m", "2"}, {"x.io/r", "1e3", "1e3"}, {"x.io/r", "1Pi", "1Pi"}, {"x.io/r", "1E", "1E"}, {"x.io/r", "0.9999", "1"},
		{"x.io/r", "0.5", ""}, {"x.io/r", "1Ei", ""}, {"x.io/r", "-1", ""}, {"x.io/r", "", ""}, {"x.io/r", "1e-999999999", ""}, {"x.io/r", "1e99999999999999999999", ""},
		{prefix + "r", "0.5", "500m"}, {prefix + "r", "-0.5", ""},
	} {
		if got, err := canonicalQuantity(c.name, c.value); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s=%s is %q (%v), want %q", c.name, c.value, got, err, c.want)
		}
	}
}

func TestWorkerLabelsArePrefixedAndLiteral(t *testing.T) {
	labels := map[string]string{"a": "1", "b": "bare", prefix + "b": "prefixed", "c": "@system.name.nodename"}
	got, dropped, err := Run(t.Context(), nil, largeFeatures(), labels)
	if diff := cmp.Diff(map[string]string{prefix + "a": "1", prefix + "b": "prefixed"}, got.Labels); diff != "" || len(dropped) != 1 || err != nil {
		t.Error(diff, dropped, err)
	}
}

func TestEndedContextGivesNoOutputs(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	objects := mustParse(t, objectText("o", "{labels: {a: b}}"))
	if got, _, err := Run(ctx, objects, nfd.Features{}, map[string]string{"c": "d"}); !errors.Is(err, context.Canceled) || got.Labels != nil {
		t.Errorf("Run gave %v, %v", got, err)
	}
	if got, dropped := RunCustom(ctx, objects[0].rules, nfd.Features{}); got != nil || len(dropped) != 1 {
		t.Errorf("RunCustom gave %v, %v", got, dropped)
	}
}

func TestRunsShareObjects(t *testing.T) {
	objects := mustParse(t, objectText("o", templateRule(`a={{ range until 100 }}{{ end }}{{ dict "b" 1 "a" 2 "c" 3 | keys | join "" }}`)))
	features := largeFeatures()
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			if got, dropped, err := Run(t.Context(), objects, features, nil); got.Labels[prefix+"a"] != "abc" {
				t.Error(got, dropped, err)
			}
		})
	}
	runs.Wait()
}

func TestRunCustom(t *testing.T) {
	rules, err := ParseCustom("custom.d/a", []byte(`
- vars: {nic: yes}
  matchFeatures: [{feature: pci.device, matchExpressions: {vendor: 15b3, class: ["0200"], device: }}]
- name: second
  labels: {fast: on, version: 1.10, node: "@system.name.nodename"}
  matchFeatures: [{feature: rule.matched, matchExpressions: [nic=true]}]
`))
	if err != nil {
		t.Fatal(err)
	}
	labels, dropped := RunCustom(t.Context(), rules, largeFeatures())
	if diff := cmp.Diff(map[string]string{"fast": "true", "version": "1.1"}, labels); diff != "" {
		t.Error(diff)
	}
	if len(dropped) != 1 || !strings.HasPrefix(dropped[0], `custom.d/a, rule "second": label "node" is dropped`) {
		t.Error(dropped)
	}
}
