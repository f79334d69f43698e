package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestHelmGrantsEachRightOnlyWithItsValue(t *testing.T) {
	t.Parallel()
	const cordon = "[events] [create], [leases] [get create patch delete], [nodes] [get patch watch list]"
	for set, want := range map[string]string{
		"conditions=null,kernelLog=null,nfd=null": "[nodes] [get patch watch]",
		"nfd.enabled=true,labels.enabled=false":   "[nodefeaturerules] [list watch], [nodes/status] [patch], [nodes] [get patch watch]",
		"conditions.enabled=true":                 "[events] [create], [nodes/status] [patch], [nodes] [get patch watch]",
		"conditions.cordon=true":                  cordon,
		"conditions.evict=true":                   cordon + ", [pods/eviction] [create], [pods] [list]",
	} {
		release := renderChart(t, "--set", set)
		var rules []string
		for object := range maps.Values(release) {
			for _, rule := range helmDecode[struct {
				Rules []struct{ Resources, Verbs []string }
			}](t, object).Rules {
				rules = append(rules, fmt.Sprint(rule.Resources, rule.Verbs))
			}
		}
		slices.Sort(rules)
		if got := strings.Join(rules, ", "); got != want || release.daemonSet(t).Template.Spec.Containers[0].SecurityContext.Privileged {
			t.Errorf("%s grants %s, want %s and no privilege", set, got, want)
		}
	}
}

func TestHelmToleratesWhorlsOwnTaints(t *testing.T) {
	t.Parallel()
	release := renderChart(t, "--set", "tolerations[0].key=mine,conditions.cordon=true,conditions.taintKeys={a/b},labels.domain=c")
	if got := fmt.Sprint(release.daemonSet(t).Template.Spec.Tolerations); got != "[{mine } {a/b Exists} {c/unhealthy Exists}]" {
		t.Error(got)
	}
	release = renderChart(t, "--set", "tolerations[0].key=mine,nfd.enabled=true")
	if got := fmt.Sprint(release.daemonSet(t).Template.Spec.Tolerations); got != "[{mine } { Exists}]" {
		t.Error(got)
	}
}

// attempt tries a change with the node's token, and stores nothing.
func (n *kubeNode) attempt(method, path, body string) string {
	status, reply := n.as(n.token, method, path+"?dryRun=All", body)
	return status + " " + string(reply)
}

// awaitRefusal waits, since a new policy takes a moment to apply.
func (n *kubeNode) awaitRefusal(path, patch, cause string) {
	n.t.Helper()
	testenv.Eventually(n.t, "the policy refuses "+patch, func() bool { return strings.Contains(n.attempt(http.MethodPatch, path, patch), cause) })
}

// kubeAttempt is a request, and a part of the answer that it must get.
type kubeAttempt struct{ method, path, body, want string }

func (n *kubeNode) expectAnswers(attempts []kubeAttempt) {
	n.t.Helper()
	for _, c := range attempts {
		n.await(fmt.Sprint("answer to ", c), c.want, func(kubeNodeObject) string {
			if got := n.attempt(c.method, c.path, c.body); !strings.Contains(got, c.want) {
				return got
			}
			return c.want
		})
	}
}

