package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/nfd"
)

// gfdLabels follow gfdPrefix. NVIDIA's operator sets others there, such as gpu.present and mig.config.
const gfdLabels = `gpu.product gpu.count gpu.memory gpu.family gpu.machine gpu.mode gpu.replicas gpu.sharing-strategy gpu.clique
	gpu.multiprocessors gpu.compute.* gpu.slices.* gpu.engines.* cuda.driver.* cuda.driver-version.* cuda.runtime.* cuda.runtime-version.*
	mig.capable mig.strategy mig-*g.*gb* mps.capable vgpu.present vgpu.host-driver-* gfd.timestamp`

// A Difference is an output that is not on the Node as it is wanted. A taint's name is KEY:EFFECT.
type Difference struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Node and Want are nil where that side has none.
	Node *string `json:"node"`
	Want *string `json:"want"`
}

// Compare returns, by kind and name, the outputs that a Node lacks or has with another value, and
// those of NFD, GFD or whorl that it has and want lacks. It writes nothing.
func Compare(ctx context.Context, kubeconfig, nodeName string, want nfd.Outputs) ([]Difference, error) {
	client := newNodeClient(block{Kubeconfig: kubeconfig, NodeName: nodeName})
	defer client.Close()
	node, err := client.read(ctx, plainJSON)
	if errors.Is(err, errNoNode) {
		err = client.missing()
	}
	if err != nil {
		return nil, err
	}

	wanted := map[string]string{}
	for key, value := range want.Facts(nfd.Source) {
		if o, ok := nfd.ParseKey(key); ok {
			wanted[outputName(o)] = value
		}
	}
	names := slices.Concat(slices.Collect(maps.Keys(wanted)), slices.Collect(maps.Keys(node.listed())), slices.Collect(maps.Keys(node.recorded())))
	for name := range node.Metadata.Labels {
		if rest, found := strings.CutPrefix(name, gfdPrefix); found && glob.Any(strings.Fields(gfdLabels), rest) {
			names = append(names, name)
		}
	}
	found := map[string]string{}
	for _, name := range names {
		if value, exists := node.value(name); exists {
			found[name] = value
		}
	}

	differences := []Difference{}
	for _, name := range differing(found, wanted) {
		d := Difference{Node: valueOrNil(found, name), Want: valueOrNil(wanted, name)}
		// No two runs agree on the time.
		if d.Kind, d.Name = splitName(name); name != gfdPrefix+"gfd.timestamp" || d.Node == nil || d.Want == nil {
			differences = append(differences, d)
		}
	}
	slices.SortStableFunc(differences, func(a, b Difference) int { return cmp.Compare(a.Kind, b.Kind) })
	return differences, nil
}

func valueOrNil(values map[string]string, name string) *string {
	if value, has := values[name]; has {
		return &value
	}
	return nil
}
