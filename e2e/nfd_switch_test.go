package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	nfdLists   = "nfd.node.kubernetes.io/"
	gfdProduct = "label nvidia.com/gpu.product"
)

// giveOutputs has a rule give one output of each kind, beside a default label and one of GFD's.
func (n *kubeNode) giveOutputs(value string) nodeParts {
	n.write("rules.new", fmt.Sprintf(`apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata: {name: site}
spec:
  rules:
    - name: site
      labels: {site: %[1]q}
      annotations: {site: %[1]q}
      extendedResources: {example.com/site: %[1]q}
      taints: [{key: example.com/site, value: %[1]q, effect: NoSchedule}]`, value))
	n.rename("rules.new", "rules.yaml")
	return nodeParts{
		"label " + featurePrefix + "site": value, "annotation " + featurePrefix + "site": value,
		"resource example.com/site": value, "taint example.com/site:NoSchedule": value,
		"label " + featurePrefix + "kernel-version.major": "6", gfdProduct: "NVIDIA-GB200",
	}
}

func (n *kubeNode) driverAnswers() {
	n.fillRoot(map[string]string{"sys/bus/pci/devices/0000:29:00.0/vendor": "0x10de", "sys/bus/pci/devices/0000:29:00.0/class": "0x030200"})
	n.fakeSMI("gb200.xml")
}

// expectAllOutputs waits for some, and then checks that "whorl nfd -compare" finds no difference.
func (n *kubeNode) expectAllOutputs(outputs nodeParts) {
	n.t.Helper()
	n.expectParts(outputs)
	n.whorl(0, "nfd", "-compare", "-root", n.path("root"))
}

func (r kubeRelease) addNFDNode(name string) *kubeNode {
	n := r.addNode(name, newMachine(r.t))
	n.driverAnswers()
	n.write("root/proc/sys/kernel/osrelease", "6.8.0\n")
	n.write("worker.conf", "core: {labelSources: [kernel]}")
	n.write("whorl.d/60-nfd.hcl", `stale_after = "1ms"
		nfd { worker_config = "$DIR/worker.conf", rule_files = ["$DIR/rules.yaml"], taints = true }
		gfd {}`)
	return n
}

func (a *agent) expectPublisherWarning(publisher, text string) {
	a.t.Helper()
	testenv.Eventually(a.t, fmt.Sprintf("%s warns of %q", publisher, text), func() bool {
		for name, status := range a.node().Publishers {
			if strings.HasPrefix(name, publisher) && strings.Contains(strings.Join(status.Warnings, "\n"), text) {
				return true
			}
		}
		return false
	})
}

func (a *agent) expectPublishers(count int) {
	a.t.Helper()
	testenv.Eventually(a.t, fmt.Sprintf("there are %d publishers", count), func() bool { return len(a.node().Publishers) == count })
}

func theSwitchFromNFDAndBackHasNoGap(r kubeRelease) {
	n := r.addNFDNode("switch")
	outputs := n.giveOutputs("1")
	nfds := maps.Clone(outputs)
	nfds["label "+featurePrefix+"only-nfd"] = "true"
	n.nfdPass(nfds)
	n.whorl(1, "nfd", "-compare", "-root", n.path("root")).prints("only-nfd")

	// Without adopt, what NFD has set is NFD's.
	var a *agent
	n.withNoGap("beside NFD", nfds, func() {
		n.giveOutputs("2")
		a = n.startWithGPUs()
		a.expectPublisherWarning("kubernetes", "annotation "+featurePrefix+"site, "+featurePrefix+"site, resource example.com/site, taint example.com/site:NoSchedule: someone else")
	})
	n.withNoGap("adopting", outputs, func() {
		n.giveOutputs("1")
		a.reload()
		n.publishBy(`adopt = true, include = ["*fd.*"]`)
		a.reload()
		adopted := func(o kubeNodeObject) string {
			return o.Metadata.Annotations[nfdLists+"feature-labels"] + o.Metadata.Annotations[nfdLists+"extended-resources"]
		}
		n.await("names in NFD's lists", "only-nfd", adopted)
		n.nfdPass(nfds) // it is still running, and lists them again
		n.await("names in NFD's lists", "only-nfd", adopted)
		n.nfdPass(nil)
		n.expectNone("only-nfd")
		n.expectNone("label whorl.node/")
		a.expectNoPublisherFault()
		n.expectAllOutputs(outputs)
	})

	// What exclude holds back, whorl would not give.
	n.publishBy(`exclude = ["gfd.*.product.*"]`)
	n.whorl(1, "nfd", "-compare", "-root", n.path("root")).prints("nvidia.com/gpu.product")

	// They are whorl's alone, so they change and go, with or without adopt.
	n.publishBy("")
	a.reload()
	outputs = n.giveOutputs("3")
	a.reload()
	n.expectParts(outputs)
	n.write("rules.yaml", "{apiVersion: nfd.k8s-sigs.io/v1alpha1, kind: NodeFeatureRule, metadata: {name: site}, spec: {rules: []}}")
	a.reload()
	n.expectNone("/site")
	outputs = n.giveOutputs("4")
	a.reload()
	n.expectParts(outputs)

	n.withNoGap("the way back", outputs, func() {
		n.nfdPass(outputs)
		n.remove("whorl.d/60-nfd.hcl")
		a.reload()
		n.expectNone("whorl.node/nfd")
		n.expectNone("kernel-version.minor")
		a.stop()
		n.whorl(0, "unpublish")
	})
	n.nfdPass(nil)
	n.expectNoTrace(n.name)
}

