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
	r := c.installIn("whorl", "nfd.enabled=true")
	thePolicyFollowsNFDsNamespaceRules(r)
	c.helm("install")
	c.helm("upgrade", "--set", "nfd.installCRD=true")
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
