package rule

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/whorl-agent/whorl/internal/nfd"
)

func TestFilesAsUsersSaveThem(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for name, save := range map[string]func(string) string{
		"BOM and CRLF":    func(text string) string { return "\ufeff" + crlf(text) },
		"empty documents": func(text string) string { return "---\n# nothing\n---\n" + text + "\n---\n" },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(text))
			return text
		},
	} {
		t.Run(name, func(t *testing.T) { checkCorpus(t, save) })
	}
}

func TestFormsOfObject(t *testing.T) {
	const item = `"metadata": {"name": "o", "managedFields": [{"fieldsV1": {"f:spec": {".": {}}}}]}, "spec": {"rules": [{"labels": {"a": "0200"}}]}`
	for name, text := range map[string]string{
		"JSON":          `{"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeatureRule", ` + item + `}`,
		"JSON only":     `{"kind": "NodeFeatureRule", "status": "\ud83d\ude00` + "\x7f" + `", ` + item + `}`,
		"OpenShift":     "apiVersion: nfd.openshift.io/v1alpha1\n" + objectText("o", "{labels: {a: '0200'}}"),
		"List":          "kind: List\nitems:\n- {kind: NodeFeatureRule, " + item + "}",
		"typed list":    `{"kind": "NodeFeatureRuleList", "items": [{` + item + `}]}`,
		"unquoted":      objectText("o", "{labels: {a: 0200, unset: }}"),
		"alias, merge":  objectText("o", "{vars: &v {a: '0200'}}", "&r {labels: {a: first}}", "{<<: [*r], labels: *v}"),
		"order by name": objectText("b", "{labels: {a: '0200'}}") + "---\n" + objectText("a", "{labels: {a: first}}"),
	} {
		got, dropped := mustRun(t, nfd.Features{}, text)
		if diff := cmp.Diff(map[string]string{prefix + "a": "0200"}, got.Labels); diff != "" || len(dropped) > 0 {
			t.Errorf("%s: %s %q", name, diff, dropped)
		}
	}
}

func TestOtherKindsAreSkipped(t *testing.T) {
	objects, warnings, err := ParseObjects("f", []byte("# rules\nkind: ConfigMap\ndata: {}\n---\n"+objectText("o", "{}")))
	want := []string{`f:2: an object of kind "ConfigMap" is skipped; only NodeFeatureRule is read`}
	if len(objects) != 1 || !slices.Equal(warnings, want) || err != nil {
		t.Error(objects, warnings, err)
	}
}

// faultyObjects maps a file to how its error begins.
func faultyObjects() map[string]string {
	term := func(expression string) string {
		return objectText("o", "{}", "{matchFeatures: [{feature: a.b, matchExpressions: {c: "+expression+"}}]}")
	}
	return map[string]string{
		objectText("o", "{matchFeature: []}"):                   `f:5: a rule has no field "matchFeature"`,
		objectText("o", "{labels: [a]}"):                        `f:5: labels cannot be a list`,
		objectText("o", "{labels: {a: 1, a: 2}}"):               `f:5: "a" is in labels twice`,
		objectText("o", "labelsTemplate: {{ .a }}"):             `f:5: labelsTemplate cannot be a mapping`,
		objectText("o", "{matchFeatures: [{}]}"):                `f:5: the entry names no feature`,
		objectText("o", "&r {<<: *r}"):                          `f:5: << merges a mapping into itself`,
		objectText("o", "{name: caf\xe9}"):                      `f:5: invalid`,
		objectText("o", "{}") + "\tx: y":                        `f:6: found character that cannot start any token`,
		objectText("o", "{}") + objectText("p", "{}"):           `f:6: "kind" is in the object twice`,
		objectText("o", "{}") + "---\n" + objectText("o", "{}"): `f:7: the object at line 1 is also named "o"`,
		objectText("", "{}"):                                    `f:1: the object has no name`,
		"apiVersion: v2\n" + objectText("o", "{}"):              `f:1: the apiVersion "v2" is unknown`,
		term("{op: in}"):                                        `f:6: there is no op "in"`,
		term(""):                                                `f:6: there is no op ""`,
		term("[a]"):                                             `f:6: an expression cannot be a list`,
		term("{op: In, value: a}"):                              `f:6: value cannot be "a"`,
		"- name: a worker's rule":                               `f:1: a document cannot be a list`,
		"spec: {}":                                              `f:1: the object has no kind`,
		"{\n\"kind\": \"NodeFeatureRule\",\n\"rules\": []}":     `f:3: the object has no field "rules"`,
	}
}