func nothingLapsesWhileWhorlCannotTell(r kubeRelease) {
	n, relay := r.addNFDNode("steady"), startRelay(r.t, kubeAddress)
	n.write("kubeconfig", strings.Replace(n.read("kubeconfig"), kubeAddress, relay.address, 1))
	// Some outputs are under this domain too, and must not be taken for labels whose facts have gone.
	n.publishBy(`label_domain = "feature.node.kubernetes.io", include = ["meta.*"], labels = { "example.com/tier" = "slow.tier" }`)
	n.script("slow", "while [ -e $DIR/hang ]; do /bin/sleep 0.01; done; echo tier=a b")
	meta := func(rack string) nodeParts {
		n.write("whorl.d/80-meta.hcl", fmt.Sprintf(`client { meta { rack = %q } }
			fingerprinter "slow" { command = ["$DIR/slow"], timeout = "5m" }`, rack))
		return nodeParts{"label " + featurePrefix + "meta.rack": rack}
	}
	meta("r1")
	outputs := n.giveOutputs("1")
	outputs["label example.com/tier"] = "a-b"
	a := n.startWithGPUs()
	n.expectAllOutputs(outputs)
	a.expectNoPublisherFault()

	for _, lost := range []bool{false, true} {
		before := n.object()
		if a.stop(); lost {
			n.remove("state")
		}
		a = n.startWithGPUs()
		a.expectNoPublisherFault()
		if versions := n.versionsSince(before); len(versions) > 0 {
			r.t.Fatalf("a restart (state lost: %t) changed\n%v to\n%v", lost, before.parts(), versions[0].parts())
		}
	}
	n.withNoGap("lost state, with no source answering", outputs, func() {
		a.stop()
		n.remove("state")
		n.write("rules.yaml", "{{")
		n.write("hang", "")
		n.script("tools/nvidia-smi", "exit 1")
		rack := meta("r2")
		a = &agent{n.background("agent", "-root", n.path("root")), n.client()}
		n.expectParts(rack)
		n.remove("hang")
		a.logs("agent ready")
	})
	n.withNoGap("only gfd failing", nodeParts{gfdProduct: outputs[gfdProduct]}, func() {
		maps.Copy(outputs, n.giveOutputs("2"))
		a.reload()
		n.expectParts(outputs)
	})
	n.withNoGap("an outage", outputs, func() {
		relay.cut(true)
		a.logs("cannot reach the API server")
		rack := meta("r3")
		n.driverAnswers()
		a.reload()
		relay.cut(false)
		n.expectParts(rack)
	})
	n.withNoGap("an upgrade", outputs, func() {
		a.stop()
		// A file, since the pipe to the test closes with the first agent.
		startProcess(r.t, n.agentAfter(`exec 2>>`+n.path("log")+` && set -- "$@" -root `+n.path("root")))
		testenv.Eventually(r.t, "the agent is ready", func() bool { return strings.Contains(n.read("log"), "agent ready") })
		rack := meta("r4")
		next, err := os.FindProcess(decoded[struct{ PID int }](n.whorl(0, "upgrade", "-json")).PID)
		testenv.Must(r.t, err)
		defer func() { _ = next.Signal(syscall.SIGTERM); n.awaitFile("run/whorl.pid", "") }()
		n.expectParts(rack)
	})

	n.remove("state")
	n.whorl(0, "unpublish")
	n.expectNone("")
}

