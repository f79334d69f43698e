package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const featurePrefix = "feature.node.kubernetes.io/"

// nodeParts are values by "KIND KEY", where a taint's key is KEY:EFFECT.
type nodeParts map[string]string

func (o kubeNodeObject) parts() nodeParts {
	parts := nodeParts{}
	for kind, values := range map[string]map[string]string{"label": o.Metadata.Labels, "annotation": o.Metadata.Annotations, "resource": o.Status.Capacity} {
		for key, value := range values {
			parts[kind+" "+key] = value
		}
	}
	for _, t := range o.Spec.Taints {
		parts["taint "+t.Key+":"+t.Effect] = t.Value
	}
	return parts
}

// nfdPass stands in for one pass of NFD's master. It writes only the values that differ, so
// it owns no other, removes what its lists name and it no longer gives, and renews the lists.
// With no outputs it is "nfd-master -prune".
func (n *kubeNode) nfdPass(outputs nodeParts) {
	n.t.Helper()
	node := n.object()
	has := node.parts()
	changes := map[string]map[string]*string{"label": {}, "annotation": {}, "resource": {}, "taint": {}}
	for kind, list := range map[string]string{"label": "feature-labels", "annotation": "feature-annotations", "resource": "extended-resources", "taint": "taints"} {
		list = "nfd.node.kubernetes.io/" + list
		for key := range strings.FieldsFuncSeq(node.Metadata.Annotations[list], func(r rune) bool { return r == ',' }) {
			if name, rest, found := strings.Cut(key, "="); found {
				_, effect, _ := strings.Cut(rest, ":")
				key = name + ":" + effect
			} else if !strings.Contains(key, "/") {
				key = featurePrefix + key
			}
			if _, given := outputs[kind+" "+key]; !given {
				changes[kind][key] = nil
			}
		}
		var entries []string
		for _, name := range slices.Sorted(maps.Keys(outputs)) {
			key, found := strings.CutPrefix(name, kind+" ")
			if !found {
				continue
			}
			if value, exists := has[name]; !exists || value != outputs[name] {
				changes[kind][key] = new(outputs[name])
			}
			if kind == "taint" {
				entries = append(entries, strings.Replace(key, ":", "="+outputs[name]+":", 1))
			} else {
				entries = append(entries, strings.TrimPrefix(key, featurePrefix))
			}
		}
		if changes["annotation"][list] = nil; len(entries) > 0 {
			changes["annotation"][list] = new(strings.Join(entries, ","))
		}
	}

	text := func(values map[string]*string) []byte {
		data, err := json.Marshal(values)
		testenv.Must(n.t, err)
		return data
	}
	path, manager := "/api/v1/nodes/"+n.name, "?fieldManager=nfd-master"
	n.server.do(http.MethodPatch, path+"/status"+manager, fmt.Sprintf(`{"status": {"capacity": %s, "allocatable": %[1]s}}`, text(changes["resource"])))
	n.server.do(http.MethodPatch, path+manager, fmt.Sprintf(`{"metadata": {"labels": %s, "annotations": %s}}`, text(changes["label"]), text(changes["annotation"])))
	for id, value := range changes["taint"] {
		key, effect, _ := strings.Cut(id, ":")
		n.editTaints(func(taints []kubeTaint) []kubeTaint {
			if taints = slices.DeleteFunc(taints, func(t kubeTaint) bool { return t.Key == key && t.Effect == effect }); value != nil {
				taints = append(taints, kubeTaint{key, *value, effect})
			}
			return taints
		})
	}
}

// nfdReadsTheFile is a pass with the labels of whorl's feature file.
func (n *kubeNode) nfdReadsTheFile() {
	n.t.Helper()
	labels := nodeParts{}
	for line := range strings.Lines(n.read("features.d/whorl")) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			labels["label "+name] = value
		}
	}
	n.nfdPass(labels)
}

func (p nodeParts) missingFrom(node kubeNodeObject) (missing []string) {
	has := node.parts()
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if value, exists := has[name]; !exists || value != p[name] {
			missing = append(missing, name)
		}
	}
	return missing
}

func (n *kubeNode) expectParts(want nodeParts) {
	n.t.Helper()
	n.await("missing parts", "[]", func(o kubeNodeObject) string { return fmt.Sprint(want.missingFrom(o)) })
}

// expectNone waits until no name on the Node has a text in it.
func (n *kubeNode) expectNone(text string) {
	n.t.Helper()
	n.await("names with "+text, "[]", func(o kubeNodeObject) string {
		return fmt.Sprint(slices.DeleteFunc(slices.Sorted(maps.Keys(o.parts())), func(name string) bool { return !strings.Contains(name, text) }))
	})
}

// withNoGap checks that every version of the Node has some parts, from before a step to after it.
func (n *kubeNode) withNoGap(what string, want nodeParts, step func()) {
	n.t.Helper()
	before := n.object()
	step()
	for _, version := range append(n.versionsSince(before), before) {
		if missing := want.missingFrom(version); len(missing) > 0 {
			n.t.Fatalf("%s: version %s of the Node lacks %q", what, version.Metadata.ResourceVersion, missing)
		}
	}
}
