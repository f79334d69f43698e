package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	worksTaint   = "whorl.node/unhealthy=Works:NoSchedule"
	kubeStarting = "example.com/starting"
)

func TestKubernetesCordons(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "helm")
	if !testenv.Isolate(t) {
		return
	}
	c := helmCluster{t, startKubeAPIServer(t, startEtcd(t, 1))}
	c.startScheduler()
	c.createNamespace("work")
	testenv.Must(t, syscall.Mount("tmpfs", "/var/run", "tmpfs", 0, ""))
	testenv.Write(t, "/var/run/secrets/kubernetes.io/serviceaccount/namespace", "whorl")
	withNFD := c.installIn("nfd", "nfd.enabled=true")
	full := c.installIn("whorl", "conditions.enabled=true,conditions.evict=true,conditions.taintKeys={"+kubeStarting+",example.com/gpu},"+
		"rbac.formerLabelDomains={example.org},rbac.extraLabelKeys={example.com/tier}")
	released := c.installIn("released", "conditions.enabled=false")
	// This also waits until the policies are in force.
	thePoliciesConfineAPod(full)

	for name, scenario := range map[string]func(kubeRelease){
		"scheduler":    aPodAvoidsABrokenNode,
		"writers":      otherWritersLoseNoTaint,
		"cap":          theCapHoldsAcrossAgents,
		"startup":      theStartupTaintWaitsForConditions,
		"eviction":     evictionKeepsToABudget,
		"restart":      aRestartNeverOpensAFailingNode,
		"nfd-switch":   func(r kubeRelease) { theSwitchFromNFDAndBackHasNoGap(withNFD.in(r.t)) },
		"nfd-steady":   func(r kubeRelease) { nothingLapsesWhileWhorlCannotTell(withNFD.in(r.t)) },
		"nfd-handover": func(r kubeRelease) { thePublishersHandOverWithNoGap(withNFD.in(r.t)) },
		"nfd-refused":  func(r kubeRelease) { aRefusedOutputCostsOnlyItself(withNFD.in(r.t)) },
		"nfd-namesake": func(r kubeRelease) { aUsersSourceNamedNFDGainsNothing(withNFD.in(r.t)) },
		"fleet":        theFleetCommandsFindTheOddKubernetesNode,
		"seeded":       seededFaultsBreakNoPromise,
		"rights":       func(r kubeRelease) { aMissingRightCostsOnlyItsFeature(released.in(r.t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(full.in(t))
		})
	}
}

func (a *agent) expectNoPublisherFault() {
	a.t.Helper()
	testenv.Eventually(a.t, "the publisher is ok", func() bool { return a.node().Publishers["kubernetes"].State == client.StateOK })
	if warnings := a.node().Publishers["kubernetes"].Warnings; len(warnings) > 0 {
		a.t.Errorf("warnings: %q", warnings)
	}
}