func thePublishersHandOverWithNoGap(r kubeRelease) {
	n := r.addNode("handover", newMachine(r.t))
	byFile := func() {
		n.write("whorl.d/70-publish.hcl", `publish "nfd" { path = "$DIR/features.d/whorl", include = ["meta.*"] }`)
	}
	n.configure(`client { meta { rack = "r1", row = "1" } }`)
	labels := nodeParts{"label " + rackLabel: "r1", "label " + rowLabel: "1"}
	byFile()
	a := n.start()
	a.logs("published")
	n.nfdReadsTheFile()

	n.withNoGap("from nfd to kubernetes", labels, func() {
		kubeconfig := n.read("kubeconfig")
		n.remove("kubeconfig")
		n.publishBy(`include = ["meta.*"]`)
		n.whorl(0, "reload")
		a.expectPublisherWarning("nfd", `until publish "kubernetes" has taken them over`)
		n.nfdReadsTheFile()
		n.write("kubeconfig", kubeconfig)
		n.whorl(0, "reload")
		n.awaitFile("features.d/whorl", "")
		n.nfdReadsTheFile()
	})
	n.configure(`client { meta { rack = "r2", hall = "b" } }`)
	n.whorl(0, "reload")
	labels = nodeParts{"label " + rackLabel: "r2", "label whorl.node/meta.hall": "b"}
	n.expectParts(labels)
	n.expectNone(rowLabel)

	n.withNoGap("from kubernetes to nfd, across a restart", labels, func() {
		a.stop()
		byFile()
		next := n.start()
		next.expectPublisherWarning("kubernetes", `until publish "nfd" has taken them over`)
		next.logs("publish.nfd: published")
		n.nfdReadsTheFile()
		next.expectPublishers(1)
	})
	n.nfdPass(nil)
	n.expectNoTrace(n.name)
}

func aRefusedOutputCostsOnlyItself(r kubeRelease) {
	n := r.addNFDNode("refused")
	outputs := n.giveOutputs("1")
	n.publishBy(`startup_taint = "example.com/site"`)
	a := n.startWithGPUs()
	a.expectPublisherWarning("kubernetes", "whorl's cordons or records use that name")
	n.expectParts(nodeParts{"resource example.com/site": "1"})
	a.stop()

	// This user may only get and patch Nodes, and not set one label.
	const rbac, admission = "/apis/rbac.authorization.k8s.io/v1/", "/apis/admissionregistration.k8s.io/v1/"
	r.server.do(http.MethodPost, rbac+"clusterroles",
		`{"metadata": {"name": "least"}, "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}]}`)
	r.server.do(http.MethodPost, rbac+"clusterrolebindings",
		`{"metadata": {"name": "least"}, "roleRef": {"kind": "ClusterRole", "name": "least"}, "subjects": [{"kind": "User", "name": "whorl"}]}`)
	r.server.do(http.MethodPost, admission+"validatingadmissionpolicies", `{"metadata": {"name": "site"}, "spec": {
		"matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}]},
		"validations": [{"message": "not site 2", "expression": "object.metadata.?labels[?'`+featurePrefix+`site'].orValue('') != '2'"}]}}`)
	r.server.do(http.MethodPost, admission+"validatingadmissionpolicybindings", `{"metadata": {"name": "site"}, "spec": {"policyName": "site",
		"validationActions": ["Deny"], "matchResources": {"objectSelector": {"matchLabels": {"checked": "yes"}}}}}`)
	n.patch(`{"metadata": {"labels": {"checked": "yes"}}}`)
	testenv.Eventually(r.t, "the policy is in force", func() bool {
		status, _ := r.server.try(http.MethodPatch, "/api/v1/nodes/refused?dryRun=All", `{"metadata": {"labels": {"`+featurePrefix+`site": "2"}}}`)
		return status != http.StatusOK
	})
	n.write("kubeconfig", r.kubeconfig(kubeToken))
	n.publishBy("")
	n.write("root/proc/sys/kernel/osrelease", "7.0.0\n")
	n.giveOutputs("2")
	a = n.startWithGPUs()
	maps.Copy(outputs, nodeParts{"annotation " + featurePrefix + "site": "2", "taint example.com/site:NoSchedule": "2", "label " + featurePrefix + "kernel-version.major": "7"})
	n.expectParts(outputs)
	a.expectPublisherWarning("kubernetes", "not site 2")
	a.expectPublisherWarning("kubernetes", `"patch" on "nodes/status", for extended resources`)
	if status := a.node().Publishers["kubernetes"]; status.State != "ok" || len(status.Warnings) != 2 {
		r.t.Errorf("the publisher is %+v", status)
	}
}

func aUsersSourceNamedNFDGainsNothing(r kubeRelease) {
	n := r.addNode("namesake", newMachine(r.t))
	n.configure(`fingerprinter "nfd" { command = ["/bin/echo", "taint.example.com/a.NoExecute=b"] }`)
	n.start().expectNoPublisherFault()
	n.expectParts(nodeParts{"label whorl.node/nfd.taint.example.com-a.NoExecute": "b"})
	n.expectTaints("")
}
