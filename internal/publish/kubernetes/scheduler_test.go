package kubernetes

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const unhealthy = "whorl.node/unhealthy"

// parseTaints reads a list such as "a=b:NoSchedule c:NoExecute".
func parseTaints(text string) (taints []taint) {
	for one := range strings.FieldsSeq(text) {
		pair, effect, _ := strings.Cut(one, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, taint{taintFields: taintFields{key, value, effect}})
	}
	return taints
}

func TestOnlyWhorlsOwnTaintsAreEdited(t *testing.T) {
	const a, b = `{"cordons": {"": ["A"]}}`, `{"cordons": {"": ["B", "A"]}}`
	for name, c := range map[string]struct{ taints, before, after, want string }{
		"added":                    {"x:NoExecute", "", a, "x:NoExecute d=A:NoSchedule"},
		"kept in its place":        {"d=A:NoSchedule x:NoExecute", a, a, "d=A:NoSchedule x:NoExecute"},
		"given another value":      {"d=A:NoSchedule", a, b, "d=B:NoSchedule"},
		"removed":                  {"d=A:NoSchedule d=A:NoExecute", a, "", "d=A:NoExecute"},
		"an operator's serves":     {"d=mine:NoSchedule", "", a, "d=mine:NoSchedule"},
		"an operator's stays":      {"d=mine:NoSchedule", a, "", "d=mine:NoSchedule"},
		"no record, so not ours":   {"d=A:NoSchedule", "", "", "d=A:NoSchedule"},
		"a record that is not one": {"d=A:NoSchedule", `{"cordons": {"": ["A"]}, "group": 1}`, "", "d=A:NoSchedule"},
		"a cordon with no names":   {"", "", `{"cordons": {"": []}}`, ""},
		"the domain has changed":   {"old=A:NoSchedule", `{"cordons": {"": ["A"]}, "default_taint": "old"}`, a, "d=A:NoSchedule"},
		"the default key, twice":   {"", "", `{"cordons": {"": ["A"], "d": ["B"]}}`, "d=A:NoSchedule"},
	} {
		got := editTaints(parseTaints(c.taints), decodeRecord(c.before, "d"), decodeRecord(c.after, "d"))
		if fmt.Sprint(got) != "["+c.want+"]" {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestARecordNamesOnlyWhorlsLeases(t *testing.T) {
	for group, valid := range map[string]bool{
		"whorl/whorl-cordon-gpu": true, "kube-system/kube-scheduler": false, "../whorl-cordon-a": false, "a/whorl-cordon-a/../b": false, "a": false,
	} {
		if got := decodeRecord(fmt.Sprintf(`{"group": %q}`, group), unhealthy).Group; (got != "") != valid {
			t.Errorf("%s gives %q", group, got)
		}
	}
}

func schedulerAgainst(t *testing.T, handler http.HandlerFunc) *scheduler {
	s := newScheduler(block{Kubeconfig: kubernetesAgainst(t, handler).client.kubeconfig, NodeName: "n1", LabelDomain: "whorl.node", StartupTaint: "starting"})
	t.Cleanup(s.Close)
	return s
}

func TestAWriteIsOneGuardedPatch(t *testing.T) {
	patches := make(chan []byte, 2)
	s := schedulerAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet {
			patches <- body
		}
		fmt.Fprint(w, `{"metadata": {"name": "n1", "uid": "u1", "resourceVersion": "7", "annotations": {"whorl.node/silence": " A, B,", "whorl.node/clear": "1"}},
			"spec": {"taints": [{"key": "starting", "effect": "NoExecute"}, {"key": "x", "effect": "NoExecute", "laterField": 1}, {"key": "y", "effect": "PreferNoSchedule"}]}}`)
	})
	node, err := s.Read(t.Context())
	testenv.Must(t, err)
	if diff := cmp.Diff(cordon.Node{
		ID: "n1/u1", Marks: cordon.Marks{Starting: true}, Others: []string{"the Node has the taint x:NoExecute"}, Silenced: []string{"A", "B"}, Clear: "1",
	}, node); diff != "" {
		t.Errorf("read (-want +got):\n%s", diff)
	}
	testenv.Must(t, s.Write(t.Context(), cordon.Marks{Record: cordon.Record{Group: s.Group(), Cordons: map[string][]string{"": {"C"}}}, Member: "default"}))
	// The annotation is a stored format.
	want := `{"metadata":{"resourceVersion":"7","labels":{"whorl.node/cordon-group":"default"},"annotations":{"whorl.node/cordon":` +
		`"{\"group\":\"default/whorl-cordon-default\",\"cordons\":{\"\":[\"C\"]},\"default_taint\":\"whorl.node/unhealthy\"}"}},` +
		`"spec":{"taints":[{"key":"x","effect":"NoExecute","laterField":1},{"key":"y","effect":"PreferNoSchedule"},{"key":"whorl.node/unhealthy","value":"C","effect":"NoSchedule"}]}}`
	if got := string(<-patches); got != want || len(patches) > 0 {
		t.Errorf("got  %s\nwant %s\nand %d more", got, want, len(patches))
	}
}

func TestCountFollowsPages(t *testing.T) {
	s := schedulerAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		next := map[string]string{"": "2", "2": "3"}[r.URL.Query().Get("continue")]
		fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1", "continue": %q}, "rows": [{}, {}]}`, next)
	})
	testenv.Must(t, s.client.connect())
	if count, err := s.Count(t.Context(), "default"); count != 6 || err != nil {
		t.Errorf("got %d, %v", count, err)
	}
}

func TestWhichPodsMustLeave(t *testing.T) {
	tolerating := func(fields string) string { return `{"spec": {"tolerations": [{` + fields + `}]}}` }
	for text, want := range map[string]bool{
		`{}`: true,
		`{"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "controller": true}]}}`: true,
		`{"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}}`:  false,
		`{"metadata": {"annotations": {"kubernetes.io/config.mirror": ""}}}`:              false,
		`{"status": {"phase": "Succeeded"}}`:                                              false,
		tolerating(`"operator": "Exists"`):                                                false,
		tolerating(`"operator": "Exists", "effect": "NoExecute"`):                         true,
		tolerating(`"operator": "Exists", "key": "other"`):                                true,
		tolerating(`"key": "gpu", "value": "A"`):                                          false,
		tolerating(`"key": "gpu", "value": "B", "operator": "Equal"`):                     true,
	} {
		var p pod
		testenv.Must(t, json.Unmarshal([]byte(text), &p))
		if got := p.mustLeave(parseTaints("gpu=A:NoSchedule")); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}
