package rule

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// A candidate is an output that has not been checked yet.
type candidate struct {
	origin, value string
	literal       bool // the worker's labels have no @-values
}

type taintCandidate struct {
	origin string
	taint  nfd.Taint
}

// candidates are checked only after the last rule, so an invalid value still replaces a valid one.
type candidates struct {
	labels, annotations, resources map[string]candidate
	taints                         []taintCandidate
}

func newCandidates(workerLabels map[string]string) *candidates {
	c := &candidates{labels: map[string]candidate{}, annotations: map[string]candidate{}, resources: map[string]candidate{}}
	addPrefixed(c.labels, workerLabels, candidate{origin: "the machine's own labels", literal: true})
	return c
}

func (c *candidates) add(origin string, out result) {
	from := candidate{origin: origin}
	addPrefixed(c.labels, out.labels, from)
	addPrefixed(c.annotations, out.annotations, from)
	addPrefixed(c.resources, out.resources, from)
	for _, t := range out.taints {
		c.taints = append(c.taints, taintCandidate{origin, t})
	}
}

// addPrefixed prefers the prefixed name where values has both spellings.
func addPrefixed(to map[string]candidate, values map[string]string, from candidate) {
	for name, value := range values {
		full := withPrefix(name)
		if _, both := values[full]; full == name || !both {
			from.value = value
			to[full] = from
		}
	}
}

func withPrefix(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return featureNamespace + "/" + name
}

func (c *candidates) outputs(features nfd.Features, dropped *messages) nfd.Outputs {
	out := nfd.NewOutputs()
	out.Labels = keepValid("label", c.labels, dropped, func(name string, c candidate) (string, error) {
		value, err := c.resolve(features)
		if err != nil {
			return "", err
		}
		return value, checkLabel(name, value)
	})
	out.Resources = keepValid("extended resource", c.resources, dropped, func(name string, c candidate) (string, error) {
		value, err := c.resolve(features)
		if err != nil {
			return "", err
		}
		return canonicalQuantity(name, value)
	})
	room := maxAnnotationsSize
	out.Annotations = keepValid("annotation", c.annotations, dropped, func(name string, c candidate) (string, error) {
		if err := checkAnnotation(name, c.value); err != nil {
			return "", err
		}
		if len(name)+len(c.value) > room {
			return "", errors.New("the annotations together have over 128 KiB; give fewer")
		}
		room -= len(name) + len(c.value)
		return c.value, nil
	})

	taints := map[[2]string]nfd.Taint{}
	for _, t := range c.taints {
		if err := checkTaint(t.taint); err != nil {
			dropped.addf("%s: taint %s is dropped: %v", t.origin, quote(t.taint.Key), err)
			continue
		}
		taints[[2]string{t.taint.Key, t.taint.Effect}] = t.taint
	}
	out.Taints = slices.AppendSeq(out.Taints, maps.Values(taints))
	slices.SortFunc(out.Taints, nfd.Taint.Compare)
	return out
}

// keepValid returns the values that check gives, and reports the others in name order.
func keepValid(kind string, all map[string]candidate, dropped *messages, check func(string, candidate) (string, error)) map[string]string {
	valid := make(map[string]string, len(all))
	for _, name := range slices.Sorted(maps.Keys(all)) {
		value, err := check(name, all[name])
		if err != nil {
			dropped.addf("%s: %s %s is dropped: %v", all[name].origin, kind, quote(name), err)
			continue
		}
		valid[name] = value
	}
	return valid
}

// resolve replaces @source.feature.element by that attribute.
func (c candidate) resolve(features nfd.Features) (string, error) {
	reference, ok := strings.CutPrefix(c.value, "@")
	if !ok || c.literal {
		return c.value, nil
	}
	parts := strings.SplitN(reference, ".", 3)
	if len(parts) < 3 {
		return "", fmt.Errorf("%s names no element; write @source.feature.element", quote(c.value))
	}
	value, ok := features.Attributes[parts[0]+"."+parts[1]].Elements[parts[2]]
	if !ok {
		return "", fmt.Errorf("%s is not an attribute of this machine; match on it with Exists", quote(c.value))
	}
	return value, nil
}
