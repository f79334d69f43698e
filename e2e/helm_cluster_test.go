package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	helmNamespace = "/api/v1/namespaces/default/"
	helmName      = "release-name-whorl"
	// helmScratch is covered by a tmpfs that ends with the test's mount namespace,
	// so no clean-up ever walks into a bind mount.
	helmScratch = "/mnt"
)

// helmCluster is a real kube-apiserver, and a stand-in for one node's kubelet.
type helmCluster struct {
	t      *testing.T
	server *kubeAPIServer
}

func TestHelm(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "helm")
	if !testenv.Isolate(t) {
		return
	}
	c := helmCluster{t, startKubeAPIServer(t, startEtcd(t, 1))}
	checkStrategies(t, c.dryRun)
	checkValues(t, c.dryRun)

	release := renderChart(t, "--set", helmSeamless)
	c.install(release)
	for _, node := range []string{"gpu-07", "gpu-08"} {
		c.server.do(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"team": "ml"}}}`, node))
	}
	c.prepareHost()
	old := c.schedule(release, "old")
	c.theTokenCanDoNoMore(old.token)
	agent := old.start()
	old.run("whorl", "status").exits(0).prints("os.name hostos")
	c.expectLabel("true")
	const plugin = helmScratch + "/host/opt/cni/bin/bridge"
	testenv.Must(t, os.Chmod(plugin, 0o644))
	c.expectLabel("false")

	// A surge: the pods overlap, and each probe checks its own pod.
	next := c.schedule(release, "new")
	next.run(next.container.StartupProbe.Exec.Command...).exits(3)
	next.start()
	old.run(old.container.LivenessProbe.Exec.Command...).exits(0)
	agent.stop()
	old.run(old.container.LivenessProbe.Exec.Command...).exits(3)
	next.run(next.container.ReadinessProbe.Exec.Command...).exits(0)
	testenv.Must(t, os.Chmod(plugin, 0o755))
	c.expectLabel("true")
}

// helmCollection returns where an object is created.
func helmCollection(t *testing.T, object []byte) string {
	head := helmDecode[helmObject](t, object)
	path := map[string]string{
		"ConfigMap":                        "/api/v1/NAMESPACE/configmaps",
		"ServiceAccount":                   "/api/v1/NAMESPACE/serviceaccounts",
		"DaemonSet":                        "/apis/apps/v1/NAMESPACE/daemonsets",
		"Role":                             "/apis/rbac.authorization.k8s.io/v1/NAMESPACE/roles",
		"RoleBinding":                      "/apis/rbac.authorization.k8s.io/v1/NAMESPACE/rolebindings",
		"ClusterRole":                      "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"ClusterRoleBinding":               "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"ValidatingAdmissionPolicy":        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
		"ValidatingAdmissionPolicyBinding": "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
	}[head.Kind]
	return strings.Replace(path, "NAMESPACE", "namespaces/"+head.Metadata.Namespace, 1) + "?fieldValidation=Strict"
}

// install goes in order of kind, so that a role is there before its binding.
func (c helmCluster) install(release helmRelease) {
	for _, kind := range slices.Sorted(maps.Keys(release)) {
		c.server.do(http.MethodPost, helmCollection(c.t, release[kind]), string(release[kind]))
	}
}

func (c helmCluster) dryRun(release helmRelease) {
	for kind, object := range release {
		status, reply := c.server.try(http.MethodPost, helmCollection(c.t, object)+"&dryRun=All", string(object))
		// This server lacks --allow-privileged, which may be its only objection.
		const privileged = "is invalid: spec.template.spec.containers[0].securityContext.privileged: Forbidden: disallowed by cluster policy"
		if status != http.StatusCreated && !strings.HasSuffix(helmDecode[struct{ Message string }](c.t, reply).Message, privileged) {
			c.t.Errorf("%s: %d %s", kind, status, reply)
		}
	}
}

func (c helmCluster) expectLabel(want string) {
	c.t.Helper()
	testenv.Eventually(c.t, mynetLabel+" is "+want, func() bool {
		return helmDecode[struct{ Metadata kubeMetadata }](c.t, c.server.do(http.MethodGet, kubeNodePath, "")).Metadata.Labels[mynetLabel] == want
	})
}

// as sends a request with a pod's token, and returns the status and the reply.
func (c helmCluster) as(token, method, path, body string) (string, []byte) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, kubeAddress+path, strings.NewReader(body))
	testenv.Must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.server.client.Do(request)
	testenv.Must(c.t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	testenv.Must(c.t, err)
	return response.Status, reply
}

func (c helmCluster) theTokenCanDoNoMore(token string) {
	const ownLabel = `{"metadata": {"labels": {"whorl.node/a": "b"}}}`
	patch := func(node, body string) string {
		status, reply := c.as(token, http.MethodPatch, "/api/v1/nodes/"+node+"?dryRun=All", body)
		return status + string(reply)
	}
	testenv.Eventually(c.t, "the policy keeps whorl off another Node", func() bool {
		return strings.Contains(patch("gpu-08", ownLabel), "only the Node that its pod runs on")
	})
	for body, want := range map[string]string{
		ownLabel:                            "200 OK",
		`{"spec": {"unschedulable": true}}`: "whorl may change only labels",
		`{"metadata": {"annotations": {"a": "b"}}}`:                                                          "whorl may change only labels",
		`{"metadata": {"finalizers": ["example.com/a"]}}`:                                                    "whorl may change only labels",
		`{"metadata": {"labels": {"team": null}}}`:                                                           "only labels in",
		`{"metadata": {"labels": {"team": "web"}}}`:                                                          "only labels in",
		`{"metadata": {"labels": {"whorl.node.example/a": ""}}}`:                                             "only labels in",
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"}]}}`: "whorl may change only labels",
	} {
		if got := patch("gpu-07", body); !strings.Contains(got, want) {
			c.t.Errorf("patching %s gives %s, want %q", body, got, want)
		}
	}

	if diff := cmp.Diff([]string{"nodes: get patch watch"}, c.rights(token, "default")); diff != "" {
		c.t.Errorf("rights (-want +got):\n%s", diff)
	}
}

