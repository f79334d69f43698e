package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	kubeNodePath = "/api/v1/nodes/gpu-07"
	mynetLabel   = "whorl.node/cni.network.mynet.ready"
	rackLabel    = "whorl.node/meta.rack"
	rowLabel     = "whorl.node/meta.row"
)

type kubeMetadata struct {
	ResourceVersion string
	Labels          map[string]string
	ManagedFields   []struct{ Manager string }
}

// kubeScenario is one machine and its Node. Its steps build on each other.
type kubeScenario struct {
	t       *testing.T
	server  *kubeAPIServer
	machine *machine
	agent   *agent
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	s := &kubeScenario{t: t, server: startKubeAPIServer(t, startEtcd(t, 1)), machine: watched(t)}
	s.writeKubeconfig(kubeToken)
	s.machine.write("whorl.d/60-name.hcl", `name = "GPU-07"`)
	s.publishBy(`kubeconfig = "$DIR/kubeconfig"`)
	s.meta(`rack = "r12"`)
	s.agent = s.machine.start()

	s.forbiddenUntilGranted()
	s.aMissingNodeIsNotCreated()
	s.aSelectorFollowsANetwork()
	s.aRestartWritesNothing()
	s.aFactGoesWhileStopped()
	s.oddKeysAndValues()
	s.moreLabelsThanANodeHolds()
	s.labelsChangedByHand()
	s.theNodeIsMadeAgain()
	s.theTokenIsRotated()
	s.aPluginGivesTheToken()
	s.theServerGoesAndReturns()
	s.theBlockIsRemoved()
	s.inAPod()
	s.unpublish()
}

func (s *kubeScenario) writeKubeconfig(token string) {
	s.machine.write("token", token+"\n")
	s.machine.write("kubeconfig", fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: whorl}}]
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: whorl, user: {tokenFile: token}}]`, kubeAddress, s.server.caFile))
}

func (s *kubeScenario) publishBy(settings string) {
	s.machine.write("whorl.d/70-publish.hcl", `publish "kubernetes" {
		include = ["cni.network.*.ready", "meta.*"]
		`+settings+"\n}")
}

func (s *kubeScenario) meta(settings string) {
	s.machine.write("whorl.d/80-meta.hcl", "client {\nmeta {\n"+settings+"\n}\n}")
}

func (s *kubeScenario) reload() {
	s.t.Helper()
	s.machine.whorl(0, "reload")
}

// othersLabels must be on the Node at every step, although one is under whorl's domain.
func othersLabels() map[string]string {
	return map[string]string{"team": "ml", "whorl.node/added-by-hand": "yes"}
}

func (s *kubeScenario) createNode() {
	labels, err := json.Marshal(othersLabels())
	testenv.Must(s.t, err)
	s.server.do(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": "gpu-07", "labels": %s}}`, labels))
}

func (s *kubeScenario) node() kubeMetadata {
	var node struct{ Metadata kubeMetadata }
	testenv.Must(s.t, json.Unmarshal(s.server.do(http.MethodGet, kubeNodePath, ""), &node))
	return node.Metadata
}

// label sets a label to a JSON value, or removes it with null.
func (s *kubeScenario) label(name, value string) {
	s.server.do(http.MethodPatch, kubeNodePath, fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, name, value))
}

// expectLabels waits until the Node has exactly these, beside othersLabels.
func (s *kubeScenario) expectLabels(labels map[string]string) {
	s.t.Helper()
	want := othersLabels()
	maps.Copy(want, labels)
	var diff string
	defer func() {
		if diff != "" {
			s.t.Logf("labels (-want +got):\n%s", diff)
		}
	}()
	testenv.Eventually(s.t, "the Node has the wanted labels", func() bool {
		diff = cmp.Diff(want, s.node().Labels)
		return diff == ""
	})
}

func (s *kubeScenario) expectState(state, cause string) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprintf("the publisher is %s with %q", state, cause), func() bool {
		status := s.agent.node().Publishers["kubernetes"]
		return string(status.State) == state && strings.Contains(status.Error, cause)
	})
}

func (s *kubeScenario) selects(selector string) bool {
	var list struct{ Items []json.RawMessage }
	testenv.Must(s.t, json.Unmarshal(s.server.do(http.MethodGet, "/api/v1/nodes?labelSelector="+url.QueryEscape(selector), ""), &list))
	return len(list.Items) == 1
}

func (s *kubeScenario) forbiddenUntilGranted() {
	s.expectState("failing", "403")
	s.machine.whorl(0, "status").prints(`whorl needs the verbs "get" and "patch" on "nodes"`)
	// These are the rights that docs/guides/kubernetes.md asks for.
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	s.server.do(http.MethodPost, rbac+"clusterroles",
		`{"metadata": {"name": "whorl"}, "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]}]}`)
	s.server.do(http.MethodPost, rbac+"clusterrolebindings",
		`{"metadata": {"name": "whorl"}, "roleRef": {"kind": "ClusterRole", "name": "whorl"}, "subjects": [{"kind": "User", "name": "whorl"}]}`)
}

