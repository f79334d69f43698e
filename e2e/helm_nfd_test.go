package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	nfdValues   = "nfd.enabled=true,labels.enabled=false,nfd.workerConfig.sources.custom[0].name=w,nfd.workerConfig.sources.custom[0].labels.worker=read,config=nfd { taints = true }"
	kubeRuleCRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodefeaturerules.nfd.k8s-sigs.io"
	kubeRules   = "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeaturerules"
)

func TestHelmInPlaceOfNFD(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "helm")
	if !testenv.Isolate(t) {
		return
	}
	c := helmCluster{t, startKubeAPIServer(t, startEtcd(t, 1))}
	release := renderChart(t, "--set", nfdValues)
	c.install(release)
	c.server.do(http.MethodPost, helmNamespace+"serviceaccounts", `{"metadata": {"name": "default"}}`)
	r := kubeRelease{c, "default"}
	thePolicyFollowsNFDsNamespaceRules(r)
	c.helm("install")
	aRuleReachesTheNodeAndStays(c, release, func() { c.helm("upgrade", "--set", "nfd.installCRD=true") })
	t.Run("corpus", func(t *testing.T) { theCRDTakesRealRules(r.in(t)) })
	theChartLeavesACRDAlone(c)
}

// helm runs a command on the release "crd" in the cluster.
func (c helmCluster) helm(verb string, args ...string) {
	c.t.Helper()
	if verb != "uninstall" {
		args = append(args, filepath.Join(testenv.Repo(), "packaging/helm/whorl"), "--set", "labels.enabled=false")
	}
	home := c.t.TempDir()
	cmd := exec.Command(testenv.Program(c.t, "helm"), append([]string{verb, "crd"}, args...)...)
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + testenv.Write(c.t, home+"/kubeconfig", c.kubeconfig(kubeAdminToken))}
	startProcess(c.t, cmd).exits(0)
}

func thePolicyFollowsNFDsNamespaceRules(r kubeRelease) {
	n := r.addNode("confined", newMachine(r.t))
	r.addNode("neighbour", newMachine(r.t))
	const own, status, accepted = "/api/v1/nodes/confined", "/api/v1/nodes/confined/status", "200 OK"
	n.patch(`{"metadata": {"labels": {"kubernetes.io/os": "linux"}}}`)
	r.server.do(http.MethodPatch, status, `{"status": {"capacity": {"cpu": "2"}}}`)
	attempts := []kubeAttempt{
		{http.MethodPatch, "/api/v1/nodes/neighbour", `{"metadata": {"labels": {"feature.node.kubernetes.io/a": "b"}}}`, "only the Node that its pod"},
		{http.MethodPatch, "/api/v1/nodes/neighbour/status", `{"status": {"capacity": {"example.com/a": "1"}}}`, "only the Node that its pod"},
		{http.MethodPatch, own, `{"spec": {"unschedulable": true}}`, "only labels, and what"},
		{http.MethodPatch, own, `{"metadata": {"labels": {"kubernetes.io/os": null}}}`, "only labels in"},
		{http.MethodPatch, status, `{"status": {"capacity": {"cpu": null}}}`, "only the extended resources"},
		{http.MethodPatch, status, `{"status": {"nodeInfo": {"osImage": "a"}}}`, "only labels, and what"},
		{http.MethodPatch, status, `{"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}, {"type": "A", "reason": "WhorlFailing"}]}}`, "only with conditions.enabled"},
		{http.MethodPost, kubeRules, `{}`, "403 Forbidden"},
	}
	kinds := map[string]struct{ path, patch, refusal string }{
		"label":       {own, `{"metadata": {"labels": {%q: "1"}}}`, "only labels in"},
		"annotation":  {own, `{"metadata": {"annotations": {%q: "1"}}}`, "only labels, and what"},
		"taint":       {own, `{"spec": {"taints": [{"key": %q, "effect": "NoExecute"}]}}`, "only the taints of"},
		"capacity":    {status, `{"status": {"capacity": {%q: "1"}}}`, "only the extended resources"},
		"allocatable": {status, `{"status": {"allocatable": {%q: "1"}}}`, "only the extended resources"},
	}
	const all = "label annotation taint capacity allocatable"
	for key, allowed := range map[string]string{
		"feature.node.kubernetes.io/a":          all,
		"vendor.feature.node.kubernetes.io/a":   all,
		"nvidia.com/a":                          all,
		"mykubernetes.io/a":                     all,
		"profile.node.kubernetes.io/a":          "label",
		"nfd.node.kubernetes.io/feature-labels": "annotation",
		"a.nfd.node.kubernetes.io/taints":       "annotation",
		"nfd.node.kubernetes.io/other":          "",
		"myfeature.node.kubernetes.io/a":        "",
		"node-restriction.kubernetes.io/a":      "",
		"kubernetes.io/a":                       "",
		"memory":                                "",
	} {
		for name, kind := range kinds {
			want := kind.refusal
			if strings.Contains(allowed, name) {
				want = accepted
			}
			attempts = append(attempts, kubeAttempt{http.MethodPatch, kind.path, fmt.Sprintf(kind.patch, key), want})
		}
	}
	n.expectAnswers(attempts)
}

