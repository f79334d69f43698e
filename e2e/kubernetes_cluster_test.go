package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// kubeRelease is the chart, installed in a namespace. Its agents have the tokens of real
// Pod objects, so all that they do passes its roles and admission policies.
type kubeRelease struct {
	helmCluster
	namespace string
}

func (c helmCluster) installIn(namespace, values string) kubeRelease {
	c.createNamespace(namespace)
	c.install(renderChart(c.t, "--namespace", namespace, "--set", values))
	return kubeRelease{c, namespace}
}

// createNamespace adds the account that a controller would.
func (c helmCluster) createNamespace(name string) {
	c.server.do(http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
	c.server.do(http.MethodPost, "/api/v1/namespaces/"+name+"/serviceaccounts", `{"metadata": {"name": "default"}}`)
}

// in returns the release for a subtest.
func (r kubeRelease) in(t *testing.T) kubeRelease {
	server := *r.server
	server.t = t
	return kubeRelease{helmCluster{t, &server}, r.namespace}
}

func (c helmCluster) kubeconfig(token string) string {
	return fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]`, kubeAddress, c.server.caFile, token)
}

func (c helmCluster) startScheduler() {
	config := testenv.Write(c.t, filepath.Join(c.t.TempDir(), "kubeconfig"), c.kubeconfig(kubeAdminToken))
	startProcess(c.t, exec.Command(testenv.Program(c.t, "kube-scheduler"), "--kubeconfig", config, "--leader-elect=false", "--secure-port", "0"))
}

type kubePod struct {
	Metadata struct{ DeletionTimestamp string }
	Spec     struct{ NodeName string }
	Status   struct{ Conditions []kubeCondition }
}

// createPod takes more fields of the metadata and of the spec, each with a comma after it.
func (c helmCluster) createPod(namespace, name, metadata, spec string) {
	c.t.Helper()
	c.server.do(http.MethodPost, "/api/v1/namespaces/"+namespace+"/pods", fmt.Sprintf(
		`{"metadata": {%s "name": %q}, "spec": {%s "automountServiceAccountToken": false, "containers": [{"name": "c", "image": "none"}]}}`, metadata, name, spec))
}

func (c helmCluster) pod(namespace, name string) kubePod {
	return helmDecode[kubePod](c.t, c.server.do(http.MethodGet, "/api/v1/namespaces/"+namespace+"/pods/"+name, ""))
}

// kubeNode is a Node with no kubelet, and the machine that stands for it.
type kubeNode struct {
	kubeRelease
	*machine
	t           *testing.T
	name, token string
}

type kubeTaint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitzero"`
	Effect string `json:"effect"`
}

type kubeCondition struct{ Type, Status, Reason, Message string }

type kubeNodeObject struct {
	Metadata struct {
		ResourceVersion     string
		Labels, Annotations map[string]string
	}
	Spec struct {
		Taints        []kubeTaint
		Unschedulable bool
	}
	Status struct {
		Conditions []kubeCondition
		Capacity   map[string]string
	}
}

func (o kubeNodeObject) taints() string {
	var texts []string
	for _, t := range o.Spec.Taints {
		texts = append(texts, strings.TrimSuffix(t.Key+"="+t.Value, "=")+":"+t.Effect)
	}
	slices.Sort(texts)
	return strings.Join(texts, " ")
}

// addNode registers a Node that is ready, and has room for no pod.
func (r kubeRelease) addNode(name string, m *machine) *kubeNode {
	n := &kubeNode{kubeRelease: r, machine: m, t: r.t, name: name}
	r.server.do(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(
		`{"metadata": {"name": %q}, "status": {"conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}]}}`, name))
	n.patch(`{"spec": {"taints": null}}`)
	r.createPod(r.namespace, name, `"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "whorl", "uid": "1", "controller": true}],`,
		fmt.Sprintf(`"nodeName": %q, "serviceAccountName": %q,`, name, helmName))
	issued := r.server.do(http.MethodPost, "/api/v1/namespaces/"+r.namespace+"/serviceaccounts/"+helmName+"/token",
		fmt.Sprintf(`{"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": %q}}}`, name))
	n.token = helmDecode[struct{ Status struct{ Token string } }](r.t, issued).Status.Token
	m.write("kubeconfig", r.kubeconfig(n.token))
	n.publishBy("")
	return n
}

// publishBy gives the node a group of its own, unless the settings name one.
func (n *kubeNode) publishBy(settings string) {
	if !strings.Contains(settings, "cordon_group") {
		settings += fmt.Sprintf("\ncordon_group = %q", n.name)
	}
	n.write("whorl.d/70-publish.hcl", fmt.Sprintf("publish \"kubernetes\" {\nkubeconfig = \"$DIR/kubeconfig\"\nnode_name = %q\n%s\n}", n.name, settings))
}

