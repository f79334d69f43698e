package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestCompare(t *testing.T) {
	k := kubernetesAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("it sent a %s", r.Method)
		}
		fmt.Fprint(w, `{"metadata": {"uid": "u", "labels": {"feature.node.kubernetes.io/nfds": "1", "a.io/same": "1", "a.io/other": "1", "a.io/whorls": "1",
			"team": "ml", "nvidia.com/gpu.present": "true", "nvidia.com/mig.config": "x", "nvidia.com/mig-1g.5gb.count": "7", "nvidia.com/gfd.timestamp": "1"},
			"annotations": {"nfd.node.kubernetes.io/feature-labels": "nfds,gone,a.io/same", "b.nfd.node.kubernetes.io/taints": "a.io/t=v:NoExecute",
			"whorl.node/nfd": "{\"label\": [\"a.io/whorls\"]}"}},
			"spec": {"taints": [{"key": "a.io/t", "value": "v", "effect": "NoExecute"}]}, "status": {"capacity": {"a.io/r": "2k", "cpu": "2"}}}`)
	})
	got, err := Compare(t.Context(), k.client.kubeconfig, "n1", nfd.Outputs{
		Labels:      map[string]string{"a.io/same": "1", "a.io/other": "2", "nvidia.com/gfd.timestamp": "2"},
		Annotations: map[string]string{"a.io/empty": ""}, Resources: map[string]string{"a.io/r": "2k"},
	})
	testenv.Must(t, err)
	if diff := cmp.Diff([]Difference{
		{"annotation", "a.io/empty", nil, new("")},
		{"label", "a.io/other", new("1"), new("2")},
		{"label", "a.io/whorls", new("1"), nil},
		{"label", "feature.node.kubernetes.io/nfds", new("1"), nil},
		{"label", "nvidia.com/mig-1g.5gb.count", new("7"), nil},
		{"taint", "a.io/t:NoExecute", new("v"), nil},
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRefusedChangesAreFoundOnceAndTriedInTurn(t *testing.T) {
	k := &kubernetesTarget{}
	forbidden, written := map[string]bool{"c": true, "f": true, "g": true}, map[string]bool{}
	pass := func() (requests []string) {
		var changes []change
		for name := range strings.SplitSeq("abcdefgh", "") {
			if !written[name] {
				changes = append(changes, change{names: []string{name}})
			}
		}
		w := &write{kubernetesTarget: k}
		testenv.Must(t, w.sendEach(changes, func(names []string) error {
			requests = append(requests, strings.Join(names, ""))
			if slices.ContainsFunc(names, func(name string) bool { return forbidden[name] }) {
				return refusedError{error: errors.New("no"), code: http.StatusUnprocessableEntity}
			}
			for _, name := range names {
				written[name] = true
			}
			return nil
		}))
		if !maps.Equal(w.refused, forbidden) || len(written)+len(forbidden) != 8 {
			t.Fatalf("refused %v, and wrote %v", w.refused, written)
		}
		return requests
	}
	pass()
	later := slices.Concat(pass(), pass())
	clear(forbidden)
	if got := fmt.Sprint(later, pass()); got != "[c f] [g cf]" {
		t.Errorf("the later requests are %s", got)
	}
}

func TestTheWatchTellsOnlyOfWhatNeedsAWrite(t *testing.T) {
	node := func(version, labels string) (n *nodeObject) {
		testenv.Must(t, json.Unmarshal(fmt.Appendf(nil, `{"metadata": {"uid": "u", "resourceVersion": %q, "labels": {%s}}}`, version, labels), &n))
		return n
	}
	for name, c := range map[string]struct {
		seen *nodeObject
		want bool
	}{
		"a step of whorl's own write": {node("1", ""), false},
		"someone else's label":        {node("3", `"ours": "1", "theirs": "1"`), false},
		"a removed label":             {node("3", ""), true},
		"an edited label":             {node("3", `"ours": "2"`), true},
		"a deleted Node":              {&nodeObject{}, true},
	} {
		for _, duringTheWrite := range []bool{false, true} {
			var d drift
			told := false
			see := func() { d.watched(c.seen, func() { told = true }) }
			d.begin()
			if d.saw("1"); duringTheWrite {
				see()
			}
			d.saw("2")
			if d.end(node("2", `"ours": "1"`), []string{"ours"}); !duringTheWrite {
				see()
			}
			if told != c.want {
				t.Errorf("%s (during the write: %t): told is %t", name, duringTheWrite, told)
			}
		}
	}
}
