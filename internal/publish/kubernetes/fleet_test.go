package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func overviewOfJSON(t *testing.T, text string) overview.Node {
	t.Helper()
	var node nodeObject
	testenv.Must(t, json.Unmarshal([]byte(text), &node))
	return overviewOf(&node, time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
}

func TestLabelsAndOutputsReadBackAsFacts(t *testing.T) {
	got := overviewOfJSON(t, `{"metadata": {
		"labels": {"a.org/gpu.count": "8", "a.org/gpu.mig.1g.24gb.me.count": "1", "a.org/team.name": "ml", "b.org/tier": "big",
			"whorl.node/cordon-group": "g", "nvidia.com/gpu.product": "H100", "feature.node.kubernetes.io/cpu-x.y": "true"},
		"annotations": {"whorl.node/nfd":
			"{\"label\": [\"nvidia.com/gpu.product\", \"feature.node.kubernetes.io/cpu-x.y\"], \"taint\": [\"c.org/t:NoSchedule\"], \"resource\": [\"c.org/r\"]}"},
		"managedFields": [{"manager": "whorl", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {"f:a.org/gpu.count": {},
			"f:a.org/gpu.mig.1g.24gb.me.count": {}, "f:b.org/tier": {}, "f:nvidia.com/gpu.product": {}, "f:feature.node.kubernetes.io/cpu-x.y": {}}}}}]},
		"spec": {"taints": [{"key": "c.org/t", "value": "v", "effect": "NoSchedule"}]}, "status": {"capacity": {"c.org/r": "2", "cpu": "4"}}}`)
	want := map[string]string{
		"gpu.count": "8", "gpu.mig.1g.24gb+me.count": "1", "gfd.label.nvidia.com/gpu.product.value": "H100",
		"nfd.label.feature.node.kubernetes.io/cpu-x.y.value": "true", "nfd.taint.c.org/t.NoSchedule": "v", "nfd.resource.c.org/r.value": "2",
	}
	if diff := cmp.Diff(want, got.Facts); diff != "" {
		t.Error(diff)
	}

	got = overviewOfJSON(t, `{"metadata": {"labels": {"a.org/cni.ready": "true", "nvidia.com/gpu.count": "8", "nvidia.com/gpu.memory": "1"},
		"annotations": {"nfd.node.kubernetes.io/feature-labels": "a.org/cni.ready,nvidia.com/gpu.count,nvidia.com/gpu.memory"}}}`)
	if diff := cmp.Diff(map[string]string{"cni.ready": "true"}, got.Facts); diff != "" {
		t.Error("through NFD:", diff)
	}
}

func TestAPublishedNodesHealth(t *testing.T) {
	condition := func(status, heartbeat string) string {
		return fmt.Sprintf(`{"type": "A", "status": %q, "reason": "WhorlX", "lastHeartbeatTime": "2026-01-01T%s:00Z"}`, status, heartbeat)
	}
	for _, c := range []struct{ label, taint, conditions, want string }{
		{want: "unknown fit"},
		{conditions: condition("True", "11:51"), want: "live fit"},
		{conditions: condition("True", "11:49"), want: "silent silent"},
		{conditions: condition("True", "13:00"), want: "unknown fit"},
		{conditions: `{"type": "Ready", "status": "Unknown"}`, want: "silent silent"},
		{conditions: condition("Unknown", "12:00"), want: "live unknown"},
		{conditions: condition("False", "12:00"), label: `, "whorl.node/condition.A.state": "passing"`, want: "live failing"},
		{conditions: condition("False", "12:00"), label: `, "whorl.node/condition.A.action": "capped"`, want: "live capped"},
		{label: `, "whorl.node/condition.A.state": "failing"`, want: "unknown failing"},
		{taint: "nvidia.com/gpu", want: "unknown fit"},
		{taint: "whorl.node/unhealthy", want: "unknown cordoned"},
		{taint: "node.kubernetes.io/disk-pressure", want: "unknown cordoned"},
	} {
		got := overviewOfJSON(t, fmt.Sprintf(`{"metadata": {"labels": {"whorl.node/gpu.count": "8" %s}},
			"spec": {"taints": [{"key": %q, "effect": "NoSchedule"}]}, "status": {"conditions": [%s]}}`, c.label, c.taint, c.conditions))
		if text := fmt.Sprint(got.Liveness, " ", got.Health); text != c.want {
			t.Errorf("%+v: got %s", c, text)
		}
	}
}

func TestAFleetIsReadInPagesThatFit(t *testing.T) {
	const size = 60
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		if limit == nodesPerPage {
			fmt.Fprint(w, strings.Repeat(" ", maxReply+1))
			return
		} else if from+limit >= size {
			w.WriteHeader(http.StatusGone)
			return
		}
		var items []string
		for i := range limit {
			items = append(items, fmt.Sprintf(`{"metadata": {"name": "%d"}}`, from+i))
		}
		fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1", "continue": "%d"}, "items": [%s]}`, from+limit, strings.Join(items, ","))
	}))
	defer server.Close()
	t.Setenv("KUBECONFIG", testenv.Write(t, filepath.Join(t.TempDir(), "config"),
		fmt.Sprintf("current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL)))

	seen := 0
	var last error
	for node, err := range NewFleet().Nodes(t.Context()) {
		if last = err; err == nil && node.Name == strconv.Itoa(seen) {
			seen++
		}
	}
	if seen != 50 || last == nil || !strings.Contains(last.Error(), "410") {
		t.Errorf("got %d nodes, and then %v", seen, last)
	}
}

func TestAListThatNeverEndsIsRefused(t *testing.T) {
	s := schedulerAgainst(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1", "continue": "same"}}`)
	})
	testenv.Must(t, s.client.connect())
	_, countErr := s.Count(t.Context(), "default")
	t.Setenv("KUBECONFIG", s.client.kubeconfig)
	var fleetErr error
	for _, err := range NewFleet().Nodes(t.Context()) {
		fleetErr = err
	}
	for _, err := range []error{countErr, fleetErr} {
		if err == nil || !strings.Contains(err.Error(), "limit of 1000 full pages") {
			t.Errorf("got %v", err)
		}
	}
}
