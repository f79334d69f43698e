package nfd

import (
	"cmp"
	"slices"
	"strings"
)

// The sources whose facts are outputs.
const (
	Source    = "nfd"
	GFDSource = "gfd"
)

// Outputs are what goes on a Node. Every name has its prefix, and all is valid.
type Outputs struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Taints      []Taint           `json:"taints"` // by key, then effect
	// Resources are spelled as the API server spells them.
	Resources map[string]string `json:"extended_resources"`
}

// NewOutputs returns none.
func NewOutputs() Outputs {
	return Outputs{map[string]string{}, map[string]string{}, []Taint{}, map[string]string{}}
}

// Taint is one of a rule's.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Effect string `json:"effect"`
}

// Compare orders taints by key, then effect.
func (t Taint) Compare(other Taint) int {
	return cmp.Or(cmp.Compare(t.Key, other.Key), cmp.Compare(t.Effect, other.Effect))
}

// The kinds of output, as the second part of a fact's key.
const (
	LabelKind      = "label"
	AnnotationKind = "annotation"
	TaintKind      = "taint"
	ResourceKind   = "resource"
)

// valuePart ends a key. Without it, the fact of the label VERSION_ID.major would extend
// that of VERSION_ID, which no key may. A taint's key ends in its effect instead.
const valuePart = "value"

// Facts returns the outputs as a source's facts, such as nfd.label.NAME.value.
func (o Outputs) Facts(source string) map[string]string {
	facts := map[string]string{}
	for kind, values := range map[string]map[string]string{LabelKind: o.Labels, AnnotationKind: o.Annotations, ResourceKind: o.Resources} {
		for name, value := range values {
			facts[source+"."+kind+"."+name+"."+valuePart] = value
		}
	}
	for _, t := range o.Taints {
		facts[Source+"."+TaintKind+"."+t.Key+"."+t.Effect] = t.Value
	}
	return facts
}

// Output is what a fact's key names.
type Output struct {
	Source, Kind, Name string
	Effect             string // of a taint
}

// ParseKey is false for a key that is no output's.
func ParseKey(key string) (Output, bool) {
	parts := strings.SplitN(key, ".", 3)
	if len(parts) < 3 || parts[0] != Source && parts[0] != GFDSource {
		return Output{}, false
	}
	dot := strings.LastIndex(parts[2], ".")
	o, last := Output{Source: parts[0], Kind: parts[1], Name: parts[2][:max(dot, 0)]}, parts[2][dot+1:]
	switch o.Kind {
	case TaintKind:
		o.Effect = last
		return o, strings.Contains(o.Name, "/")
	case LabelKind, AnnotationKind, ResourceKind:
		return o, strings.Contains(o.Name, "/") && last == valuePart
	}
	return Output{}, false
}

// InFacts returns the outputs among some facts. A rule's label wins over GFD's, as it does in NFD.
func InFacts(facts map[string]string) Outputs {
	all := NewOutputs()
	for key, value := range facts {
		switch o, ok := ParseKey(key); {
		case !ok:
		case o.Kind == TaintKind:
			all.Taints = append(all.Taints, Taint{o.Name, value, o.Effect})
		case o.Kind == AnnotationKind:
			all.Annotations[o.Name] = value
		case o.Kind == ResourceKind:
			all.Resources[o.Name] = value
		default:
			if _, taken := all.Labels[o.Name]; !taken || o.Source == Source {
				all.Labels[o.Name] = value
			}
		}
	}
	slices.SortFunc(all.Taints, Taint.Compare)
	return all
}
