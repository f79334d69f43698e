package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// awkwardFact has everything that the exposition format must escape.
const awkwardFact = `"} 1 \n <b>{{ é }}</b>`

func monitoringFile(name string) string {
	return filepath.Join(testenv.Repo(), "packaging/helm/whorl/monitoring", name)
}

type alertRule struct {
	Alert, Expr, For    string
	Labels, Annotations map[string]string
}

type alertGroups struct {
	Groups []struct{ Rules []alertRule }
}

func shippedAlerts(t *testing.T) (rules []alertRule) {
	var file alertGroups
	testenv.Must(t, yaml.Unmarshal([]byte(testenv.Read(t, monitoringFile("alerts.yaml"))), &file))
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	if len(rules) == 0 {
		t.Fatal("no alert was found")
	}
	return rules
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yaml"
	promtool := testenv.Program(t, "promtool")
	tool(t, promtool, "check", "rules", "--lint-fatal", monitoringFile("alerts.yaml"))
	tool(t, promtool, "test", "rules", cases)
	for _, rule := range shippedAlerts(t) {
		if rule.Annotations["summary"] == "" || rule.Annotations["description"] == "" {
			t.Errorf("%s does not say what is wrong and what to do", rule.Alert)
		}
		for _, path := range []string{cases, "../docs/guides/monitoring.md"} {
			if !strings.Contains(testenv.Read(t, path), rule.Alert) {
				t.Errorf("%s lacks %s", path, rule.Alert)
			}
		}
	}
}

// troubledAgent has every fault that an alert or a panel shows.
func troubledAgent(t *testing.T) *machine {
	nomad := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(nomad.Close)
	m := newMachine(t)
	m.write("token", "secret")
	m.write("net.d/a.conflist", conflist("a", "absent"))
	m.configure(fmt.Sprintf(`name = "troubled", fleet { allow_rollouts = true }
		api { listen = "127.0.0.1:4650", token_file = "$DIR/token" }
		client { meta { awkward = %q } }
		metrics { facts = ["meta.awkward"], numbers = ["conditions.failing", "kernel.name"] }
		fingerprinter "broken" { command = ["/bin/false"] }
		publish "nomad" { address = %q }
		condition "Network" { require = cni.network.a.ready, action = "cordon" }`, awkwardFact, nomad.URL))
	a := m.start()
	apply := func(name, settings, state string) {
		m.whorl(0, "rollout", "apply", m.write("p.hcl", fmt.Sprintf(`package %q { version = "1.0.0", %s }`, name, settings)))
		a.expect("package." + name + ".state=" + state)
	}
	apply("held", `apply { command = ["/bin/true"] }, canary { selector = { "meta.awkward" = "no" } }`, "waiting")
	apply("failing", `apply { command = ["/bin/false"] }`, "erroring")
	apply("slow", `apply { command = ["/bin/sleep", "600"] }`, "in_progress")
	a.expect("condition.Network.action=pending")
	m.configure("{{")
	a.reload()
	t.Cleanup(a.stop) // which ends the slow step
	return m
}