// aPodAvoidsABrokenNode has the cluster's only node with room for pods.
func aPodAvoidsABrokenNode(r kubeRelease) {
	n := r.addNode("gpu", withGPUsAndKernelLog(r.t))
	r.server.do(http.MethodPatch, "/api/v1/nodes/gpu/status", `{"status": {"capacity": {"pods": "10"}, "allocatable": {"pods": "10"}}}`)
	n.script("bin/selected", pluginScript)
	n.write("net.d/mynet.conflist", conflist("mynet", "selected"))
	n.write("whorl.d/75-condition.hcl", `
		condition "GPUsHealthy" {
		  require = gpu.healthy
		  action  = "cordon"
		}
		condition "NetworkReady" {
		  require = cni.network.mynet.ready
		  action  = "cordon"
		}`)
	a := n.startWithGPUs()
	n.expectConditions("GPUsHealthy=True NetworkReady=True")
	lands := func(pod string) {
		testenv.Eventually(r.t, pod+" is on the node", func() bool { return r.pod("work", pod).Spec.NodeName == "gpu" })
	}
	// The scheduler hears of a taint a moment after the server has it, so a first pod may still land.
	serial := 0
	waiting := func() (name string) {
		testenv.Eventually(r.t, "a new pod waits", func() bool {
			serial++
			name = fmt.Sprint("pod-", serial)
			r.createPod("work", name, "", "")
			testenv.Eventually(r.t, "the scheduler has decided", func() bool { return len(r.pod("work", name).Status.Conditions) > 0 })
			return r.pod("work", name).Spec.NodeName == ""
		})
		if why := r.pod("work", name).Status.Conditions[0].Message; !strings.Contains(why, "untolerated taint") {
			r.t.Errorf("%s waits, because %s", name, why)
		}
		return name
	}
	r.createPod("work", "first", "", "")
	lands("first")

	n.logGPUXid(1, 1, 79)
	n.expectTaints("whorl.node/unhealthy=GPUsHealthy:NoSchedule")
	n.expectConditions("GPUsHealthy=False NetworkReady=True")
	n.expectEvent("ConditionFailing", "GPUsHealthy")
	pod := waiting()
	n.whorl(0, "clear")
	lands(pod)
	n.expectEvent("ConditionPassing", "GPUsHealthy")

	n.remove("bin/selected")
	n.expectTaints("whorl.node/unhealthy=NetworkReady:NoSchedule")
	pod = waiting()
	n.script("bin/selected", pluginScript)
	lands(pod)

	n.logGPUXid(2, 0, 79)
	n.expectTaints("whorl.node/unhealthy=GPUsHealthy:NoSchedule")
	n.patch(`{"metadata": {"annotations": {"whorl.node/clear": "1"}}}`)
	n.expectTaints("")
	a.expectNoPublisherFault()
}

func otherWritersLoseNoTaint(r kubeRelease) {
	n := r.addNode("raced", watched(r.t))
	n.requireFile("")
	a := n.start()
	n.expectTaints(worksTaint)

	// While whorl acts, another writer keeps replacing its own taint, and finds the last one each time.
	serial, theirs := 0, func(t kubeTaint) bool { return t.Key == "other" }
	race := func(want string) {
		for range 40 {
			before := n.editTaints(func(taints []kubeTaint) []kubeTaint {
				return append(slices.DeleteFunc(taints, theirs), kubeTaint{"other", fmt.Sprint(serial + 1), "NoSchedule"})
			}).taints()
			if serial > 0 && !strings.HasPrefix(before, fmt.Sprintf("other=%d:", serial)) {
				r.t.Fatalf("after write %d, the taints were %q", serial, before)
			}
			serial++
		}
		n.expectTaints(strings.TrimSpace(fmt.Sprintf("other=%d:NoSchedule %s", serial, want)))
	}
	n.write("works", "")
	race("")
	n.remove("works")
	race(worksTaint)

	n.editTaints(func([]kubeTaint) []kubeTaint { return nil })
	n.expectTaints(worksTaint)
	n.expectEvent("CordonRestored", "whorl.node/silence=Works")

	n.patch(`{"metadata": {"annotations": {"whorl.node/silence": "Other, Works"}}}`)
	n.expectTaints("")
	a.expect("condition.Works.action=silenced")

	// An operator's own cordons outlast whorl's, even one with its key.
	const operators = "whorl.node/unhealthy=by-hand:NoSchedule"
	n.patch(`{"spec": {"unschedulable": true, "taints": [{"key": "whorl.node/unhealthy", "value": "by-hand", "effect": "NoSchedule"}]}}`)
	n.patch(`{"metadata": {"annotations": null}}`)
	a.expect("condition.Works.action=applied")
	a.stop()
	n.whorl(0, "unpublish")
	n.expectNoTrace(n.name)
	n.expectTaints(operators)
}