func thePoliciesConfineAPod(r kubeRelease) {
	n := r.addNode("confined", newMachine(r.t))
	r.addNode("neighbour", newMachine(r.t))
	n.patch(`{"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}}`)
	const (
		own, status = "/api/v1/nodes/confined", "/api/v1/nodes/confined/status"
		leases      = "/apis/coordination.k8s.io/v1/namespaces/whorl/leases"
		ready       = `{"type": "Ready", "status": "True", "reason": "KubeletReady"}`
		other       = `{"key": "other", "effect": "NoSchedule"}`

		patch, post                                      = http.MethodPatch, http.MethodPost
		node, rest, labels, taints, conditions, accepted = "only the Node that its pod", "only labels, and what", "only labels in", "only the taints of", "only its own conditions", "200 OK"
	)
	r.server.do(post, leases, `{"metadata": {"name": "someone"}}`)
	withTaints := func(list string) string { return `{"spec": {"taints": [` + list + `]}}` }
	withConditions := func(list string) string { return `{"status": {"conditions": [` + list + `]}}` }
	eviction := func(name string) string {
		return `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "` + name + `"}}`
	}
	event := func(name string) string {
		return `{"metadata": {"name": "e"}, "involvedObject": {"kind": "Node", "name": "` + name + `"}}`
	}
	n.expectAnswers([]kubeAttempt{
		{patch, "/api/v1/nodes/neighbour", withTaints(`{"key": "whorl.node/unhealthy", "effect": "NoSchedule"}`), node},
		{patch, "/api/v1/nodes/neighbour/status", withConditions(ready + `, {"type": "A", "reason": "WhorlFailing"}`), node},
		{patch, own, withTaints(other + `, {"key": "whorl.node/unhealthy", "effect": "NoSchedule"}`), accepted},
		{patch, own, withTaints(other + `, {"key": "whorl.node/unhealthy", "effect": "NoExecute"}`), taints},
		{patch, own, withTaints(other + `, {"key": "whorl.node/more", "effect": "NoSchedule"}`), taints},
		{patch, own, withTaints(""), taints},
		{patch, own, `{"spec": {"unschedulable": true}}`, rest},
		{patch, own, `{"metadata": {"annotations": {"whorl.node/silence": "A"}}}`, rest},
		{patch, own, `{"metadata": {"labels": {"example.com/tier": "a"}}}`, accepted},
		{patch, own, `{"metadata": {"labels": {"example.com/tiers": "a"}}}`, labels},
		{patch, own, `{"metadata": {"labels": {"feature.node.kubernetes.io/a": "b"}}}`, "need nfd.enabled"},
		{patch, status, `{"status": {"capacity": {"example.com/a": "1"}}}`, "need nfd.enabled"},
		{patch, status, `{"metadata": {"labels": {"team": "a"}}}`, labels},
		{patch, status, `{"metadata": {"annotations": {"a": "b"}}}`, rest},
		{patch, status, `{"status": {"capacity": {"cpu": "1000"}}}`, rest},
		{patch, status, withConditions(ready + `, {"type": "A", "reason": "WhorlFailing"}`), accepted},
		{patch, status, withConditions(ready + `, {"type": "A", "reason": "Other"}`), conditions},
		{patch, status, withConditions(ready + `, {"type": "DiskPressure", "reason": "WhorlFailing"}`), conditions},
		{patch, status, withConditions(`{"type": "Ready", "status": "False", "reason": "WhorlFailing"}`), conditions},
		{patch, status, withConditions(""), conditions},
		{post, "/api/v1/namespaces/whorl/pods/neighbour/eviction", eviction("neighbour"), "may evict only from"},
		{post, "/api/v1/namespaces/whorl/pods/confined/eviction", eviction("confined"), "201 Created"},
		{post, helmNamespace + "events", event("neighbour"), "events only about"},
		{post, helmNamespace + "events", event("confined"), "201 Created"},
		{post, leases, `{"metadata": {"name": "leader"}}`, "only its own Leases"},
		{patch, leases + "/someone", `{"spec": {"holderIdentity": "whorl"}}`, "only its own Leases"},
		{http.MethodDelete, leases + "/someone", "", "only its own Leases"},
	})
	// The policy on evictions binds nobody else.
	r.server.do(post, "/api/v1/namespaces/whorl/pods/neighbour/eviction?dryRun=All", eviction("neighbour"))

	want := []string{"nodes/status: patch", "nodes: get patch watch list", "pods/eviction: create", "pods: list"}
	if diff := cmp.Diff(want, r.rights(n.token, "kube-system")); diff != "" {
		r.t.Errorf("rights in another namespace (-want +got):\n%s", diff)
	}
}
