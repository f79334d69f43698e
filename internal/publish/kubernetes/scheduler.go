package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

// These do not follow label_domain, so that a change of it leaves nothing behind, and
// nodes with different domains still share a cap.
const (
	recordAnnotation = label.DefaultDomain + "/cordon"
	placesAnnotation = label.DefaultDomain + "/places"
	memberLabel      = label.DefaultDomain + "/cordon-group"
)

// cordonManager is not fieldManager, so that the member label never counts as a fact's.
const cordonManager = "whorl-cordon"

// scheduler is a Node as package cordon needs it. Report and Watch have goroutines of
// their own, and so clients of their own.
type scheduler struct {
	settings block
	client   *nodeClient
	node     *nodeObject // as of the last Read or Write

	reporter reporter
	// watch is the target's, which runs it.
	watch *nodeWatch
}

var (
	_ cordon.Provider = (*block)(nil)
	_ cordon.Reporter = (*scheduler)(nil)
	_ cordon.Watcher  = (*scheduler)(nil)
)

func newScheduler(settings block) *scheduler {
	return &scheduler{settings: settings, client: newNodeClient(settings), reporter: reporter{client: newNodeClient(settings)}, watch: new(nodeWatch)}
}

func (s *scheduler) Close() {
	s.client.Close()
	s.reporter.client.Close()
}

func (s *scheduler) Read(ctx context.Context) (cordon.Node, error) {
	node, err := s.client.read(ctx, plainJSON)
	if errors.Is(err, errNoNode) {
		err = s.client.missing()
	}
	if err != nil {
		return cordon.Node{}, err
	}
	s.node = node
	return s.describe(node), nil
}

func (s *scheduler) recordOf(node *nodeObject) record {
	return decodeRecord(node.Metadata.Annotations[recordAnnotation], s.settings.defaultTaint())
}

func (s *scheduler) describe(node *nodeObject) cordon.Node {
	r, annotations := s.recordOf(node), node.Metadata.Annotations
	described := cordon.Node{
		ID:       node.Metadata.Name + "/" + node.Metadata.UID,
		Marks:    cordon.Marks{Record: r.Record, Member: node.Metadata.Labels[memberLabel]},
		Silenced: cordon.ParseSilenced(annotations[s.settings.LabelDomain+"/silence"]),
		Clear:    annotations[s.settings.LabelDomain+"/clear"],
	}
	for _, key := range slices.Sorted(maps.Keys(r.Cordons)) {
		if findCordon(node.Spec.Taints, r.taintKey(key)) < 0 {
			described.Lifted = append(described.Lifted, key)
		}
	}
	if node.Spec.Unschedulable {
		described.Others = append(described.Others, `someone has run "kubectl cordon" on the Node`)
	}
	for _, t := range node.Spec.Taints {
		switch {
		case r.owns(t):
		case t.Key == s.settings.StartupTaint:
			described.Starting = true
		// A controller adds this one for "kubectl cordon".
		case t.Key == "node.kubernetes.io/unschedulable" && node.Spec.Unschedulable:
		case t.Effect != "PreferNoSchedule":
			described.Others = append(described.Others, "the Node has the taint "+t.String())
		}
	}
	return described
}

// marksPatch is a merge patch. Its resourceVersion keeps it from erasing a taint that came after the read.
type marksPatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     nodeSpec      `json:"spec,omitzero"`
}

// Write changes the record and the taints in one request, so they never disagree.
func (s *scheduler) Write(ctx context.Context, want cordon.Marks) error {
	old, before, after := s.node, s.recordOf(s.node), record{want.Record, s.settings.defaultTaint()}
	text, err := after.encode()
	if err != nil {
		return err
	}
	patch := marksPatch{Metadata: metadataPatch{
		ResourceVersion: old.Metadata.ResourceVersion,
		Labels:          map[string]*string{memberLabel: nullIfEmpty(want.Member)},
		Annotations:     map[string]*string{recordAnnotation: nullIfEmpty(text)},
	}}
	taints := slices.DeleteFunc(slices.Clone(old.Spec.Taints), func(t taint) bool {
		return !want.Starting && t.Key == s.settings.StartupTaint && !before.owns(t)
	})
	taints = editTaints(taints, before, after)
	if !slices.EqualFunc(taints, old.Spec.Taints, func(a, b taint) bool { return a.taintFields == b.taintFields }) {
		patch.Spec.Taints = taints
	}

	r := s.client.patchRequest(mergePatch, cordonManager)
	r.accept = plainJSON
	reply, err := sendObject(ctx, &s.client.apiClient, r, patch)
	if isConflict(err) {
		return fmt.Errorf("the Node keeps changing while whorl writes to it: %w", cordon.ErrConflict)
	} else if err != nil {
		return err
	}
	node, err := s.client.decodeNode(reply)
	if err != nil {
		return err
	}
	s.node = node

	for _, key := range s.describe(old).Lifted {
		if names := want.Cordons[key]; names != nil {
			// The cordon stands without its event, and the log says the same.
			_ = s.client.postEvent(ctx, node, warningEvent, "CordonRestored", fmt.Sprintf(
				"Someone removed the taint %[1]s, and whorl has put it back. To keep the node open, silence the condition: kubectl annotate --overwrite node %[2]s %[3]s/silence=%[4]s",
				after.taintKey(key), s.client.name, s.settings.LabelDomain, strings.Join(names, ",")))
		}
	}
	return nil
}
