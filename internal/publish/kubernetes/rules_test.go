package kubernetes

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func ruleJSON(name, spec string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q, "managedFields": [{}]}, "spec": %s}`, name, spec)
}

func ruleList(items ...string) string {
	return `{"metadata": {"resourceVersion": "7"}, "items": [` + strings.Join(items, ",") + `]}`
}

// watcherAgainst also returns the names in each report.
func watcherAgainst(t *testing.T, handler http.HandlerFunc) (*ruleWatcher, *[]string) {
	var reports []string
	w := &ruleWatcher{client: apiClient{kubeconfig: kubernetesAgainst(t, handler).client.kubeconfig}, saw: func(objects map[string][]byte, _ error) {
		reports = append(reports, strings.Join(slices.Sorted(maps.Keys(objects)), ","))
	}}
	t.Cleanup(w.client.Close)
	return w, &reports
}

func TestRulesFollowAWatch(t *testing.T) {
	w, reports := watcherAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("resourceVersion") != "7" {
			fmt.Fprint(w, ruleList(ruleJSON("a", "{}")))
			return
		}
		for _, event := range [][2]string{
			{"ADDED", ruleJSON("b", "{}")}, {"MODIFIED", ruleJSON("b", "{}")}, {"MODIFIED", ruleJSON("b", `{"rules": []}`)},
			{"DELETED", ruleJSON("a", "{}")}, {"ERROR", `{"kind": "Status", "metadata": {}, "code": 410}`}, {"ADDED", ruleJSON("c", "{}")},
		} {
			fmt.Fprintf(w, `{"type": %q, "object": %s}`+"\n", event[0], event[1])
		}
	})
	if err := w.listAndWatch(t.Context()); err != nil || !slices.Equal(*reports, []string{"a", "a,b", "a,b", "b"}) {
		t.Errorf("reports %q, error %v", *reports, err)
	}
	const want = `{"apiVersion":"nfd.k8s-sigs.io/v1alpha1","kind":"NodeFeatureRule","metadata":{"name":"b"},"spec":{"rules":[]}}`
	if got := string(w.reported["b"]); got != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyAReadyServerCanSayThatThereAreNoRules(t *testing.T) {
	for name, c := range map[string]struct {
		first, ready, second int
		reports              []string
	}{
		"no CRD":                    {404, 200, 404, []string{""}},
		"starting":                  {404, 500, 404, nil},
		"starting, and says so":     {503, 200, 404, nil},
		"a proxy":                   {404, 404, 404, nil},
		"ready after the first try": {404, 200, 200, []string{"a"}},
	} {
		var lists atomic.Int32
		w, reports := watcherAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path == "/readyz":
				w.WriteHeader(c.ready)
				fmt.Fprint(w, "ok")
			case r.URL.Query().Has("watch"):
			case lists.Add(1) == 1:
				w.WriteHeader(c.first)
			default:
				w.WriteHeader(c.second)
				fmt.Fprint(w, ruleList(ruleJSON("a", "{}")))
			}
		})
		if err := w.listAndWatch(t.Context()); !slices.Equal(*reports, c.reports) || (err != nil) != (c.reports == nil) {
			t.Errorf("%s: reports %q, error %v", name, *reports, err)
		}
	}
}

func TestRulesWithoutTheRightToWatchAreOneLastingError(t *testing.T) {
	w, reports := watcherAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			http.Error(w, `{"message": "cannot watch resource \"nodefeaturerules\""}`, http.StatusForbidden)
			return
		}
		fmt.Fprint(w, ruleList(ruleJSON("a", "{}")))
	})
	for range 2 {
		if err := w.listAndWatch(t.Context()); !strings.HasSuffix(fmt.Sprint(err), ruleRights) || len(*reports) != 1 {
			t.Errorf("reports %q, error %v", *reports, err)
		}
		w.failed = true
	}
}

func TestRulesOverALimitAreRefusedWhole(t *testing.T) {
	sized := func(name string, size int) string { return ruleJSON(name, `"`+strings.Repeat("x", size)+`"`) }
	var many []string
	for i := range maxRuleObjects + 1 {
		many = append(many, ruleJSON(fmt.Sprint("r", i), "{}"))
	}
	for want, c := range map[string]struct {
		list, added string
		reports     int
	}{
		"limit of 1000":     {list: ruleList(many...)},
		"1000; merge":       {list: ruleList(many[1:]...), added: many[0], reports: 1},
		"merge or delete":   {list: `{"metadata": {"resourceVersion": "7", "continue": "more"}}`},
		`largest, "b"`:      {list: ruleList(sized("a", 1<<20-1), sized("b", 1<<20))},
		`largest, "c"`:      {list: ruleList(), added: sized("c", maxRuleBytes), reports: 1},
		"limit of 8 MiB":    {list: ruleList(sized("a", maxReply))},
		"not answer with a": {list: "<html>"},
	} {
		w, reports := watcherAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") {
				fmt.Fprintf(w, `{"type": "ADDED", "object": %s}`+"\n", c.added)
			} else {
				fmt.Fprint(w, c.list)
			}
		})
		if err := w.listAndWatch(t.Context()); !strings.Contains(fmt.Sprint(err), want) || len(*reports) != c.reports {
			t.Errorf("%s: %d reports, error %v", want, len(*reports), err)
		}
	}
}
