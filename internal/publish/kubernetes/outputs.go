package kubernetes

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/nfd"
)

// outputsManager is not fieldManager, so that what it patches never counts as an applied label.
const outputsManager = "whorl-nfd"

// outputsPatch is a merge patch.
type outputsPatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     nodeSpec      `json:"spec,omitzero"`
	Status   struct {
		Capacity    map[string]*string `json:"capacity"`
		Allocatable map[string]*string `json:"allocatable"`
	} `json:"status,omitzero"`
}

func (w *write) newPatch() outputsPatch {
	return outputsPatch{Metadata: metadataPatch{ResourceVersion: w.node.Metadata.ResourceVersion, Annotations: map[string]*string{}}}
}

// recordLabels notes which labels are outputs. Who owns them is in managedFields. It comes before
// they are set, or after a stop between the two they could be taken for labels whose facts have gone.
func (w *write) recordLabels(ctx context.Context) error {
	record := maps.Clone(w.node.recorded())
	maps.DeleteFunc(record, func(name string, _ bool) bool { return isLabel(name) })
	for name := range w.want {
		if _, given := w.named.Values[name]; isLabel(name) && (given && w.isOutput(w.named, name) || w.node.recorded()[name] && w.Keeps(w.named, name)) {
			record[name] = true
		}
	}
	if maps.Equal(record, w.node.recorded()) {
		return nil
	}
	patch := w.newPatch()
	patch.Metadata.Annotations[outputsAnnotation] = encodeRecorded(record)
	err := patchNode(ctx, w.kubernetesTarget, w.client.patchRequest(mergePatch, outputsManager), patch)
	if isRefusal(err) {
		w.note("whorl cannot record its outputs in the annotation " + outputsAnnotation + ": " + err.Error())
		return nil
	}
	return err
}

// An edit is what becomes of one annotation, taint or extended resource.
type edit struct {
	// ours says whether the record is to have it. Then value is set, and otherwise remove may be.
	ours, remove bool
	value        string
}

// plan is false if the Node is right as it is.
func (w *write) plan(name string) (e edit, due bool) {
	want, wanted := w.want[name]
	value, exists := w.node.value(name)
	recorded, listed := w.node.recorded()[name], w.node.listed()[name]
	switch at := w.node.findTaint(name); {
	case at >= 0 && decodeRecord(w.node.Metadata.Annotations[recordAnnotation], w.settings.defaultTaint()).owns(w.node.Spec.Taints[at]):
		if wanted {
			w.warn("a condition's cordon has that key", name)
		}
		return edit{}, recorded
	case !wanted:
		return edit{remove: exists && !listed}, recorded
	case !exists, w.adopts(name), recorded && (!listed || value == want):
		return edit{ours: true, value: want}, !exists || value != want || !recorded || listed && w.adopts(name)
	case value == want:
		w.refuse(name) // it is there already, and stays its owner's
	default:
		w.warn(setByOthers, name)
	}
	return edit{}, recorded
}

// patchOutputs writes all but the labels. Each kind needs another right, so each has its own request.
func (w *write) patchOutputs(ctx context.Context) error {
	for _, kind := range []string{nfd.AnnotationKind, nfd.TaintKind, nfd.ResourceKind} {
		names := slices.AppendSeq(slices.Collect(maps.Keys(w.want)), maps.Keys(w.node.recorded()))
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, kind+" ") })
		slices.Sort(names)
		edits := map[string]edit{}
		var changes []change
		for _, name := range slices.Compact(names) {
			if e, due := w.plan(name); due {
				edits[name], changes = e, append(changes, change{names: []string{name}})
			}
		}
		if err := w.sendEach(changes, func(names []string) error { return w.patchKind(ctx, kind, names, edits) }); err != nil {
			return err
		}
	}
	return nil
}

// patchKind changes the outputs, whorl's record and NFD's lists in one request, so they never disagree.
func (w *write) patchKind(ctx context.Context, kind string, names []string, edits map[string]edit) error {
	record, values := maps.Clone(w.node.recorded()), map[string]*string{}
	var adopted []string
	for _, name := range names {
		e := edits[name]
		_, key := splitName(name)
		if record[name] = e.ours; e.ours {
			values[key] = &e.value
		} else if e.remove {
			values[key] = nil
		}
		if e.ours && w.adopts(name) {
			adopted = append(adopted, name)
		}
	}
	patch, r := w.newPatch(), w.client.patchRequest(mergePatch, outputsManager)
	patch.Metadata.Annotations[outputsAnnotation] = encodeRecorded(record)
	w.node.unlist(adopted, patch.Metadata.Annotations)
	switch {
	case len(values) == 0:
	case kind == nfd.AnnotationKind:
		maps.Copy(patch.Metadata.Annotations, values)
	case kind == nfd.TaintKind:
		patch.Spec.Taints = setTaints(w.node.Spec.Taints, values)
	default:
		// A patch of the status can change annotations too.
		patch.Status.Capacity, patch.Status.Allocatable = values, values
		r.path, r.right = r.path+"/status", `the verb "patch" on "nodes/status", for extended resources`
	}
	return patchNode(ctx, w.kubernetesTarget, r, patch)
}

// setTaints takes values by KEY:EFFECT, where nil removes. A taint that is right stays as it was read.
func setTaints(taints []taint, values map[string]*string) []taint {
	edited := append([]taint{}, taints...)
	for _, id := range slices.Sorted(maps.Keys(values)) {
		key, effect, _ := strings.Cut(id, ":")
		if values[id] != nil && slices.ContainsFunc(edited, func(t taint) bool { return t.taintFields == taintFields{key, *values[id], effect} }) {
			continue
		}
		edited = slices.DeleteFunc(edited, func(t taint) bool { return t.Key == key && t.Effect == effect })
		if values[id] != nil {
			edited = append(edited, taint{taintFields: taintFields{key, *values[id], effect}})
		}
	}
	return edited
}
