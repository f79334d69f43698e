package differential

import (
	"fmt"
	"strings"
	"testing"

	api "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// agreeOn compares what a template prints, and is false if it erred in both.
func agreeOn(t *testing.T, seed int, text string) bool {
	t.Helper()
	features := nfd.NewFeatures()
	features.Attributes["x.a"] = nfd.Attributes{Elements: map[string]string{"a": "1", "b": "Two Words"}}
	terms := api.FeatureMatcher{{Feature: "x.a", MatchName: &api.MatchExpression{Op: api.MatchExists}}}
	// Few outputs are valid labels, so a second rule takes the digest of a var.
	rules := []api.Rule{
		{Name: "print", MatchFeatures: terms, VarsTemplate: "out=<" + text + ">"},
		{
			Name:           "digest",
			MatchFeatures:  api.FeatureMatcher{{Feature: "rule.matched", MatchName: &api.MatchExpression{Op: api.MatchExists}}},
			LabelsTemplate: "digest={{ toJson . | sha1sum }}",
		},
	}
	return len(agree(t, seed, rules, features).Erred) == 0
}

func TestTemplateSyntax(t *testing.T) {
	t.Parallel()
	for i, text := range []string{
		`{{ define "rule" }}[{{ . }}]{{ end }}{{ template "rule" 1 }}{{ template "rule" }}{{ block "u" .x }}{{ len .a }}{{ end }}`,
		`{{ define "t" }}{{ if gt . 0 }}{{ . }}{{ template "t" (sub . 1) }}{{ end }}{{ end }}{{ template "t" 20 }}`,
		`{{ range 3 }}{{ . }}{{ end }}{{ range $i := until 9 }}{{ if eq $i 2 }}{{ break }}{{ end }}{{ $i }}{{ end }}`,
		`{{ range list }}a{{ else }}b{{ end }}{{ range $k, $v := dict "b" 1 "a" 2 }}{{ $k }}{{ $v }}{{ end }}{{ range first list }}c{{ end }}`,
		`{{ with 0 }}a{{ else with 1 }}{{ . }}{{ end }}{{ if false }}{{ else if 1 }}b{{ end }} {{- /* c */ -}} d`,
		`{{ first list }} {{ .x }} {{ 1.5 }} {{ 'a' }} {{ 2i }} {{ true }} {{ print nil }} {{ $x := 1 }}{{ $x = 2 }}{{ $x }}`,
		`{{ eq (first list) nil }} {{ 1 | eq 1 }} {{ eq (len .x) 3 1 }} {{ ne $.x nil }} {{ and 0 (fail "x") }} {{ or 0 "b" }}`,
		`{{ $d := dict }}{{ $l := list $d }}{{ $_ := set $d "a" 1 }}{{ $l }} {{ keys $d }} {{ values $d }} {{ dig "a" 0 $d }}`,
		`{{ printf "%05d %-4s|%*d %[1]x %%" 42 "a" 3 1 }} {{ html "<" }} {{ js "'" }} {{ urlquery "a b" }} {{ slice (list 1 2 3) 1 }}`,
		`{{ seq 3 }} {{ seq 5 -2 1 }} {{ untilStep 0 9 4 }} {{ repeat 2 "ab" }} {{ indent 2 "a" }} {{ without (list 1 2) 1 }} {{ chunk 2 (until 3) }}`,
		`{{ regexMatch "(" "a" }} {{ regexSplit "b" "abc" -1 }} {{ regexFindAll "." "ab" -1 }} {{ regexReplaceAll "(a)" "ab" "$1$1" }}`,
		`{{ (toDate "01/02/2006" "03/04/2021").Format "2006" }} {{ "06" | (toDate "2006" "2021").Format }} {{ fromJson "[1,{}]" | toJson }}`,
		`{{ $v := semver "v1.02-a+b" }}{{ $v }} {{ $v.Major }} {{ $v.Minor }} {{ $v.Prerelease }} {{ $v.Metadata }} {{ $v.Original }} {{ semver "2" | $v.Compare }}`,
	} {
		if !agreeOn(t, i, text) {
			t.Errorf("%s erred in both", text)
		}
	}
}

func (g generator) constraint() string {
	bound := func() string {
		parts := g.some(1+g.IntN(3), func() string { return g.pick("0", "0", "1", "1", "2", "02", "x", "*") })
		return g.pick("", "", "v") + strings.Join(parts, ".") + g.pick("", "", "", "", "-0", "-rc.1")
	}
	if g.oneIn(8) {
		return bound() + " - " + bound() + g.pick("", " !=1", " || 2 - 3")
	}
	one := func() string {
		return g.pick("", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^", "^", "==") + g.pick("", " ") + bound()
	}
	return strings.Join(g.some(1+g.IntN(4)/3, one), g.pick(" ", ",", ", ", " || "))
}

// TestTemplateFunctions covers the functions that are whorl's own, or differ between slim-sprig and Sprig.
func TestTemplateFunctions(t *testing.T) {
	t.Parallel()
	const cases = 3000
	erred := 0
	for seed := range cases {
		g := newGenerator(seed)
		number := func() string {
			return g.pick("1", "3", "-7", "0.1", "0.2", "2.5", "true", `"12"`, `"010"`, `"08"`, `"0x10de"`, `"2.0"`, `"2.5"`, `"1_0"`, `"x"`, `""`, "nil")
		}
		var text string
		switch seed % 6 {
		case 0:
			text = g.pick("add", "sub", "mul", "div", "mod", "max", "min", "addf", "subf", "mulf", "divf") + " " + number() + " " + number()
		case 1:
			text = g.pick("int", "int64", "add1", "add1f", "float64", "ceil", "floor", "toString") + " " + number()
			if g.oneIn(2) {
				text = fmt.Sprintf("%s %q", g.pick("snakecase", "kebabcase", "camelcase", "nospace", "sha512sum"), g.pick("NVIDIA H100 80GB", "HTTPServer", "a_b-c", " a\tb ", ""))
			}
		default:
			text = fmt.Sprintf("semverCompare %q %q", g.constraint(), g.version())
		}
		if !agreeOn(t, seed, "{{ "+text+" }}") {
			erred++
		}
	}
	if erred > cases/3 {
		t.Errorf("%d of %d templates erred in both", erred, cases)
	}
}
