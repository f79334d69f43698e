package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type nfdOutputs struct {
	Labels, Annotations map[string]string
	Taints              []kubeTaint
	Resources           map[string]string `json:"extended_resources"`
}

func TestNFDGivesTheRecordedAnswers(t *testing.T) {
	t.Parallel()
	corpus := testenv.Shared(t, "corpus", "nfd")
	// These depend on the CPUID instruction, and so on the host.
	globs := strings.Fields(testenv.Read(t, corpus+"/expected/IGNORE"))
	ignored := func(name, _ string) bool {
		return slices.ContainsFunc(globs, func(glob string) bool { matches, _ := path.Match(glob, name); return matches })
	}
	answers, _ := filepath.Glob(corpus + "/expected/*.json")
	if len(answers) < 12 {
		t.Fatalf("the corpus has only %v", answers)
	}
	for _, answer := range answers {
		name, kind, _ := strings.Cut(strings.TrimSuffix(filepath.Base(answer), ".json"), ".")
		m := newMachine(t)
		m.configure(fmt.Sprintf("name = %q\nnfd {\ntaints = true\n%s\n}", name, map[string]string{
			"gpu-operator": fmt.Sprintf("worker_config = %q", corpus+"/worker/gpu-operator.conf"),
			"vendors":      fmt.Sprintf("rule_files = [%q]", corpus+"/rules/vendors"),
			"language":     fmt.Sprintf("rule_files = [%q]", corpus+"/rules/language"),
		}[kind]))
		root := testenv.NFDMachine(t, name)
		got, want := decoded[nfdOutputs](m.whorl(0, "nfd", "-json", "-root", root)), helmDecode[nfdOutputs](t, []byte(testenv.Read(t, answer)))
		maps.DeleteFunc(got.Labels, ignored)
		maps.DeleteFunc(got.Resources, ignored)
		got.Taints = slices.DeleteFunc(got.Taints, func(taint kubeTaint) bool { return ignored(taint.Key, "") })
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s, %s (-NFD +whorl):\n%s", name, kind, diff)
		}
		if kind == "default" {
			compareFeatures(t, testenv.Read(t, corpus+"/features/"+name+".json"), m.whorl(0, "nfd", "-features", "-root", root).stdout.String())
		}
	}
}

func compareFeatures(t *testing.T, recorded, printed string) {
	type features map[string]map[string]map[string]any // the elements are maps or lists
	var want, got features
	testenv.Must(t, json.Unmarshal([]byte(recorded), &want))
	testenv.Must(t, json.Unmarshal([]byte(printed), &got))
	for _, kind := range got {
		for _, fromCPUID := range []string{"cpu.cpuid", "cpu.model", "cpu.rdt", "cpu.sst"} {
			delete(kind, fromCPUID)
		}
	}
	maps.DeleteFunc(got["attributes"]["cpu.security"]["elements"].(map[string]any), func(name string, _ any) bool {
		return strings.HasPrefix(name, "sgx.") || name == "tdx.protected"
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the features differ (-NFD +whorl):\n%s", diff)
	}
}

func TestNFDFollowsItsFilesAndKeepsWhatItCannotRead(t *testing.T) {
	t.Parallel()
	const (
		features = "root/etc/kubernetes/node-feature-discovery/features.d/site"
		label    = "nfd.label.feature.node.kubernetes.io/"
		rule     = `{apiVersion: nfd.k8s-sigs.io/v1alpha1, kind: NodeFeatureRule, metadata: {name: r},
  spec: {rules: [{name: r, labels: {copy: "@local.label.rack", bad: "a b"}, taints: [{key: example.com/t, effect: NoSchedule}]}]}}`
	)
	m := watched(t)
	m.write(features, "rack=r1")
	m.configure(`nfd { rule_files = ["$DIR/rules"] }`)
	start := func() *agent {
		return &agent{m.background("agent", "-root", m.path("root")).logs("agent ready"), m.client()}
	}
	a := start()
	a.expect(label + "rack.value=r1")
	m.write("rules/r.yaml", rule)
	a.expect(label+"copy.value=r1", "!nfd.taint")
	m.whorl(0, "status").prints(`"a b"`)

	m.write("rules/r.yaml", "spec: [")
	a.expectState("nfd", client.StateDegraded, "its last good rules stay in force")
	m.write(features, "rack=r2")
	a.expect(label + "copy.value=r2")
	m.whorl(1, "nfd", "-root", m.path("root")).logs("r.yaml")

	a.stop()
	a = start()
	a.expectState("nfd", client.StateStale, "nothing on the Node is changed or withdrawn")
	a.expectNow(label + "copy.value=r2")
	m.remove("rules/r.yaml")
	a.expect("!" + label + "copy")

	m.configure("")
	a.reload()
	a.expectNow("!nfd.")
	if status, shown := a.node().Fingerprinters["nfd"]; shown {
		t.Errorf("with no block, the source is %+v", status)
	}
}
