package kubernetes

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

// kubernetesTarget is what whorl keeps on one Node, apart from its conditions and cordons.
// The Node itself says which parts are whorl's, so ownership needs no state on this machine.
type kubernetesTarget struct {
	label.Mapping
	settings block
	client   *nodeClient
	// node is as of the last read or write, and nil if there was no such Node.
	node *nodeObject
	// accept asks for as much of the Node as this target uses.
	accept   string
	refusals refusals

	watch nodeWatch
	drift drift
}

var (
	_ publish.NodeTarget = (*kubernetesTarget)(nil)
	_ cordon.Provider    = (*kubernetesTarget)(nil)
)

func newKubernetes(settings block) publish.Target {
	k := &kubernetesTarget{Mapping: label.Mapping{Domain: settings.LabelDomain}, settings: settings, client: newNodeClient(settings), accept: acceptMetadata}
	if len(settings.Sources) > 0 {
		k.accept = plainJSON
	}
	return k
}

func (k *kubernetesTarget) Close() { k.client.Close() }

// Scheduler returns one that follows this target's watch.
func (k *kubernetesTarget) Scheduler() (cordon.Scheduler, cordon.Settings) {
	s := newScheduler(k.settings)
	s.watch = &k.watch
	return s, k.settings.Settings
}

func (*kubernetesTarget) Prune(want map[string]string) map[string]string {
	return publish.PruneToFit(want, publish.MaxSize, "the labels would come to more than 256 KiB; narrow include")
}

// Held takes a missing Node for an empty one, so that withdrawing from it succeeds.
func (k *kubernetesTarget) Held(ctx context.Context) (map[string]string, error) {
	k.node = nil
	k.drift.begin()
	node, err := k.client.read(ctx, k.accept)
	if err == nil && k.accept != plainJSON && node.Metadata.Annotations[outputsAnnotation] != "" {
		k.accept = plainJSON
		node, err = k.client.read(ctx, k.accept)
	}
	if errors.Is(err, errNoNode) {
		return map[string]string{}, nil
	} else if err != nil {
		k.drift.end(nil, nil)
		return nil, err
	}
	k.setNode(node)
	held := node.Metadata.ownLabels()
	for name := range node.recorded() {
		if value, exists := node.value(name); exists && !isLabel(name) {
			held[name] = value
		}
	}
	return held, nil
}

func (k *kubernetesTarget) setNode(node *nodeObject) {
	k.node = node
	k.drift.saw(node.Metadata.ResourceVersion)
}

func (k *kubernetesTarget) Listed(name string) bool { return k.node != nil && k.node.listed()[name] }

func (k *kubernetesTarget) Write(ctx context.Context, _, want map[string]string) error {
	return k.WriteNamed(ctx, want, publish.Named{}, nil)
}

// A write brings the Node in line with what is wanted. Each of its requests names the
// resourceVersion that it was planned for.
type write struct {
	*kubernetesTarget
	want      map[string]string
	named     publish.Named
	inherited map[string]bool
	outcome
}

func (k *kubernetesTarget) WriteNamed(ctx context.Context, want map[string]string, named publish.Named, inherited map[string]bool) error {
	defer func() { k.drift.end(k.node, slices.Collect(maps.Keys(want))) }()
	if k.node == nil {
		if len(want) == 0 {
			return nil
		}
		return k.client.missing()
	}
	w := &write{kubernetesTarget: k, want: want, named: named, inherited: inherited}
	for _, step := range []func(context.Context) error{w.recordLabels, w.releaseLabels, w.applyLabels, w.adoptLabels, w.patchOutputs} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	k.refusals.keepOnly(w.refused)
	return w.err()
}

// adopts reports whether a name is taken from whoever has it.
func (w *write) adopts(name string) bool {
	return w.settings.Adopt || w.inherited[name] && w.node.listed()[name]
}

// patchNode keeps the reply as the Node.
func patchNode[T any](ctx context.Context, k *kubernetesTarget, r request, patch T) error {
	r.accept = k.accept
	reply, err := sendObject(ctx, &k.client.apiClient, r, patch)
	if err != nil {
		return err
	}
	node, err := k.client.decodeNode(reply)
	if err == nil {
		k.setNode(node)
	}
	return err
}