func (s *kubeScenario) aMissingNodeIsNotCreated() {
	s.expectState("failing", `no Node "gpu-07"`)
	if status, reply := s.server.try(http.MethodGet, kubeNodePath, ""); status != http.StatusNotFound {
		s.t.Fatalf("the Node exists: %d %s", status, reply)
	}
	s.createNode()
	s.expectLabels(map[string]string{rackLabel: "r12"})
	s.expectState("ok", "")
}

func (s *kubeScenario) aSelectorFollowsANetwork() {
	const selector = mynetLabel + "=true"
	if s.selects(selector) {
		s.t.Fatal("the selector finds the node before it has the network")
	}
	s.machine.script("bin/selected", pluginScript)
	s.machine.write("net.d/mynet.conflist", conflist("mynet", "selected"))
	testenv.Eventually(s.t, "the selector finds the node", func() bool { return s.selects(selector) })
	s.machine.remove("net.d/mynet.conflist")
	testenv.Eventually(s.t, "the selector stops finding the node", func() bool { return !s.selects(selector) })
	s.expectLabels(map[string]string{rackLabel: "r12"})
}

func (s *kubeScenario) aRestartWritesNothing() {
	s.machine.write("net.d/mynet.conflist", conflist("mynet", "selected"))
	s.expectLabels(map[string]string{rackLabel: "r12", mynetLabel: "true"})
	before := s.node().ResourceVersion
	for _, wiped := range []bool{false, true} {
		s.agent.stop()
		if wiped {
			s.machine.remove("state")
		}
		s.agent = s.machine.start()
		s.expectState("ok", "")
		if after := s.node().ResourceVersion; after != before {
			s.t.Fatalf("a restart (state wiped: %t) moved the resourceVersion from %s to %s", wiped, before, after)
		}
	}
}

func (s *kubeScenario) aFactGoesWhileStopped() {
	s.agent.stop()
	s.machine.remove("net.d/mynet.conflist")
	s.machine.remove("state")
	s.agent = s.machine.start()
	s.expectLabels(map[string]string{rackLabel: "r12"})
}

func (s *kubeScenario) oddKeysAndValues() {
	long := strings.Repeat("x", 70)
	s.meta(`
		"10-net"      = "NVIDIA TITAN X (Pascal)"
		"eth0.100"    = "a,b\n$(reboot) \"é\""
		"eth0"        = ""
		"two  words_" = "+++"
		"long"        = "` + long + `"
		"` + long + `" = "1"`)
	s.reload()
	s.expectLabels(map[string]string{
		"whorl.node/meta.10-net":                     "NVIDIA-TITAN-X-Pascal",
		"whorl.node/meta.eth0.100":                   "a-b-reboot",
		"whorl.node/meta.eth0":                       "",
		"whorl.node/meta.two-words":                  "",
		"whorl.node/meta.long":                       long[:54] + "-c71bd109",
		"whorl.node/meta." + long[:49] + "-fb5162c4": "1",
	})
	s.machine.whorl(0, "status", "-published").prints("whorl.node/meta.two-words")
}

func (s *kubeScenario) moreLabelsThanANodeHolds() {
	var flood strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&flood, "k%057d = \"v\"\n", i)
	}
	domain := strings.Repeat("long.", 40) + "example"
	s.publishBy(`kubeconfig = "$DIR/kubeconfig", label_domain = "` + domain + `"`)
	s.meta(flood.String() + `rack = "r12"`)
	s.reload()
	testenv.Eventually(s.t, "the short label is on the Node", func() bool { return s.node().Labels[domain+"/meta.rack"] == "r12" })
	s.agent.logs("more than 256 KiB")
	s.meta(`rack = "r12"`)
	s.publishBy(`kubeconfig = "$DIR/kubeconfig"`)
}

func (s *kubeScenario) labelsChangedByHand() {
	s.meta(`rack = "r12"`)
	s.reload()
	s.expectLabels(map[string]string{rackLabel: "r12"})

	// After an edit the editor owns the label, and no other label is affected.
	s.label(rackLabel, `"mine"`)
	s.meta(`rack = "r12", row = "3"`)
	s.reload()
	s.expectState("failing", rackLabel+` (set by "admin")`)
	s.expectLabels(map[string]string{rackLabel: "mine", rowLabel: "3"})

	// Once the editor removes it, whorl sets it again, as it does any label of its own that was removed.
	s.label(rowLabel, "null")
	s.label(rackLabel, "null")
	s.expectLabels(map[string]string{rackLabel: "r12", rowLabel: "3"})
	s.expectState("ok", "")

	// A label that was there first with the same value outlives the fact.
	s.label("whorl.node/meta.hall", `"b"`)
	s.meta(`rack = "r12", hall = "b"`)
	s.reload()
	s.expectLabels(map[string]string{rackLabel: "r12", "whorl.node/meta.hall": "b"})
	s.meta(`rack = "r13"`)
	s.reload()
	s.expectLabels(map[string]string{rackLabel: "r13", "whorl.node/meta.hall": "b"})
}

