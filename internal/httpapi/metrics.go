package httpapi

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

// These bound the labels whose values do not come from the config.
const (
	maxNetworkSeries = 100
	maxPackageSeries = 100
)

// Stats are the agent's figures that are not in a snapshot.
type Stats struct {
	Reloads, RefusedReloads uint64
	LastReloadRefused       bool
	Durations               map[string]time.Duration // of each fingerprinter's last run
	Chosen                  setting.Metrics          // the facts that become series
}

func (s *Server) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(&collector{Server: s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

// collector reads the present state on each scrape, so a series goes when its subject does.
type collector struct {
	*Server
	warned sync.Map // the reasons for omitted facts that have been logged
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	node, stats, emit := c.backend.Store.Node(), c.backend.Stats(), emitter(out)
	emit.gauge("index", "The index of the newest snapshot.", float64(node.Index))
	emit.gauge("facts", "How many facts there are.", float64(len(node.Attributes)))

	const reloadsHelp = "Reloads, by whether the config was accepted."
	emit.metric(prometheus.CounterValue, "reloads_total", reloadsHelp, float64(stats.Reloads-stats.RefusedReloads), "result", "accepted")
	emit.metric(prometheus.CounterValue, "reloads_total", reloadsHelp, float64(stats.RefusedReloads), "result", "refused")
	emit.gauge("last_reload_successful", "Whether the last reload accepted the config.", number(!stats.LastReloadRefused))

	for name, status := range node.Fingerprinters {
		emit.state("fingerprinter", name, status.State, client.StateOK, client.StateDegraded, client.StateStale, client.StateAbsent, client.StateDisabled)
	}
	for name, took := range stats.Durations {
		emit.gauge("fingerprinter_duration_seconds", "How long the last run took.", took.Seconds(), "fingerprinter", name)
	}
	for name, status := range c.backend.Publishers() {
		emit.state("publisher", name, status.State, client.StateStarting, client.StateOK, client.StateFailing)
		lag := 0.0
		if !status.BehindSince.IsZero() {
			lag = time.Since(status.BehindSince).Seconds()
		}
		emit.gauge("publisher_lag_seconds", "How long the target has not been known to be current.", lag, "publisher", name)
	}
	emit.networks(node.Attributes)
	emit.conditions(node)
	emit.packages(node.Attributes)
	c.warnOf(emit.facts(node.Attributes, stats.Chosen))
}

type emitter chan<- prometheus.Metric

func (e emitter) networks(facts map[string]string) {
	ready, totals := map[string]bool{}, map[bool]float64{}
	for key, value := range facts {
		if rest, ok := strings.CutPrefix(key, "cni.network."); ok && strings.HasSuffix(rest, ".ready") {
			ready[strings.TrimSuffix(rest, ".ready")] = value == "true"
			totals[value == "true"]++
		}
	}
	const totalsHelp = "CNI networks, by whether they are ready."
	e.gauge("cni_networks", totalsHelp, totals[true], "ready", "true")
	e.gauge("cni_networks", totalsHelp, totals[false], "ready", "false")
	names := slices.Sorted(maps.Keys(ready))
	for _, name := range names[:min(len(names), maxNetworkSeries)] {
		e.gauge("cni_network_ready", "Whether a CNI network is ready.", number(ready[name]), "network", name)
	}
}

func (e emitter) conditions(node *client.Node) {
	for _, c := range rules.InFacts(node.Attributes) {
		e.state("condition", c.Name, client.State(c.State), client.State(rules.Passing), client.State(rules.Failing), client.State(rules.Unknown))
		for _, progress := range []rules.Progress{rules.Applied, rules.Capped, rules.Silenced, rules.Pending} {
			e.gauge("condition_action", "1 for how far a condition's action has come, while one is due.", number(progress == c.Progress), "condition", c.Name, "action", string(progress))
		}
	}
}

// packages reads this node's own facts, so that a scrape never waits for the fleet.
func (e emitter) packages(facts map[string]string) {
	keys := matchingKeys(facts, []string{"package.*.state"})
	for _, key := range keys[:min(len(keys), maxPackageSeries)] {
		prefix := strings.TrimSuffix(key, ".state")
		name := strings.TrimPrefix(prefix, "package.")
		e.state("package", name, client.State(facts[key]),
			client.State(api.RolloutWaiting), client.State(api.RolloutInProgress), client.State(api.RolloutErroring), client.State(api.RolloutComplete))
		e.gauge("package_info", "1 for the version and the stage of a package.", 1, "package", name, "version", facts[prefix+".version"], "stage", facts[prefix+".stage"])
	}
}

func (e emitter) state(kind, name string, current client.State, all ...client.State) {
	for _, state := range all {
		e.gauge(kind+"_state", "1 for the state that the "+kind+" is in.", number(state == current), kind, name, "state", string(state))
	}
}

func (e emitter) gauge(name, help string, value float64, labelPairs ...string) {
	e.metric(prometheus.GaugeValue, name, help, value, labelPairs...)
}

func (e emitter) metric(kind prometheus.ValueType, name, help string, value float64, labelPairs ...string) {
	var labels, values []string
	for pair := range slices.Chunk(labelPairs, 2) {
		labels, values = append(labels, pair[0]), append(values, strings.ToValidUTF8(pair[1], "\uFFFD"))
	}
	e <- prometheus.MustNewConstMetric(prometheus.NewDesc("whorl_"+name, help, labels, nil), kind, value, values...)
}

func number(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
