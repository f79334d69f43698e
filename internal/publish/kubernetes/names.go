package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

const gfdPrefix = "nvidia.com/"

// joinName names a part of a Node. A label goes by its key, and the rest by such names as
// "annotation KEY" and "taint KEY:EFFECT". No key has a space.
func joinName(kind, key string) string {
	if kind == nfd.LabelKind {
		return key
	}
	return kind + " " + key
}

func splitName(name string) (kind, key string) {
	if kind, key, found := strings.Cut(name, " "); found {
		return kind, key
	}
	return nfd.LabelKind, name
}

func isLabel(name string) bool { return !strings.Contains(name, " ") }

func taintName(key, effect string) string { return joinName(nfd.TaintKind, key+":"+effect) }

func (n *nodeObject) findTaint(name string) int {
	return slices.IndexFunc(n.Spec.Taints, func(t taint) bool { return taintName(t.Key, t.Effect) == name })
}

// value returns what the Node has under a name.
func (n *nodeObject) value(name string) (value string, exists bool) {
	switch kind, key := splitName(name); kind {
	case nfd.LabelKind:
		value, exists = n.Metadata.Labels[key]
	case nfd.AnnotationKind:
		value, exists = n.Metadata.Annotations[key]
	case nfd.ResourceKind:
		value, exists = n.Status.Capacity[key]
	case nfd.TaintKind:
		if at := n.findTaint(name); at >= 0 {
			return n.Spec.Taints[at].Value, true
		}
	}
	return value, exists
}

func outputName(o nfd.Output) string {
	if o.Kind == nfd.TaintKind {
		return taintName(o.Name, o.Effect)
	}
	return joinName(o.Kind, o.Name)
}

// Select returns the outputs that are not excluded, and the facts of the setting labels, which win.
func (k *kubernetesTarget) Select(node *client.Node, excludes func(key string) bool) publish.Named {
	named := publish.Named{Values: map[string]string{}, Facts: map[string]string{}}
	for _, source := range k.settings.Sources {
		// Around a reload, the snapshot may be that of a config without the block.
		if status, known := node.Fingerprinters[source]; !known || status.State == client.StateStale || status.State == client.StateDisabled {
			named.StaleSources = append(named.StaleSources, source)
		}
	}
	for key, value := range node.Attributes {
		o, ok := nfd.ParseKey(key)
		if !ok || !slices.Contains(k.settings.Sources, o.Source) || excludes(key) {
			continue
		}
		// A rule's label wins over GFD's, as it does in NFD.
		if name := outputName(o); k.isReserved(name) {
			named.Warnings = append(named.Warnings, fmt.Sprintf("fact %q is left out, because whorl's cordons or records use that name; change the rule", key))
		} else if named.Facts[name] == "" || o.Source == nfd.Source {
			named.Values[name], named.Facts[name] = value, key
		}
	}
	for _, name := range slices.Sorted(maps.Keys(k.settings.Labels)) {
		key := k.settings.Labels[name]
		if other := named.Facts[name]; other != "" {
			named.Warnings = append(named.Warnings, fmt.Sprintf("fact %q is left out, because the setting labels has %s", other, name))
			delete(named.Values, name)
			delete(named.Facts, name)
		}
		if value, has := node.Attributes[key]; has {
			named.Values[name], named.Facts[name] = label.Text(value), key
		} else if catalog.SourceOf(node, key) == "" {
			named.Warnings = append(named.Warnings, fmt.Sprintf(`the label %s is to show %q, which is no source's fact; "whorl status" lists them`, name, key))
		}
		if catalog.IsUnread(node, key) {
			named.UnreadNames = append(named.UnreadNames, name)
		}
	}
	slices.Sort(named.Warnings)
	return named
}

// isReserved keeps a rule from lifting, silencing or fighting a cordon.
func (k *kubernetesTarget) isReserved(name string) bool {
	switch kind, key := splitName(name); kind {
	case nfd.AnnotationKind:
		return slices.Contains([]string{recordAnnotation, outputsAnnotation, k.Domain + "/silence", k.Domain + "/clear"}, key)
	case nfd.TaintKind:
		key, _, _ = strings.Cut(key, ":")
		return key == k.settings.defaultTaint() || key == k.settings.StartupTaint
	}
	return name == memberLabel
}

// isOutput reports whether a name that is wanted or held is an output's. It does not rely on
// the record for a label outside label_domain, since the record may be refused.
func (k *kubernetesTarget) isOutput(named publish.Named, name string) bool {
	if len(k.settings.Sources) == 0 || k.settings.Labels[name] != "" {
		return false
	}
	_, given := named.Values[name]
	return given || !strings.HasPrefix(name, k.Domain+"/") || k.node.recorded()[name]
}

func (k *kubernetesTarget) Keeps(named publish.Named, name string) bool {
	stale := slices.Contains(named.StaleSources, nfd.Source) || slices.Contains(named.StaleSources, nfd.GFDSource) && strings.HasPrefix(name, gfdPrefix)
	return stale && k.isOutput(named, name) || slices.Contains(named.UnreadNames, name)
}