func TestErrorsNameFileLineAndRemedy(t *testing.T) {
	faults := faultyObjects()
	faults[strings.Repeat("#", maxFileSize+1)] = "f:1: it has over 2 MiB"
	faults["["+strings.Repeat("1,", maxJSONValues)+"1]"] = "f:1: it has over 200000 values"
	faults[objectText("o", slices.Repeat([]string{"{}"}, maxRules+1)...)] = "f:5: there are over 5000 rules"
	many := func(alias string) string { return strings.Repeat(", *"+alias, 999) }
	faults[objectText("o", fmt.Sprintf("{matchAny: [&b {matchFeatures: [&t {feature: a.b, matchName: {op: In, value: [&v a%s]}}%s]}%s]}", many("v"), many("t"), many("b")))] = "f:5: there are too many values"
	for text, want := range faults {
		if _, _, err := ParseObjects("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("%.200s\ngave %v, want %s", text, err, want)
		}
	}
}

func TestCustomErrors(t *testing.T) {
	for text, want := range map[string]string{
		"- name: a\n  taints: []": `f:2: a rule has no field "taints"`,
		"name: a":                 `f:1: the rules cannot be a mapping`,
		"- matchFeatures:\n  - matchName: {op: Ge, value: 1}": `f:2: there is no op "Ge"`,
		"- matchFeatures:\n  - matchName: {op: Gt, value: x}": `f:2: "x" is not a whole number`,
	} {
		if _, err := ParseCustom("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %s", text, err, want)
		}
	}
}

func fuzzFeatures() nfd.Features {
	f := nfd.NewFeatures()
	f.Flags["a.b"] = nfd.Flags{Elements: map[string]struct{}{"c": {}}}
	f.Attributes["system.name"] = nfd.Attributes{Elements: map[string]string{"nodename": "1.2"}}
	f.Instances["a.b"] = nfd.Instances{Elements: []nfd.Instance{{Attributes: map[string]string{"c": "1"}}}}
	return f
}

var placed = regexp.MustCompile(`^f:\d+: [^\n]+; [^\n]+$`)

func FuzzObjects(f *testing.F) {
	for text := range faultyObjects() {
		f.Add(text)
	}
	f.Add(objectText("o", `{labels: {a: "@system.name.nodename"}, extendedResources: {b: 1e3}, taints: [{key: a.b/c, effect: NoExecute}],
      matchAny: [{matchFeatures: [{feature: a.b, matchExpressions: {c: {op: GeLe, value: [1, v2], type: version}}}]}]}`))
	f.Add(`{"kind": "List", "items": [null, {"kind": "NodeFeatureRule", "metadata": {"name": "o"}, "spec": {"rules": [null]}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		objects, _, err := ParseObjects("f", []byte(text))
		if err != nil && !placed.MatchString(err.Error()) {
			t.Fatalf("the error lacks a place or a remedy: %v", err)
		}
		if _, _, err := Run(t.Context(), objects, fuzzFeatures(), nil); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzCustom(f *testing.F) {
	f.Add("- labels: {a: yes}\n  matchFeatures: [{feature: a.b, matchExpressions: [c, c=1], matchName: [c]}]")
	f.Add("- matchAny: [{matchFeatures: [{feature: a.b, matchExpressions: {c: , d: 1.5, e: {op: InRegexp, value: .}}}]}]")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := ParseCustom("f", []byte(text))
		if err != nil && !placed.MatchString(err.Error()) {
			t.Fatalf("the error lacks a place or a remedy: %v", err)
		}
		if labels, dropped := RunCustom(t.Context(), rules, fuzzFeatures()); labels == nil {
			t.Fatal(dropped)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	f.Add(`{{ define "a" }}{{ . }}{{ end }}{{ range $i, $v := until 3 }}a{{ $i }}={{ template "a" $v }}{{ "\n" }}{{ else }}{{ end }}`)
	f.Add(`a={{ with $d := dict "a" (list 1) }}{{ set $d "b" 2 | toJson | printf "%5.2q" | eq "a" }}{{ end }}`)
	f.Add(`a={{ semverCompare "^1.x || 2 - 3" "1.2" }}{{ (semver "1").Major | mulf 2.5 }}{{ regexFind "a+" "b" }}`)
	f.Add(`{{ define "(rule)" }}a=b{{ end }}`)
	f.Add(`{{ range 1 }}{{ len (1 | print).A }}{{ end }}`)
	f.Fuzz(func(t *testing.T, text string) {
		b := &budget{t.Context(), maxRuleWork}
		room := maxRuleOutput
		values := map[string]string{}
		err := compileTemplate(b, text, templateFuncs).expand(b, templateData{"a": {"b": {{"Name": "c"}}}}, values, &room)
		if err == nil && room != maxRuleOutput-textSize(values) {
			t.Fatalf("%d bytes are left after %v", room, values)
		}
	})
}