func theCapHoldsAcrossAgents(r kubeRelease) {
	const allowed = 2
	var nodes []*kubeNode
	agents, starts := map[*kubeNode]*agent{}, map[*kubeNode]kubeNodeObject{}
	for i := range 5 {
		n := r.addNode(fmt.Sprint("pool-", i), watched(r.t))
		n.publishBy(`cordon_group = "pool", max_cordoned = "50%"`)
		n.requireFile("")
		n.write("works", "")
		nodes, starts[n], agents[n] = append(nodes, n), n.object(), n.launch()
	}
	for _, n := range nodes {
		n.await("group", "pool", func(o kubeNodeObject) string { return o.Metadata.Labels["whorl.node/cordon-group"] })
	}
	inState := func(action string, count int) (found []*kubeNode) {
		testenv.Eventually(r.t, fmt.Sprintf("%d nodes are %s", count, action), func() bool {
			found = slices.DeleteFunc(slices.Clone(nodes), func(n *kubeNode) bool { return agents[n].node().Attributes["condition.Works.action"] != action })
			return len(found) == count
		})
		return found
	}
	for _, n := range nodes {
		n.remove("works")
	}
	capped, holders := inState("capped", 3), inState("applied", allowed)
	for _, n := range capped {
		n.expectConditions("Works=False")
		for _, version := range n.versionsSince(starts[n]) {
			if version.taints() != "" {
				r.t.Errorf("%s was tainted past the cap", n.name)
			}
		}
	}

	// A repair frees a place, and so does deleting a Node.
	holders[0].write("works", "")
	holders[0].expectTaints("")
	inState("capped", 2)
	agents[holders[1]].kill()
	r.server.do(http.MethodDelete, "/api/v1/nodes/"+holders[1].name, "")
	nodes = slices.DeleteFunc(nodes, func(n *kubeNode) bool { return n == holders[1] })
	inState("capped", 1)
	for _, n := range inState("applied", allowed) {
		n.expectTaints(worksTaint)
	}

	for _, n := range nodes {
		agents[n].stop()
	}
	for _, n := range nodes {
		n.whorl(0, "unpublish")
	}
	for _, n := range nodes {
		n.expectTaints("")
		n.expectNoTrace("pool")
	}
}

func theStartupTaintWaitsForConditions(r kubeRelease) {
	n := r.addNode("new", watched(r.t))
	register := func() {
		n.patch(`{"spec": {"taints": [{"key": "` + kubeStarting + `", "effect": "NoSchedule"}, {"key": "other", "effect": "NoSchedule"}]}}`)
	}
	register()
	n.publishBy(`startup_taint = "` + kubeStarting + `"`)
	n.requireFile("")
	n.start().expect("condition.Works.action=applied")
	n.expectTaints(kubeStarting + ":NoSchedule other:NoSchedule")
	if status, reply := r.server.try(http.MethodGet, r.leasePath(n.name), ""); status != http.StatusNotFound {
		r.t.Errorf("a node that is starting has a place: %s", reply)
	}
	n.write("works", "")
	n.expectTaints("other:NoSchedule")
	register()
	n.expectTaints("other:NoSchedule")
}

