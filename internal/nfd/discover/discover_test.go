package discover

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func objectText(name, pattern string) string {
	return fmt.Sprintf(`{kind: NodeFeatureRule, metadata: {name: %[1]s}, spec: {rules: [{labels: {%[1]s: "1"}},
		{matchFeatures: [{feature: system.name, matchName: {op: InRegexp, value: [%[2]q]}}]}]}}`, name, pattern)
}

func labelKey(name string) string { return "nfd.label.feature.node.kubernetes.io/" + name + ".value" }

func newDiscoverer(t *testing.T, settings Settings, inCluster map[string][]byte) *Discoverer {
	t.Helper()
	d := New(settings, &setting.All{Root: t.TempDir()}, func(_ context.Context, _ string, saw func(map[string][]byte, error)) { saw(inCluster, nil) })
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func TestAllRulesTogetherAreBounded(t *testing.T) {
	dir, inCluster := t.TempDir(), map[string][]byte{}
	for i := range 200 {
		name, repeats := fmt.Sprintf("r%03d", i), 20
		if i == 2 {
			repeats = 30
		}
		text := objectText(name, strings.Repeat("a{1000}", repeats))
		inCluster[name] = []byte(text)
		testenv.Write(t, filepath.Join(dir, name+".yaml"), text)
	}
	for place, settings := range map[string]Settings{"files": {RuleFiles: []string{dir}}, "cluster": {ClusterRules: true}} {
		d := newDiscoverer(t, settings, inCluster)
		result, err := d.Fingerprint(t.Context())
		if !errors.Is(err, fingerprint.ErrPartial) || !strings.Contains(err.Error(), "64 MiB") || !strings.Contains(err.Error(), "r002") {
			t.Errorf("%s: the error is %v", place, err)
		}
		if kept := len(d.files.cache) + len(d.cluster.cache); kept > 20 || result.Facts[labelKey("r000")] != "1" {
			t.Errorf("%s: %d objects are kept, and the facts are %v", place, kept, result.Facts)
		}
	}
}

func TestAFileThatIsWrittenInPlaceWithdrawsNothing(t *testing.T) {
	dir := t.TempDir()
	rules := testenv.Write(t, filepath.Join(dir, "rules.yaml"), objectText("site", "a"))
	config := testenv.Write(t, filepath.Join(dir, "worker.conf"), "core: {labelSources: [pci]}")
	d := newDiscoverer(t, Settings{WorkerConfig: config, RuleFiles: []string{rules}}, nil)
	expect := func(value, fault string) {
		t.Helper()
		result, err := d.Fingerprint(t.Context())
		faults := fmt.Sprint(result.Warnings, err)
		if result.Facts[labelKey("site")] != value || !strings.Contains(faults, fault) {
			t.Errorf("the facts are %v, and the faults %s; want %q and %q", result.Facts, faults, value, fault)
		}
	}
	expect("1", "[] <nil>")
	testenv.Write(t, rules, "")
	expect("1", "rules.yaml: has been emptied")
	testenv.Write(t, config, "")
	expect("", "worker.conf: has been emptied")
	testenv.Write(t, config, "{}")
	expect("1", "<nil>")
	testenv.Write(t, rules, "# none")
	expect("", "[] <nil>")
}

func TestAFileThatIsEmptyFromTheStartIsNamed(t *testing.T) {
	dir := t.TempDir()
	rules, config := testenv.Write(t, filepath.Join(dir, "rules.yaml"), ""), testenv.Write(t, filepath.Join(dir, "worker.conf"), "")
	result, err := newDiscoverer(t, Settings{WorkerConfig: config, RuleFiles: []string{rules}}, nil).Fingerprint(t.Context())
	if warnings := fmt.Sprint(result.Warnings); err != nil || !strings.Contains(warnings, rules+": is empty") || !strings.Contains(warnings, config+": is empty") {
		t.Errorf("got %s, %v", warnings, err)
	}
}