func (s *kubeScenario) theNodeIsMadeAgain() {
	s.server.do(http.MethodDelete, kubeNodePath, "")
	s.createNode()
	s.reload()
	s.expectLabels(map[string]string{rackLabel: "r13"})
}

func (s *kubeScenario) theTokenIsRotated() {
	s.machine.write("token", "secret-expired")
	s.reload()
	s.expectState("failing", "401")
	s.machine.write("token", kubeNextToken)
	s.expectState("ok", "")
}

// aPluginGivesTheToken leaves the plugin in use for the next steps.
func (s *kubeScenario) aPluginGivesTheToken() {
	const version = "client.authentication.k8s.io/v1"
	login := func(token string) {
		s.machine.script("login", `echo '{"apiVersion": "`+version+`", "kind": "ExecCredential", "status": {"token": "`+token+`"}}'`)
	}
	s.machine.script("login", "echo $$ >$DIR/login.new; mv $DIR/login.new $DIR/login.pid; exec sleep 600")
	s.machine.write("kubeconfig", strings.Replace(s.machine.read("kubeconfig"),
		"tokenFile: token", "exec: {command: ./login, interactiveMode: IfAvailable, apiVersion: "+version+"}", 1))
	s.reload()
	testenv.Eventually(s.t, "the plugin hangs", func() bool { _, err := os.Stat(s.machine.path("login.pid")); return err == nil })
	s.agent.stop()
	testenv.Eventually(s.t, "the plugin has gone with the agent", func() bool { return !testenv.Alive(s.machine.read("login.pid")) })

	login("secret-revoked")
	s.agent = s.machine.start()
	s.expectState("failing", "401")
	login(kubeToken)
	s.expectState("ok", "")
}

func (s *kubeScenario) theServerGoesAndReturns() {
	s.server.kill()
	s.meta(`rack = "r14"`)
	s.reload()
	s.expectState("failing", "cannot reach the API server")
	s.server.start()
	s.expectLabels(map[string]string{rackLabel: "r14"})
	s.expectState("ok", "")
}

func (s *kubeScenario) theBlockIsRemoved() {
	s.machine.remove("whorl.d/70-publish.hcl")
	s.reload()
	s.expectLabels(nil)
	s.agent.stop()
	if found := regexp.MustCompile(`(?m)secret-.*|^[IWEF]\d{4} .*`).FindString(s.agent.stderr.String()); found != "" {
		s.t.Errorf("the log has a token, or a line from klog: %s", found)
	}
}

// inAPod gives whorl the files and variables that a kubelet would.
func (s *kubeScenario) inAPod() {
	testenv.Must(s.t, syscall.Mount("tmpfs", "/var/run", "tmpfs", 0, ""))
	const dir = "/var/run/secrets/kubernetes.io/serviceaccount/"
	testenv.Write(s.t, dir+"token", kubeToken)
	testenv.Write(s.t, dir+"ca.crt", testenv.Read(s.t, s.server.caFile))
	s.machine.env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443", "NODE_NAME=gpu-07"}
	s.machine.write("whorl.d/60-name.hcl", `name = "whorl-x7k2p"`)
	s.publishBy("")
	s.agent = s.machine.start()
	s.expectLabels(map[string]string{rackLabel: "r14"})

	s.publishBy(`label_domain = "example.com"`)
	s.reload()
	s.expectLabels(map[string]string{"example.com/meta.rack": "r14"})
}

func (s *kubeScenario) unpublish() {
	s.agent.stop()
	s.expectLabels(map[string]string{"example.com/meta.rack": "r14"})
	s.machine.whorl(0, "unpublish")
	s.expectLabels(nil)
	for _, entry := range s.node().ManagedFields {
		if entry.Manager == "whorl" {
			s.t.Error("the Node still names whorl as a manager")
		}
	}
	s.server.do(http.MethodDelete, kubeNodePath, "")
	s.machine.whorl(0, "unpublish")
}

func TestTheNFDFileFollowsTheFacts(t *testing.T) {
	t.Parallel()
	const file, header = "features.d/whorl", "# Written by whorl. Edits are overwritten.\n"
	m := newMachine(t)
	configure := func(meta string) {
		m.configure(`publish "nfd" { path = "$DIR/` + file + `", include = ["meta.*"] }` + "\nclient { meta { " + meta + " } }")
	}
	expect := func(text string) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprintf("the file reads %q", text), func() bool { return m.read(file) == text })
	}
	configure(`rack = "r12", note = "a=b\n# +no-label\nevil=1"`)
	a := m.start()
	expect(header + "whorl.node/meta.note=a-b-no-label-evil-1\nwhorl.node/meta.rack=r12\n")

	a.stop()
	configure(`rack = "r13"`)
	a = m.start()
	expect(header + "whorl.node/meta.rack=r13\n")

	a.stop()
	m.whorl(0, "unpublish")
	if entries, err := os.ReadDir(m.path("features.d")); err != nil || len(entries) > 0 {
		t.Fatalf("after unpublish, the directory has %v, %v", entries, err)
	}
}
