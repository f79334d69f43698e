package kubernetes

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

const (
	// outputsAnnotation lists whorl's outputs, as a JSON object of keys by kind. It may only gain kinds.
	outputsAnnotation = label.DefaultDomain + "/nfd"

	nfdListDomain = "nfd.node.kubernetes.io"
	// nfdPrefix is left out of the keys in NFD's lists.
	nfdPrefix = "feature.node.kubernetes.io/"
)

// recorded returns the names in whorl's record. What is not a record counts as none.
func (n *nodeObject) recorded() map[string]bool {
	if n.recordedNames == nil {
		n.recordedNames = map[string]bool{}
		var keys map[string][]string
		_ = json.Unmarshal([]byte(n.Metadata.Annotations[outputsAnnotation]), &keys)
		for kind := range keys {
			for _, key := range keys[kind] {
				n.recordedNames[joinName(kind, key)] = true
			}
		}
	}
	return n.recordedNames
}

// encodeRecorded returns nil for no names.
func encodeRecorded(names map[string]bool) *string {
	keys := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if kind, key := splitName(name); names[name] {
			keys[kind] = append(keys[kind], key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	data, _ := json.Marshal(keys) // strings cannot fail
	return new(string(data))
}

// nfdListKind returns what an annotation of NFD's lists, or "" for any other. A master with
// -instance puts that name in front of the domain.
func nfdListKind(annotation string) string {
	domain, list, _ := strings.Cut(annotation, "/")
	if !strings.HasSuffix("."+domain, "."+nfdListDomain) {
		return ""
	}
	return map[string]string{
		"feature-labels": nfd.LabelKind, "feature-annotations": nfd.AnnotationKind, "extended-resources": nfd.ResourceKind, "taints": nfd.TaintKind,
	}[list]
}

func nfdEntryName(kind, entry string) string {
	if kind == nfd.TaintKind {
		pair, effect, _ := strings.Cut(entry, ":")
		key, _, _ := strings.Cut(pair, "=")
		return taintName(key, effect)
	}
	if !strings.Contains(entry, "/") {
		entry = nfdPrefix + entry
	}
	return joinName(kind, entry)
}

// listed returns the names that NFD removes when it no longer gives them, or prunes.
func (n *nodeObject) listed() map[string]bool {
	if n.listedNames == nil {
		n.listedNames = map[string]bool{}
		for annotation, list := range n.Metadata.Annotations {
			if kind := nfdListKind(annotation); kind != "" {
				for entry := range strings.SplitSeq(list, ",") {
					n.listedNames[nfdEntryName(kind, entry)] = true
				}
			}
		}
	}
	return n.listedNames
}

// unlist adds to a patch what takes some names out of NFD's lists. A list that is left empty
// goes, since NFD cannot parse an empty list of taints.
func (n *nodeObject) unlist(names []string, patch map[string]*string) {
	for annotation, list := range n.Metadata.Annotations {
		if kind := nfdListKind(annotation); kind != "" {
			rest := slices.DeleteFunc(strings.Split(list, ","), func(entry string) bool { return slices.Contains(names, nfdEntryName(kind, entry)) })
			if edited := strings.Join(rest, ","); edited != list {
				patch[annotation] = nullIfEmpty(edited)
			}
		}
	}
}
