package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

// fieldManager is how the API server knows whorl's labels, so it must never change.
const fieldManager = "whorl"

// kubernetesTarget is the labels of one Node. The Node's managedFields say which
// are whorl's, so ownership needs no state on this machine.
type kubernetesTarget struct {
	label.Mapping
	client *nodeClient
	// node is what held saw last, and nil if there was no such Node.
	node *nodeMetadata
}

func newKubernetes(settings block) publish.Target {
	return &kubernetesTarget{
		Mapping: label.Mapping{Domain: settings.LabelDomain},
		client:  newNodeClient(settings),
	}
}

func (k *kubernetesTarget) Close() { k.client.Close() }

func (*kubernetesTarget) Prune(want map[string]string) map[string]string {
	return publish.PruneToFit(want, publish.MaxSize, "the labels would come to more than 256 KiB; narrow include")
}

// Held takes a missing Node for one without labels, so that withdrawing from it succeeds.
func (k *kubernetesTarget) Held(ctx context.Context) (map[string]string, error) {
	k.node = nil
	node, err := k.client.read(ctx, acceptMetadata)
	if errors.Is(err, errNoNode) {
		return map[string]string{}, nil
	} else if err != nil {
		return nil, err
	}
	k.node = &node.Metadata
	held := map[string]string{}
	for name, value := range k.node.Labels {
		if ours, _ := k.node.owners(name); ours {
			held[name] = value
		}
	}
	return held, nil
}

func (k *kubernetesTarget) Write(ctx context.Context, held, want map[string]string) error {
	if k.node == nil {
		return k.client.missing()
	}
	// The server refuses a whole request for one conflict.
	allowed := maps.Clone(want)
	var taken, refused []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		value, exists := k.node.Labels[name]
		if !exists || value == want[name] {
			continue
		}
		if ours, others := k.node.owners(name); !ours || len(others) > 0 {
			delete(allowed, name)
			refused = append(refused, name)
			taken = append(taken, fmt.Sprintf("%s (set by %q)", name, cmp.Or(strings.Join(others, ", "), "unknown")))
		}
	}
	if !maps.Equal(held, allowed) {
		if err := k.apply(ctx, k.node.UID, allowed); err != nil {
			return err
		}
	}
	if len(taken) > 0 {
		return publish.PartialWrite{Err: fmt.Errorf("someone else has set another value for %s; the other labels are current; run `kubectl label node %s LABEL-` to hand a label to whorl, or exclude its fact",
			strings.Join(taken, ", "), k.client.name), Refused: refused}
	}
	return nil
}

// apply makes whorl's labels be exactly these. Without the uid, it would create a missing Node.
func (k *kubernetesTarget) apply(ctx context.Context, uid string, labels map[string]string) error {
	_, err := sendObject(ctx, &k.client.apiClient, k.client.patchRequest(applyPatch, fieldManager),
		nodeObject{APIVersion: "v1", Kind: "Node", Metadata: nodeMetadata{Name: k.client.name, UID: uid, Labels: labels}})
	return err
}

type managedFields struct {
	Manager   string `json:"manager"`
	Operation string `json:"operation"`
	Fields    struct {
		Metadata struct {
			Labels map[string]struct{} `json:"f:labels"`
		} `json:"f:metadata"`
	} `json:"fieldsV1"`
}

// owners reports whether whorl manages a label, and who else does.
func (n *nodeMetadata) owners(label string) (ours bool, others []string) {
	for _, entry := range n.ManagedFields {
		if _, owns := entry.Fields.Metadata.Labels["f:"+label]; !owns {
			continue
		}
		if entry.Manager == fieldManager && entry.Operation == "Apply" {
			ours = true
		} else {
			others = append(others, entry.Manager)
		}
	}
	slices.Sort(others)
	return ours, others
}