// requireFile adds the condition Works, which passes while the file "works" exists.
func (n *kubeNode) requireFile(settings string) {
	n.write("whorl.d/75-condition.hcl", `check "works" { file = "$DIR/works" }
		condition "Works" {
		  require = check.works.ok
		  `+cmp.Or(settings, `action = "cordon"`)+"\n}")
}

func (n *kubeNode) patch(body string) {
	n.t.Helper()
	n.server.do(http.MethodPatch, "/api/v1/nodes/"+n.name, body)
}

func (n *kubeNode) object() kubeNodeObject {
	return helmDecode[kubeNodeObject](n.t, n.server.do(http.MethodGet, "/api/v1/nodes/"+n.name, ""))
}

// editTaints does as "kubectl taint" would, and returns the Node as it was just before.
func (n *kubeNode) editTaints(edit func([]kubeTaint) []kubeTaint) (before kubeNodeObject) {
	testenv.Eventually(n.t, "the taints are edited", func() bool {
		before = n.object()
		taints, err := json.Marshal(edit(slices.Clone(before.Spec.Taints)))
		testenv.Must(n.t, err)
		status, _ := n.server.try(http.MethodPatch, "/api/v1/nodes/"+n.name,
			fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "spec": {"taints": %s}}`, before.Metadata.ResourceVersion, taints))
		return status == http.StatusOK
	})
	return before
}

// await waits until a text about the Node is the wanted one.
func (n *kubeNode) await(what, want string, describe func(kubeNodeObject) string) {
	n.t.Helper()
	var got string
	defer func() {
		if got != want {
			n.t.Logf("got %q", got)
		}
	}()
	testenv.Eventually(n.t, fmt.Sprintf("%s has the %s %q", n.name, what, want), func() bool {
		got = describe(n.object())
		return got == want
	})
}

func (n *kubeNode) expectTaints(want string) {
	n.t.Helper()
	n.await("taints", want, kubeNodeObject.taints)
}

// expectConditions takes whorl's, such as "A=True B=False". The kubelet's must be there too.
func (n *kubeNode) expectConditions(want string) {
	n.t.Helper()
	n.await("conditions", strings.TrimSpace("Ready=True "+want), func(o kubeNodeObject) string {
		var kubelets, others []string
		for _, c := range o.Status.Conditions {
			if c.Type == "Ready" {
				kubelets = append(kubelets, "Ready="+c.Status)
			} else {
				others = append(others, c.Type+"="+c.Status)
			}
		}
		slices.Sort(others)
		return strings.Join(append(kubelets, others...), " ")
	})
}

// expectNoTrace is for after a withdrawal.
func (n *kubeNode) expectNoTrace(group string) {
	n.t.Helper()
	n.expectConditions("")
	n.await("labels and annotations", "map[] map[]", func(o kubeNodeObject) string { return fmt.Sprint(o.Metadata.Labels, o.Metadata.Annotations) })
	if status, reply := n.server.try(http.MethodGet, n.leasePath(group), ""); status != http.StatusNotFound {
		n.t.Errorf("the Lease is left: %s", reply)
	}
}

func (r kubeRelease) leasePath(group string) string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + r.namespace + "/leases/whorl-cordon-" + group
}

func (n *kubeNode) expectEvent(reason, text string) {
	n.t.Helper()
	testenv.Eventually(n.t, fmt.Sprintf("there is an event %s with %q", reason, text), func() bool {
		events := n.server.do(http.MethodGet, helmNamespace+"events?fieldSelector=involvedObject.name="+n.name+",reason="+reason, "")
		return strings.Contains(string(events), text)
	})
}

// versionsSince returns each state that the Node has had after one, up to now.
func (n *kubeNode) versionsSince(start kubeNodeObject) (versions []kubeNodeObject) {
	now := n.object()
	if now.Metadata.ResourceVersion == start.Metadata.ResourceVersion {
		return nil
	}
	request, err := http.NewRequestWithContext(n.t.Context(), http.MethodGet,
		kubeAddress+"/api/v1/nodes?watch=true&fieldSelector=metadata.name="+n.name+"&resourceVersion="+start.Metadata.ResourceVersion, nil)
	testenv.Must(n.t, err)
	request.Header.Set("Authorization", "Bearer "+kubeAdminToken)
	response, err := n.server.client.Do(request)
	testenv.Must(n.t, err)
	defer response.Body.Close()
	for changes := json.NewDecoder(response.Body); ; {
		var change struct{ Object kubeNodeObject }
		testenv.Must(n.t, changes.Decode(&change))
		if versions = append(versions, change.Object); change.Object.Metadata.ResourceVersion == now.Metadata.ResourceVersion {
			return versions
		}
	}
}
