package nomad

import (
	"maps"
	"slices"
	"strings"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/overview"
)

// overviewOf reads back what whorl has published on a node.
func overviewOf(node *nomadapi.Node) overview.Node {
	shown := overview.Node{FleetNode: api.FleetNode{Name: node.Name, Facts: map[string]string{}}, Liveness: overview.LivenessUnknown}
	for name, value := range node.Meta {
		if key, ours := factKey(name); ours {
			shown.Facts[key] = value
		}
	}
	switch node.Status {
	case nomadapi.NodeStatusDown, nomadapi.NodeStatusDisconnected:
		shown.Liveness = overview.Silent
	case nomadapi.NodeStatusInit:
		shown.Cordons = append(shown.Cordons, "the Nomad client is starting")
	}
	if c := parseClaim(node.Meta[claimKey]); c.owns(node) {
		names := slices.Concat(slices.Collect(maps.Values(c.Cordons))...)
		slices.Sort(names)
		text := "whorl has made the node ineligible for "
		if node.DrainStrategy != nil {
			text = "whorl is draining the node for "
		}
		shown.Cordons = append(shown.Cordons, text+strings.Join(names, ", "))
	} else if !isEligible(node) {
		// The claim reaches the servers up to 10 s after the cordon, so this does not say "someone else".
		shown.Cordons = append(shown.Cordons, describeClosed(node))
	}
	return shown.AssessPublished()
}

func describeClosed(node *nomadapi.Node) string {
	if node.DrainStrategy == nil {
		return "the node is ineligible"
	}
	if node.LastDrain != nil && node.LastDrain.Meta["message"] != "" {
		return "the node is draining: " + node.LastDrain.Meta["message"]
	}
	return "the node is draining"
}

// factKey undoes [nomad.Name]. A character that became "_" stays so, except in a MIG profile.
func factKey(name string) (key string, ours bool) {
	rest, unique := strings.CutPrefix(name, nomadUnique)
	if rest, ours = strings.CutPrefix(rest, nomadPrefix); !ours {
		return "", false
	}
	segments := strings.Split(rest, ".")
	for i, segment := range segments {
		if len(segment) > 1 && segment[0] == '_' && '0' <= segment[1] && segment[1] <= '9' {
			segments[i] = segment[1:]
		}
	}
	if key = strings.Join(segments, "."); strings.HasPrefix(key, "gpu.mig.") {
		key = strings.Replace(key, "gb_", "gb+", 1)
	}
	if unique {
		key = nomadUnique + key
	}
	return key, true
}
