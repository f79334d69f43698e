package kubernetes

import (
	"maps"
	"slices"
)

// fieldManager is how the API server knows whorl's labels, so it must never change.
const fieldManager = "whorl"

// managedFields is the API server's account of what one client has set.
type managedFields struct {
	Manager     string   `json:"manager"`
	Operation   string   `json:"operation"`
	APIVersion  string   `json:"apiVersion,omitzero"`
	Time        string   `json:"time,omitzero"`
	FieldsType  string   `json:"fieldsType,omitzero"`
	Fields      fieldSet `json:"fieldsV1,omitzero"`
	Subresource string   `json:"subresource,omitzero"`
}

type fieldSet map[string]fieldSet

func (m managedFields) isOurs() bool { return m.Manager == fieldManager && m.Operation == "Apply" }

func (m managedFields) hasLabel(name string) bool {
	_, has := m.Fields["f:metadata"]["f:labels"]["f:"+name]
	return has
}

// without returns a copy that lacks some labels. An empty set would claim the field above it.
func (f fieldSet) without(path, labels []string) fieldSet {
	rest := maps.Clone(f)
	if len(path) == 0 {
		for _, name := range labels {
			delete(rest, "f:"+name)
		}
	} else if rest[path[0]] = f[path[0]].without(path[1:], labels); len(rest[path[0]]) == 0 {
		delete(rest, path[0])
	}
	return rest
}

// owners reports whether whorl manages a label, and who else does.
func (n *nodeMetadata) owners(label string) (ours bool, others []string) {
	for _, entry := range n.ManagedFields {
		switch {
		case !entry.hasLabel(label):
		case entry.isOurs():
			ours = true
		default:
			others = append(others, entry.Manager)
		}
	}
	slices.Sort(others)
	return ours, others
}

func (n *nodeMetadata) ownLabels() map[string]string {
	own := map[string]string{}
	for name, value := range n.Labels {
		if ours, _ := n.owners(name); ours {
			own[name] = value
		}
	}
	return own
}

// disown returns the Node's managedFields, with some labels taken from some managers.
func (n *nodeMetadata) disown(labels []string, from func(managedFields) bool) []managedFields {
	entries := slices.Clone(n.ManagedFields)
	for i, entry := range entries {
		if from(entry) && slices.ContainsFunc(labels, entry.hasLabel) {
			entries[i].Fields = entry.Fields.without([]string{"f:metadata", "f:labels"}, labels)
		}
	}
	return entries
}