// rights lists what a token may do in a namespace.
func (c helmCluster) rights(token, namespace string) (granted []string) {
	type rule struct{ Resources, Verbs []string }
	_, reply := c.as(token, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", fmt.Sprintf(`{"spec": {"namespace": %q}}`, namespace))
	for _, r := range helmDecode[struct {
		Status struct{ ResourceRules []rule }
	}](c.t, reply).Status.ResourceRules {
		// Every user may ask who they are and what they may do.
		if !strings.HasPrefix(r.Resources[0], "selfsubject") {
			granted = append(granted, strings.Join(r.Resources, " ")+": "+strings.Join(r.Verbs, " "))
		}
	}
	slices.Sort(granted)
	return granted
}

func (c helmCluster) prepareHost() {
	testenv.Must(c.t, syscall.Mount("tmpfs", helmScratch, "tmpfs", 0, ""))
	const host = helmScratch + "/host"
	testenv.Write(c.t, host+"/etc/os-release", "ID=hostos\n")
	testenv.Write(c.t, host+"/etc/cni/net.d/mynet.conflist", conflist("mynet", "bridge"))
	plugin := testenv.Write(c.t, host+"/opt/cni/bin/bridge", testenv.Read(c.t, testenv.CNIPlugins(c.t)+"/bridge"))
	testenv.Must(c.t, os.Chmod(plugin, 0o755))
	for _, kernel := range []string{"/proc", "/sys", "/dev"} {
		testenv.Must(c.t, os.Symlink(kernel, host+kernel))
	}
}

// helmPod is a chroot with the mounts, environment and token of the chart's pod.
type helmPod struct {
	t           *testing.T
	root, token string
	env         []string
	container   helmContainer
}

func (c helmCluster) schedule(release helmRelease, name string) helmPod {
	t := c.t
	spec := helmDecode[struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}](t, release["DaemonSet"]).Spec.Template.Spec
	created := c.server.do(http.MethodPost, helmNamespace+"pods", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"nodeName": "gpu-07", %s}`, name, spec[1:]))
	uid := helmDecode[struct{ Metadata struct{ UID string } }](t, created).Metadata.UID
	issued := c.server.do(http.MethodPost, helmNamespace+"serviceaccounts/"+helmName+"/token",
		fmt.Sprintf(`{"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": %q}}}`, name))

	pod := release.daemonSet(t).Template.Spec
	p := helmPod{t: t, root: filepath.Join(helmScratch, name), container: pod.Containers[0],
		token: helmDecode[struct{ Status struct{ Token string } }](t, issued).Status.Token}
	p.env = append(p.container.environment(map[string]string{"spec.nodeName": "gpu-07", "metadata.uid": uid}),
		"PATH=/image", "HOME=/root", "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443", "GORACE="+os.Getenv("GORACE"))
	testenv.Write(t, p.root+"/var/run/secrets/kubernetes.io/serviceaccount/token", p.token)
	testenv.Write(t, p.root+"/var/run/secrets/kubernetes.io/serviceaccount/ca.crt", testenv.Read(t, c.server.caFile))
	p.bind(os.Getenv(binaryVariable), "/image/whorl", true)
	for _, dir := range []string{"/usr", "/lib", "/lib64", "/proc", "/dev"} {
		if _, err := os.Stat(dir); err == nil {
			p.bind(dir, dir, true)
		}
	}

	sources := map[string]string{}
	for _, volume := range pod.Volumes {
		source := filepath.Join(helmScratch, name+"-volumes", volume.Name)
		if volume.HostPath.Path != "" {
			source = filepath.Join(helmScratch, "host", volume.HostPath.Path)
		}
		if _, err := os.Stat(source); err != nil {
			testenv.Must(t, os.MkdirAll(source, 0o755))
		}
		sources[volume.Name] = source
	}
	for file, text := range release.config(t) {
		testenv.Write(t, filepath.Join(sources["config"], "..data", file), text)
		testenv.Must(t, os.Symlink("..data/"+file, filepath.Join(sources["config"], file)))
	}
	for _, mount := range p.container.VolumeMounts {
		p.bind(sources[mount.Name], mount.MountPath, mount.ReadOnly)
	}
	return p
}

func (p helmPod) bind(source, path string, readOnly bool) {
	info, err := os.Stat(source)
	testenv.Must(p.t, err)
	target := filepath.Join(p.root, path)
	if info.IsDir() {
		testenv.Must(p.t, os.MkdirAll(target, 0o755))
	} else {
		testenv.Write(p.t, target, "")
	}
	testenv.Must(p.t, syscall.Mount(source, target, "", syscall.MS_BIND|syscall.MS_REC, ""))
	if readOnly {
		// A user namespace may not clear the flags that a mount came with.
		var mount syscall.Statfs_t
		testenv.Must(p.t, syscall.Statfs(target, &mount))
		kept := uintptr(mount.Flags) & (syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC)
		testenv.Must(p.t, syscall.Mount("", target, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY|kept, ""))
	}
}

// run starts a command in the pod, as root with no capabilities.
func (p helmPod) run(argv ...string) *process {
	p.t.Helper()
	testenv.Program(p.t, "setpriv")
	cmd := exec.Command("/usr/bin/setpriv", append([]string{"--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"}, argv...)...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = p.env, "/", &syscall.SysProcAttr{Chroot: p.root}
	return startProcess(p.t, cmd)
}

// start returns once the startup probe passes.
func (p helmPod) start() *process {
	p.t.Helper()
	agent := p.run(p.container.Command...)
	testenv.Eventually(p.t, "the startup probe passes", func() bool {
		if agent.over() {
			p.t.Fatal("the agent has ended")
		}
		probe := p.run(p.container.StartupProbe.Exec.Command...)
		<-probe.exited
		return probe.cmd.ProcessState.Success()
	})
	return agent
}
