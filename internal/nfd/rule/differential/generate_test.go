package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	api "sigs.k8s.io/node-feature-discovery/api/nfd/v1alpha1"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// A generator draws from few names and values, so that rules often match and clash.
type generator struct{ *rand.Rand }

func newGenerator(seed int) generator { return generator{rand.New(rand.NewPCG(uint64(seed), 14))} }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }
func (g generator) oneIn(n int) bool              { return g.IntN(n) == 0 }

func (g generator) element() string { return g.pick("a", "b", "c", "1", "2") }
func (g generator) integer() string { return g.pick("0", "1", "2", "3", "-1", "08", "+2", "10") }

func (g generator) version() string {
	if g.oneIn(12) {
		return g.pick("", "v", "1.", "1..2", "1.2.3.4", "5.14.0-el9.x86_64", "1.0-01", "1.0-", "1+", "V1", "+1", "18446744073709551616")
	}
	number := func() string { return g.pick("0", "0", "1", "1", "2", "02") }
	text := g.pick("", "", "v") + number()
	for range g.IntN(3) {
		text += "." + number()
	}
	return text + g.pick("", "", "", "", "-0", "-rc.1", "-1021-aws", "+b.01", "-a+b-c")
}

func (g generator) value() string {
	switch g.IntN(4) {
	case 0:
		return g.pick("true", "false", "True", "", "a", "b", "a b")
	case 1:
		return g.version()
	}
	return g.integer()
}

func (g generator) attributes() map[string]string {
	attributes := map[string]string{}
	for range g.IntN(9) {
		attributes[g.element()] = g.value()
	}
	return attributes
}

// features names each by its kinds of element: flags, attributes and instances.
func (g generator) features() nfd.Features {
	f := nfd.NewFeatures()
	for _, name := range []string{"x.f", "x.a", "y.i", "y.fa", "y.fai"} {
		if g.oneIn(12) {
			continue
		}
		if strings.Contains(name, "f") {
			f.Flags[name] = nfd.Flags{Elements: map[string]struct{}{}}
			for range g.IntN(6) {
				f.Flags[name].Elements[g.element()] = struct{}{}
			}
		}
		if strings.Contains(name, "a") {
			f.Attributes[name] = nfd.Attributes{Elements: g.attributes()}
		}
		if strings.Contains(name, "i") {
			var instances []nfd.Instance
			for range g.IntN(4) {
				instances = append(instances, nfd.Instance{Attributes: g.attributes()})
			}
			f.Instances[name] = nfd.Instances{Elements: instances}
		}
	}
	return f
}

func (g generator) some(n int, one func() string) []string {
	var all []string
	for range n {
		all = append(all, one())
	}
	return all
}

// soundExpression cannot err.
func (g generator) soundExpression() *api.MatchExpression {
	e := &api.MatchExpression{Op: api.MatchOp(g.pick("Exists", "Exists", "DoesNotExist", "In", "NotIn", "NotIn", "InRegexp", "IsTrue", "IsFalse"))}
	switch e.Op {
	case api.MatchIn, api.MatchNotIn:
		e.Value = g.some(1+g.IntN(4), g.value)
	case api.MatchInRegexp:
		e.Value = g.some(1+g.IntN(2), func() string { return g.pick("", "^[ab]$", `\d`, "(?i)TRUE", `^\d+$`, "1|c") })
	}
	return e
}

func (g generator) expression() *api.MatchExpression {
	e := g.soundExpression()
	if g.oneIn(2) {
		bound := g.integer
		e.Op = api.MatchOp(g.pick("Gt", "Ge", "Lt", "Le", "GtLt", "GeLe"))
		if g.oneIn(2) {
			e.Type, bound = api.TypeVersion, g.version
		}
		e.Value = g.some(len(e.Op)/2, bound)
	}
	switch g.IntN(30) {
	case 0:
		e.Value = nil
	case 1:
		e.Value = append(e.Value, g.pick("1", "("))
	case 2:
		e.Type = api.ValueType(g.pick("version", "other"))
	}
	return e
}