func evictionKeepsToABudget(r kubeRelease) {
	n := r.addNode("drained", watched(r.t))
	r.createNamespace("evict")
	const here = `"nodeName": "drained",`
	for name, fields := range map[string][2]string{
		"plain":     {"", here},
		"budgeted":  {`"labels": {"app": "db"},`, here},
		"static":    {`"annotations": {"kubernetes.io/config.mirror": "1"},`, here},
		"daemon":    {`"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}],`, here},
		"tolerant":  {"", here + `"tolerations": [{"key": "example.com/gpu", "operator": "Exists"}],`},
		"elsewhere": {"", `"nodeName": "another",`},
	} {
		r.createPod("evict", name, fields[0], fields[1])
		r.server.do(http.MethodPatch, "/api/v1/namespaces/evict/pods/"+name+"/status", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
	}
	const budgets = "/apis/policy/v1/namespaces/evict/poddisruptionbudgets"
	r.server.do(http.MethodPost, budgets, `{"metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}}`)
	// No controller runs to work this out.
	allow := func(count int) {
		r.server.do(http.MethodPatch, budgets+"/db/status", fmt.Sprintf(
			`{"status": {"observedGeneration": 1, "disruptionsAllowed": %d, "currentHealthy": %d, "desiredHealthy": 1, "expectedPods": 2}}`, count, count+1))
	}
	expectEvicted := func(want string) {
		r.t.Helper()
		n.await("evicted pods", want, func(kubeNodeObject) string {
			return strings.Join(slices.DeleteFunc([]string{"budgeted", "daemon", "elsewhere", "plain", "static", "tolerant"},
				func(name string) bool { return r.pod("evict", name).Metadata.DeletionTimestamp == "" }), " ")
		})
	}
	allow(0)
	n.requireFile("action = \"evict\"\nevict_after = \"0s\"\ntaint = \"example.com/gpu\"")
	a := n.start()
	n.expectTaints("example.com/gpu=Works:NoSchedule")
	expectEvicted("plain")
	a.expect("condition.Works.action=applied")
	n.await("what explain says of the budget", "named", func(kubeNodeObject) string {
		text := n.whorl(0, "explain").stdout.String()
		if strings.Contains(text, "evict/budgeted (The disruption budget db needs 1 healthy pods") {
			return "named"
		}
		return text
	})
	a.expectNoPublisherFault()
	allow(1)
	expectEvicted("budgeted plain")

	n.remove("whorl.d/70-publish.hcl")
	a.reload()
	n.expectTaints("")
	n.expectNoTrace(n.name)
}

func aRestartNeverOpensAFailingNode(r kubeRelease) {
	n := r.addNode("restarted", watched(r.t))
	n.requireFile("")
	a := n.start()
	settle := func() {
		a.expect("condition.Works.action=applied")
		n.expectConditions("Works=False")
		a.expectNoPublisherFault()
	}
	settle()
	n.await("label", "failing", func(o kubeNodeObject) string { return o.Metadata.Labels["whorl.node/condition.Works.state"] })
	start := n.object()
	for _, lost := range []string{"nothing", "state"} {
		a.kill()
		n.remove(lost)
		a = n.start()
		settle()
		if versions := n.versionsSince(start); len(versions) > 0 {
			r.t.Fatalf("a restart that lost %s wrote %+v", lost, versions)
		}
	}

	// With no state, the Node alone says what to undo.
	a.kill()
	n.remove("state")
	n.publishBy(`label_domain = "example.org", cordon_group = "moved"`)
	n.write("whorl.d/75-condition.hcl", strings.Replace(n.read("whorl.d/75-condition.hcl"), "Works", "Renamed", 1))
	a = n.start()
	n.expectTaints("example.org/unhealthy=Renamed:NoSchedule")
	n.expectConditions("Renamed=False")
	for _, version := range n.versionsSince(start) {
		if version.taints() == "" {
			r.t.Errorf("the node was open: %+v", version)
		}
	}
	a.expect("condition.Renamed.action=applied")
	a.kill()
	n.remove("state")
	n.whorl(0, "unpublish")
	n.expectTaints("")
	n.expectNoTrace(n.name)
	n.expectNoTrace("moved")
}

func aMissingRightCostsOnlyItsFeature(r kubeRelease) {
	n := r.addNode("released", watched(r.t))
	n.awaitRefusal("/api/v1/nodes/released", `{"spec": {"unschedulable": true}}`, "whorl may change only labels")
	a := n.start()
	a.expectNoPublisherFault()

	n.publishBy(`namespace = "released"`)
	n.requireFile("")
	a.reload()
	a.expect("condition.Works.action=pending")
	n.await("label", "failing", func(o kubeNodeObject) string { return o.Metadata.Labels["whorl.node/condition.Works.state"] })
	warnsOf := func(right string) {
		testenv.Eventually(r.t, "the publisher is ok, and warns of "+right, func() bool {
			status := a.node().Publishers["kubernetes"]
			return status.State == client.StateOK && strings.Contains(strings.Join(status.Warnings, "\n"), right)
		})
	}
	warnsOf(`"patch" on "nodes/status"`)
	warnsOf(`on "leases" in the namespace "released"`)
	n.publishBy(`max_cordoned = "100%"`)
	a.reload()
	warnsOf("needs conditions.cordon")
	n.expectTaints("")
	a.stop()
	n.whorl(0, "unpublish")
	n.expectNoTrace(n.name)
}

func TestMistakesInTheKubernetesBlock(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for setting, cause := range map[string]string{
		`namespace = "../a"`:                     "lower-case letters",
		`startup_taint = "a=b:NoSchedule"`:       "no value or effect",
		`startup_taint = "whorl.node/unhealthy"`: "the key of whorl's cordon",
	} {
		m.configure(`publish "kubernetes" { ` + setting + ` }`)
		m.whorl(1, "validate").logs("50-test.hcl:1: ", cause)
	}
}