// aRuleReachesTheNodeAndStays runs the chart's pod, in a cluster that has no CRD at first.
func aRuleReachesTheNodeAndStays(c helmCluster, release helmRelease, installCRD func()) {
	t := c.t
	n := &kubeNode{kubeRelease: kubeRelease{c, "default"}, t: t, name: "gpu-07"}
	c.server.do(http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "gpu-07"}, "status": {"capacity": {"cpu": "2"}}}`)
	n.patch(`{"spec": {"taints": null}}`)
	c.prepareHost()
	const nfdDir = helmScratch + "/host/etc/kubernetes/node-feature-discovery"
	testenv.Write(t, nfdDir+"/features.d/site", "rack=r12\n")
	testenv.Write(t, nfdDir+"/custom.d/site.yaml", "- {name: site, labels: {custom: 'yes'}}")
	kernel := strings.TrimSpace(testenv.Read(t, "/proc/sys/kernel/osrelease"))
	testenv.Write(t, helmScratch+"/host/lib/modules/"+kernel+"/modules.builtin", "kernel/fs/whorlfs.ko\n")
	pod := c.schedule(release, "first")
	agent := pod.start()

	const prefix = "feature.node.kubernetes.io/"
	outputs := func(o kubeNodeObject) string {
		labels := o.Metadata.Labels
		return strings.Join(strings.Fields(fmt.Sprintln(labels[prefix+"system-os_release.ID"], labels[prefix+"worker"], labels[prefix+"custom"], labels[prefix+"rack"], labels["whorl.node/cpu.arch"],
			labels["example.com/fs"], o.Metadata.Annotations[prefix+"note"], o.taints(), o.Status.Capacity["example.com/slots"])), " ")
	}
	const without, with = "hostos read yes r12", "hostos read yes r12 built-in hello example.com/special=true:NoExecute 4"
	n.await("outputs", without, outputs)
	installCRD()
	testenv.Eventually(t, "the rule is stored", func() bool {
		status, _ := c.server.try(http.MethodPost, kubeRules, `{"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeatureRule", "metadata": {"name": "fs"}, "spec": {"rules": [{
			"name": "fs", "matchFeatures": [{"feature": "kernel.enabledmodule", "matchExpressions": {"whorlfs": {"op": "Exists"}}}],
			"labels": {"example.com/fs": "built-in"}, "annotations": {"note": "hello"}, "extendedResources": {"example.com/slots": "4"},
			"taints": [{"key": "example.com/special", "value": "true", "effect": "NoExecute"}]}]}}`)
		return status == http.StatusCreated
	})
	n.await("outputs", with, outputs)
	start := n.object()
	says := func(text string, want bool) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprintf("whorl status says %q: %t", text, want), func() bool {
			status := pod.run("whorl", "status")
			<-status.exited
			return strings.Contains(status.stdout.String(), "os.name") && strings.Contains(status.stdout.String(), text) == want
		})
	}

	// The server restarts, and then whorl does, without the right to read rules.
	const unread = "cannot read the cluster's NodeFeatureRules"
	c.server.kill()
	says(unread, true)
	c.server.start()
	says(unread, false)
	const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/" + helmName + ".default"
	granted := string(release["ClusterRole"])
	c.server.do(http.MethodPatch, role, strings.Replace(granted, "nodefeaturerules", "others", 1))
	testenv.Eventually(t, "the right is gone", func() bool {
		status, _ := c.as(pod.token, http.MethodGet, kubeRules, "")
		return status == "403 Forbidden"
	})
	agent.stop()
	agent = pod.start()
	says(`"list" and "watch" on "nodefeaturerules"`, true)
	c.server.do(http.MethodPatch, role, granted)
	says(unread, false)
	for _, version := range append(n.versionsSince(start), n.object()) {
		if got := outputs(version); got != with {
			t.Errorf("the Node had %q while the rules could not be read", got)
		}
	}

	c.server.do(http.MethodDelete, kubeRules+"/fs", "")
	n.await("outputs", without, outputs)

	// The guide's step before nfd.enabled is turned off.
	agent.stop()
	c.schedule(renderChart(t, "--set", nfdValues, "--set", "labels.exclude={nfd.*,gfd.*}"), "second").start()
	n.await("outputs", "", outputs)
}

// theCRDTakesRealRules has the server refuse any field that the schema lacks.
func theCRDTakesRealRules(r kubeRelease) {
	paths, _ := filepath.Glob(testenv.Shared(r.t, "corpus", "nfd", "rules") + "/*/*.yaml")
	testenv.Eventually(r.t, "the CRD is served", func() bool {
		status, _ := r.server.try(http.MethodGet, kubeRules, "")
		return status == http.StatusOK
	})
	count := 0
	for _, path := range paths {
		documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(testenv.Read(r.t, path)))
		for object := json.RawMessage(nil); documents.Decode(&object) == nil; object = nil {
			if !strings.Contains(string(object), `"nfd.k8s-sigs.io/v1alpha1"`) || helmDecode[helmObject](r.t, object).Kind != "NodeFeatureRule" {
				continue
			}
			count++
			if status, reply := r.server.try(http.MethodPost, kubeRules+"?dryRun=All&fieldValidation=Strict", string(object)); status != http.StatusCreated {
				r.t.Errorf("%s: %s", path, reply)
			}
		}
	}
	if count < len(paths) || count == 0 {
		r.t.Errorf("%d objects in %d files", count, len(paths))
	}
}

func theChartLeavesACRDAlone(c helmCluster) {
	c.server.do(http.MethodPatch, kubeRuleCRD, `{"metadata": {"annotations": null}, "spec": {"names": {"shortNames": ["nfr", "other"]}}}`)
	describe := func() string {
		crd := helmDecode[struct {
			Metadata struct {
				UID, DeletionTimestamp string
				Generation             int
			}
		}](c.t, c.server.do(http.MethodGet, kubeRuleCRD, ""))
		return fmt.Sprint(crd)
	}
	before := describe()
	c.helm("upgrade", "--set", "nfd.installCRD=true")
	c.helm("uninstall")
	c.helm("install", "--set", "nfd.installCRD=true")
	if after := describe(); after != before {
		c.t.Errorf("the CRD went from %s to %s", before, after)
	}
}
