package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestChartShipsMonitoring(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "helm")
	if !testenv.Isolate(t) { // the chart's listener takes every address
		return
	}
	plain := renderChart(t)
	for key := range plain {
		if key == "Service" || key == "ServiceMonitor" || key == "PrometheusRule" || strings.HasSuffix(key, "-dashboard") {
			t.Errorf("the default values give a %s", key)
		}
	}
	if strings.Contains(plain.config(t)["10-chart.hcl"], "listen") {
		t.Error("the default values open a port")
	}
	helm(t, "template", "--set", "metrics.enabled=true").exits(1).logs("set metrics.tokenSecret")
	helm(t, "template", "--set", "metrics.serviceMonitor.enabled=true").exits(1).logs("set metrics.enabled")

	release := renderChart(t, "--set", "labels.enabled=false,metrics.enabled=true,metrics.port=4700,metrics.tokenSecret=scrape,metrics.facts={kernel.name}",
		"--set", "metrics.serviceMonitor.enabled=true,metrics.serviceMonitor.endpoint.interval=1m,metrics.dashboard.enabled=true",
		"--set", "metrics.alerts.enabled=true,metrics.alerts.labels.release=mine")
	if diff := cmp.Diff(shippedAlerts(t), helmDecode[struct{ Spec alertGroups }](t, release["PrometheusRule"]).Spec.Groups[0].Rules); diff != "" {
		t.Errorf("the alerts (-file +chart):\n%s", diff)
	}
	dashboard := release["ConfigMap/release-name-whorl-dashboard"]
	if helmDecode[struct{ Data map[string]string }](t, dashboard).Data["whorl.json"] != testenv.Read(t, monitoringFile("dashboard.json")) {
		t.Error("the chart's dashboard is not the file")
	}
	contains(t, string(dashboard), `"grafana_dashboard":"1"`)
	contains(t, string(release["PrometheusRule"]), `"release":"mine"`)
	contains(t, string(release["Service"]), `{"name":"metrics","port":4700}`)
	contains(t, string(release["ServiceMonitor"]), `"port":"metrics"`, `"interval":"1m"`, `{"key":"token","name":"scrape"}`, `"replacement":"whorl"`)
	contains(t, string(release["DaemonSet"]), `"secretName":"scrape"`, `"mountPath":"/etc/whorl-metrics"`)
	if ports := release.daemonSet(t).Template.Spec.Containers[0].Ports; len(ports) > 0 {
		t.Errorf("the ports %s would block a surge", ports)
	}

	m := newMachine(t)
	m.write("secret/token", "secret\n")
	m.configure(strings.NewReplacer("/etc/whorl-metrics", "$DIR/secret", "/var/lib/whorl", "$DIR").Replace(release.config(t)["10-chart.hcl"]))
	m.start()
	contains(t, m.request("GET", "/metrics"), `whorl_fact_info{fact="kernel.name",value="linux"} 1`)
	for token, want := range map[string]int{"secret": http.StatusOK, "": http.StatusUnauthorized} {
		request, err := http.NewRequestWithContext(t.Context(), "GET", "http://127.0.0.1:4700/metrics", nil)
		testenv.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := http.DefaultClient.Do(request)
		testenv.Must(t, err)
		if _ = response.Body.Close(); response.StatusCode != want {
			t.Errorf("a scrape with the token %q got %s", token, response.Status)
		}
	}
}
