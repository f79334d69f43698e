package worker

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const labelPrefix = "feature.node.kubernetes.io/"

// addLabels drops an invalid label, as NFD does, rather than repairing it.
func (r *reading) addLabels(source string, labels map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		value := labels[name]
		if source != "custom" && source != "local" && !strings.Contains(name, "/") {
			name = labelPrefix + source + "-" + name
		}
		const form = "use at most 63 letters, digits, -, _ and ., with a letter or digit at each end"
		switch allowed := r.config.labelWhiteList; {
		case allowed != nil && !allowed.MatchString(name[strings.Index(name, "/")+1:]):
		case len(validation.IsQualifiedName(name)) > 0:
			r.warn("%s: label %.100q is dropped, since its name is invalid; after any prefix, %s", r.origin(source, name), name, form)
		case len(validation.IsValidLabelValue(value)) > 0:
			r.warn("%s: label %s is dropped, since its value %.100q is invalid; %s", r.origin(source, name), name, value, form)
		default:
			r.Labels[name] = value
		}
	}
}

func (r *reading) origin(source, label string) string {
	if source == "local" {
		return r.labelLines[label]
	}
	return "source " + source
}

// copyAs copies attributes into labels, under a prefix.
func copyAs(labels map[string]string, prefix string, attributes map[string]string) {
	for name, value := range attributes {
		labels[prefix+name] = value
	}
}

// setIf gives a label that is either "true" or absent.
func setIf(labels map[string]string, name string, holds bool) {
	if holds {
		labels[name] = "true"
	}
}