func (g generator) terms(n int) api.FeatureMatcher {
	var terms api.FeatureMatcher
	for range n {
		t := api.FeatureMatcherTerm{Feature: g.pick("x.f", "x.a", "x.a", "y.i", "y.i", "y.fa", "y.fai", "X.A", "rule.matched", "rule.matched")}
		// NFD tries a term's expressions in random order, so one that errs must stand alone.
		switch g.IntN(6) {
		case 0:
		case 1, 2:
			t.MatchExpressions = &api.MatchExpressionSet{}
			for range g.IntN(4) {
				(*t.MatchExpressions)[g.element()] = g.soundExpression()
			}
		default:
			t.MatchExpressions = &api.MatchExpressionSet{g.element(): g.expression()}
		}
		if g.oneIn(4) {
			t.MatchName = g.expression()
		}
		terms = append(terms, t)
	}
	return terms
}

func (g generator) name() string {
	return g.pick("", "", "", "", "feature.node.kubernetes.io/", "example.com/", "kubernetes.io/", "x.profile.node.kubernetes.io/", "Bad/") + g.element()
}

func (g generator) values(value func() string) map[string]string {
	values := map[string]string{}
	for range g.IntN(3) {
		values[g.name()] = value()
	}
	return values
}

func (g generator) reference() string {
	return "@" + g.pick("x.a.", "y.fa.", "x.f.", "rule.matched.", "x.") + g.element()
}

func (g generator) template(name string) string {
	if g.oneIn(2) {
		return ""
	}
	lines := g.some(g.IntN(3), func() string {
		return g.pick(
			`{{ range .x.a }}{{ .Name }}={{ .Value }}{{ "\n" }}{{ end }}`,
			`{{ range $source, $all := . }}{{ range $name, $hits := $all }} {{ $source }}.{{ $name }}={{ len $hits }} {{ "\n" }}{{ end }}{{ end }}`,
			`{{ with index . "y" }}{{ range $i, $hit := index . "i" }}{{ if eq $i 1 }}{{ continue }}{{ end }}i{{ $i }}={{ $hit.a }}{{ "\n" }}{{ end }}{{ end }}`,
			g.name()+"="+g.value(), g.name()+"="+g.reference(), "a=b=c", " ", g.pick("no equals sign", "{{ if }}", "{{ nothing }}", ""),
		)
	})
	// The digest shows every hit and their order, and names each run of the template apart.
	return strings.Join(append(lines, name+"={{ toJson . | sha1sum }}", name+".{{ toJson . | adler32sum }}=ran"), "\n")
}

func (g generator) rule(index int) api.Rule {
	name := fmt.Sprint("rule", index)
	r := api.Rule{
		Name:           name,
		MatchFeatures:  g.terms(g.IntN(3)),
		Labels:         g.values(func() string { return g.pick(g.value(), g.value(), g.reference()) }),
		Vars:           g.values(g.value),
		LabelsTemplate: g.template(name + ".labels"),
		VarsTemplate:   g.template(name + ".vars"),
		Annotations:    g.values(func() string { return g.pick(g.value(), g.reference()) }),
		// These the API server takes as they are. Package rule's own tests have the others.
		ExtendedResources: g.values(func() string { return g.pick("1", "16Gi", "many", "@no.such.element") }),
	}
	r.Labels[name] = "matched"
	r.Labels[name+".seen"] = "@rule.matched." + name + ".vars"
	for range max(g.IntN(6)-2, 0) {
		r.MatchAny = append(r.MatchAny, api.MatchAnyElem{MatchFeatures: g.terms(g.IntN(3))})
	}
	if g.oneIn(3) {
		effect := corev1.TaintEffect(g.pick("NoSchedule", "NoExecute", "PreferNoSchedule", "Never"))
		r.Taints = []corev1.Taint{{Key: g.pick("example.com/a", "a", "kubernetes.io/a", "feature.node.kubernetes.io/a"), Value: g.element(), Effect: effect}}
	}
	return r
}
