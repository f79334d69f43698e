package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// releaseLabels gives up the labels that whorl no longer wants and NFD lists, and leaves them
// in place. NFD does not write a value that is right already, so the server may know no other owner.
func (w *write) releaseLabels(ctx context.Context) error {
	var names []string
	for name := range w.node.Metadata.ownLabels() {
		if _, wanted := w.want[name]; !wanted && w.node.listed()[name] {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	patch := w.newPatch()
	patch.Metadata.ManagedFields = w.node.Metadata.disown(names, managedFields.isOurs)
	return patchNode(ctx, w.kubernetesTarget, w.client.patchRequest(mergePatch, outputsManager), patch)
}

// applyLabels leaves out the labels that others have set, since the server refuses a whole request for one conflict.
func (w *write) applyLabels(ctx context.Context) error {
	held, allowed := w.node.Metadata.ownLabels(), map[string]string{}
	var taken []string
	for _, name := range slices.Sorted(maps.Keys(w.want)) {
		if !isLabel(name) {
			continue
		}
		value, exists := w.node.Metadata.Labels[name]
		switch ours, others := w.node.Metadata.owners(name); {
		case !exists, value == w.want[name], ours && len(others) == 0, w.adopts(name):
			allowed[name] = w.want[name]
		case w.isOutput(w.named, name):
			w.warn(setByOthers, name)
		default:
			w.refuse(name)
			taken = append(taken, fmt.Sprintf("%s (set by %q)", name, cmp.Or(strings.Join(others, ", "), "unknown")))
		}
	}
	if len(taken) > 0 {
		w.fail(fmt.Errorf("someone else has set another value for %s; the other labels are current; run `kubectl label node %s LABEL-` to hand a label to whorl, set adopt = true, or exclude its fact",
			strings.Join(taken, ", "), w.client.name))
	}

	// What is allowed of one label under label_domain is allowed of all, so they go together.
	facts := change{fails: true}
	var changes []change
	for _, name := range differing(held, allowed) {
		if output := w.isOutput(w.named, name); output || w.settings.Labels[name] != "" {
			changes = append(changes, change{names: []string{name}, fails: !output})
		} else {
			facts.names = append(facts.names, name)
		}
	}
	if len(facts.names) > 0 {
		changes = slices.Insert(changes, 0, facts)
	}
	return w.sendEach(changes, func(names []string) error {
		labels := w.node.Metadata.ownLabels()
		for _, name := range names {
			if value, wanted := allowed[name]; wanted {
				labels[name] = value
			} else {
				delete(labels, name)
			}
		}
		r := w.client.patchRequest(applyPatch, fieldManager)
		if slices.ContainsFunc(names, w.adopts) {
			r.query.Set("force", "true")
		}
		// Without the uid, it would create a missing Node.
		metadata := nodeMetadata{Name: w.client.name, UID: w.node.Metadata.UID, ResourceVersion: w.node.Metadata.ResourceVersion, Labels: labels}
		return patchNode(ctx, w.kubernetesTarget, r, nodeObject{APIVersion: "v1", Kind: "Node", Metadata: metadata})
	})
}

// differing returns the names that only one has, or that have two values, in order.
func differing(a, b map[string]string) (names []string) {
	for name, value := range a {
		if other, has := b[name]; !has || other != value {
			names = append(names, name)
		}
	}
	for name := range b {
		if _, has := a[name]; !has {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// adoptLabels makes whorl the only owner. An apply, even with force, shares a label whose
// value is equal, and a shared label neither changes nor goes.
func (w *write) adoptLabels(ctx context.Context) error {
	var names []string
	for name := range w.node.Metadata.ownLabels() {
		_, wanted := w.want[name]
		if _, others := w.node.Metadata.owners(name); wanted && w.adopts(name) && (len(others) > 0 || w.node.listed()[name]) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	patch := w.newPatch()
	patch.Metadata.ManagedFields = w.node.Metadata.disown(names, func(entry managedFields) bool { return !entry.isOurs() })
	w.node.unlist(names, patch.Metadata.Annotations)
	err := patchNode(ctx, w.kubernetesTarget, w.client.patchRequest(mergePatch, outputsManager), patch)
	if isRefusal(err) {
		w.note("whorl cannot adopt the labels that it shares with others: " + err.Error())
		return nil
	}
	return err
}