// askPrometheus returns the zero value until the server is ready, and fails for a query that it refuses.
func askPrometheus[T any](t *testing.T, path string, values url.Values) T {
	t.Helper()
	var reply struct {
		Data  T
		Error string
	}
	response, err := http.Get("http://127.0.0.1:9090/api/v1/" + path + "?" + values.Encode())
	if err != nil {
		return reply.Data
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusServiceUnavailable {
		testenv.Must(t, json.NewDecoder(response.Body).Decode(&reply))
	}
	if reply.Error != "" {
		t.Fatalf("%s %v: %s", path, values, reply.Error)
	}
	return reply.Data
}

type instantVector struct {
	Result []struct{ Metric map[string]string }
}

// metricNames returns the words of a query that are no function, keyword, label or text.
func metricNames(query string) []string {
	for _, other := range []string{`"[^"]*"`, `\{[^}]*\}|\[[^]]*\]`, `\w+ by \([^)]*\)|\b(on|ignoring) \([^)]*\)`, `\w+\(|\b(and|or|unless)\b`} {
		query = regexp.MustCompile(other).ReplaceAllString(query, " ")
	}
	return regexp.MustCompile(`\b[a-z_]\w*`).FindAllString(query, -1)
}

func TestAlertsAndDashboardOnARealPrometheus(t *testing.T) {
	t.Parallel()
	prometheus := testenv.Program(t, "prometheus")
	if !testenv.Isolate(t) {
		return
	}
	m := troubledAgent(t)
	// Nothing in this namespace listens on the second port, as when an agent has died.
	config := m.write("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: whorl
    authorization: {credentials_file: "$DIR/token"}
    static_configs: [{targets: ["127.0.0.1:4650", "127.0.0.1:4651"]}]`, monitoringFile("alerts.yaml")))
	startProcess(t, exec.Command(prometheus, "--config.file", config, "--storage.tsdb.path", m.path("tsdb"), "--web.listen-address", "127.0.0.1:9090"))

	served := m.request("GET", "/metrics")
	// await returns the labels of the query's first series.
	await := func(t *testing.T, query string, values url.Values) map[string]string {
		t.Helper()
		names := metricNames(query)
		if len(names) == 0 {
			t.Fatalf("%s names no metric", query)
		}
		for _, name := range names {
			if name != "up" && !strings.Contains(served, "# TYPE "+name+" ") {
				t.Fatalf("the agent has no metric %s, which is in %s", name, query)
			}
		}
		values.Set("query", query)
		var vector instantVector
		testenv.Eventually(t, query+" gives something", func() bool {
			vector = askPrometheus[instantVector](t, "query", values)
			return len(vector.Result) > 0
		})
		return vector.Result[0].Metric
	}
	if text := await(t, `whorl_fact_info{fact="meta.awkward"}`, url.Values{})["value"]; text != awkwardFact {
		t.Errorf("the fact %q became %q", awkwardFact, text)
	}
	await(t, `up == 0`, url.Values{})
	// With no scheduler the action is pending, but the series that a cap would raise is there.
	await(t, `whorl_condition_action{action="capped"}`, url.Values{})
	expectLabels := func(t *testing.T, labels map[string]string, pattern, text string) {
		t.Helper()
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			for name := range strings.SplitSeq(match[1], ", ") {
				if labels[name] == "" {
					t.Errorf("%q uses the label %s, but the result has %v", text, name, labels)
				}
			}
		}
	}

	for _, rule := range shippedAlerts(t) {
		t.Run(rule.Alert, func(t *testing.T) {
			values := url.Values{}
			if rule.Alert == "WhorlNoAgents" {
				values.Set("time", "2000-01-01T00:00:00Z") // before any scrape
			}
			expectLabels(t, await(t, rule.Expr, values), `\$labels\.(\w+)`, rule.Annotations["summary"]+rule.Annotations["description"])
		})
	}

	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text := testenv.Read(t, monitoringFile("dashboard.json"))
	testenv.Must(t, json.Unmarshal([]byte(text), &dashboard))
	var variables []string
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			match := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
			if match == nil {
				t.Fatalf("cannot run %s", variable.Query)
			}
			await(t, match[1], url.Values{})
			choices := askPrometheus[[]string](t, "label/"+match[2]+"/values", url.Values{"match[]": {match[1]}})
			if len(choices) == 0 {
				t.Fatalf("%s gives nothing", variable.Query)
			}
			variables = append(variables, "$"+variable.Name, strings.Join(choices, "|"))
		}
	}
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			t.Run(panel.Title, func(t *testing.T) {
				labels := await(t, strings.NewReplacer(variables...).Replace(target.Expr), url.Values{})
				expectLabels(t, labels, `\{\{(\w+)\}\}`, target.LegendFormat)
				expectLabels(t, labels, `^\w+ by \(([^)]*)\)`, target.Expr)
			})
		}
	}
	if all := strings.Count(text, `"expr"`); queries == 0 || queries != all {
		t.Errorf("%d of the dashboard's %d queries were run", queries, all)
	}
}
