package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestChosenFactsAreMetrics(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	var meta strings.Builder
	for i := range 230 {
		fmt.Fprintf(&meta, "n%03d = %[1]d\n", i)
	}
	m.write("whorl.d/10-meta.hcl", fmt.Sprintf(`client { meta { %s version = "1.20", on = true, nan = "NaN", long = %q } }`, &meta, strings.Repeat("x", 257)))
	a := m.start()
	scrape := func(settings string, texts, numbers int, parts ...string) {
		t.Helper()
		m.configure(settings)
		a.reload()
		metrics := m.request("GET", "/metrics")
		contains(t, metrics, parts...)
		if i, v := strings.Count(metrics, "\nwhorl_fact_info{"), strings.Count(metrics, "\nwhorl_fact_value{"); i != texts || v != numbers {
			t.Errorf("%s gives %d texts and %d numbers, want %d and %d", settings, i, v, texts, numbers)
		}
	}
	scrape("", 0, 0, `whorl_facts_omitted{reason="too_many"} 0`)
	scrape(`metrics { facts = ["meta.version", "meta.v*", "meta.long"], numbers = ["meta.on", "meta.n007", "meta.nan"] }`, 1, 2,
		`whorl_fact_info{fact="meta.version",value="1.20"} 1`, `whorl_fact_value{fact="meta.on"} 1`, `whorl_fact_value{fact="meta.n007"} 7`,
		`whorl_facts_omitted{reason="bad_label"} 1`, `whorl_facts_omitted{reason="not_a_number"} 1`)
	a.logs("first=meta.long", "first=meta.nan")

	const tooMany = `metrics { facts = ["meta.n0*", "meta.n1*", "meta.n2*"], numbers = ["meta.n0*", "meta.n1*", "meta.n20*"] }`
	for _, settings := range []string{tooMany, tooMany, "metrics {"} { // a refused config changes nothing
		scrape(settings, 200, 200, `whorl_fact_info{fact="meta.n199",value="199"} 1`, `whorl_facts_omitted{reason="too_many"} 40`)
	}
	scrape("", 0, 0, `whorl_facts_omitted{reason="too_many"} 0`)
	scrape(tooMany, 200, 200)
	a.stop()
	if warnings := strings.Count(a.stderr.String(), "count=40 first=meta.n200"); warnings != 2 {
		t.Errorf("%d warnings for passing the limit twice:\n%s", warnings, a.stderr.String())
	}
}
