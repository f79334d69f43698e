package kubernetes

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/publish/label"
	"github.com/whorl-agent/whorl/internal/rules"
)

// silentAfter is two missed heartbeats, which also allows for clocks that differ.
const silentAfter = 10 * time.Minute

// overviewOf reads back what whorl has published on a Node.
func overviewOf(node *nodeObject, now time.Time) overview.Node {
	domain := node.labelDomain()
	shown := overview.Node{FleetNode: api.FleetNode{Name: node.Metadata.Name, Facts: node.outputFacts()}, Liveness: node.liveness(now)}
	for name, value := range node.Metadata.Labels {
		key, inDomain := strings.CutPrefix(name, domain+"/")
		if !inDomain || name == memberLabel || node.recorded()[name] {
			continue
		}
		// Others may use a domain that is not whorl's own.
		if ours, _ := node.Metadata.owners(name); ours || node.listed()[name] || domain == label.DefaultDomain {
			shown.Facts[factKey(key)] = value
		}
	}
	for _, c := range node.Status.Conditions {
		if c.isOurs() {
			c.addFacts(shown.Facts)
		}
	}

	r := decodeRecord(node.Metadata.Annotations[recordAnnotation], domain+"/unhealthy")
	if node.Spec.Unschedulable {
		shown.Cordons = append(shown.Cordons, `someone has run "kubectl cordon"`)
	}
	for _, t := range node.Spec.Taints {
		names := r.byTaintKey()[t.Key]
		switch prefix, _, _ := strings.Cut(t.Key, "/"); {
		case r.owns(t):
			shown.Cordons = append(shown.Cordons, "whorl has set the taint "+t.Key+" for "+strings.Join(names, ", "))
			for _, name := range names {
				if _, has := shown.Facts["condition."+name+".state"]; has {
					shown.Facts["condition."+name+".action"] = string(rules.Applied)
				}
			}
		case t.Effect == "PreferNoSchedule", t.Key == "node.kubernetes.io/unschedulable" && node.Spec.Unschedulable:
		// Any other taint may only reserve the Node, as nvidia.com/gpu does on every Node of a GPU fleet.
		case names != nil, prefix == "node.kubernetes.io", prefix == label.DefaultDomain, t.Key == r.DefaultTaint:
			shown.Cordons = append(shown.Cordons, "the Node has the taint "+t.String())
		}
	}
	return shown.AssessPublished()
}

// addFacts replaces what the labels say, since a label cannot spell a reason.
func (c nodeCondition) addFacts(facts map[string]string) {
	state, prefix := rules.Unknown, "condition."+c.Type+"."
	switch c.Status {
	case "True":
		state = rules.Passing
	case "False":
		state = rules.Failing
	}
	facts[prefix+"state"], facts[prefix+"reason"] = string(state), c.Message
	if state == rules.Passing {
		delete(facts, prefix+"reason")
	}
}

// liveness goes by whorl's newest heartbeat. With none, a Node whose kubelet is lost is silent too.
func (n *nodeObject) liveness(now time.Time) overview.Liveness {
	var newest time.Time
	lost := false
	for _, c := range n.Status.Conditions {
		if c.isOurs() && c.LastHeartbeatTime.After(newest) {
			newest = c.LastHeartbeatTime
		}
		lost = lost || c.Type == "Ready" && c.Status == "Unknown"
	}
	switch age := now.Sub(newest); {
	case age.Abs() <= silentAfter:
		return overview.Live
	case lost, !newest.IsZero() && age > 0:
		return overview.Silent
	default:
		return overview.LivenessUnknown
	}
}

// labelDomain infers label_domain, which is not published, as the domain with the most of whorl's
// labels that read as a fact's key. Those of the setting labels can be under any other.
func (n *nodeObject) labelDomain() string {
	counts := map[string]int{}
	for name := range n.Metadata.Labels {
		domain, key, _ := strings.Cut(name, "/")
		ours, _ := n.Metadata.owners(name)
		// With publish "nfd" the labels are NFD's, among which only whorl has these.
		viaNFD := n.listed()[name] && slices.Contains([]string{"cni.invalid_files", "cni.ready", "conditions.failing", "gpu.healthy"}, key)
		if (ours || viaNFD) && strings.Contains(key, ".") && !n.recorded()[name] {
			counts[domain]++
		}
	}
	best := label.DefaultDomain
	for _, domain := range slices.Sorted(maps.Keys(counts)) {
		if counts[domain] > counts[best] {
			best = domain
		}
	}
	return best
}

// factKey undoes [label.Mapping.Name] for a MIG profile. Any other character that became "-" stays so.
func factKey(name string) string {
	if strings.HasPrefix(name, "gpu.mig.") {
		return strings.NewReplacer("gb.me.", "gb+me.", "gb.gfx.", "gb+gfx.").Replace(name)
	}
	return name
}

// outputFacts returns the outputs in whorl's record as the facts of their sources.
func (n *nodeObject) outputFacts() map[string]string {
	ofRules, ofGFD := nfd.NewOutputs(), nfd.NewOutputs()
	for name := range n.recorded() {
		value, exists := n.value(name)
		switch kind, key := splitName(name); {
		case !exists:
		case kind == nfd.TaintKind:
			key, effect, _ := strings.Cut(key, ":")
			ofRules.Taints = append(ofRules.Taints, nfd.Taint{Key: key, Value: value, Effect: effect})
		case kind == nfd.AnnotationKind:
			ofRules.Annotations[key] = value
		case kind == nfd.ResourceKind:
			ofRules.Resources[key] = value
		case strings.HasPrefix(key, gfdPrefix):
			ofGFD.Labels[key] = value
		default:
			ofRules.Labels[key] = value
		}
	}
	facts := ofRules.Facts(nfd.Source)
	maps.Copy(facts, ofGFD.Facts(nfd.GFDSource))
	return facts
}
