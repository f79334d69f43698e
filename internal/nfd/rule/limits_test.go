package rule

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/nfd"
)

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

func TestCostlyTemplatesDropOnlyTheirRule(t *testing.T) {
	const (
		long = `{{ $s := repeat 100000 "a" }}`
		// $l is small when it is made, and has a million copies of $d.
		grown = `{{ $d := dict }}{{ $l := list }}{{ $m := dict }}{{ range 200 }}{{ $l = append $l $m }}{{ end }}` +
			`{{ range $i := 200 }}{{ $_ := set $m (print $i) $d }}{{ end }}{{ $_ := set $d "a" (repeat 9000 "a") }}`
	)
	features := largeFeatures()
	for text, want := range map[string]error{
		`{{ range 9000000000000 }}{{ end }}`:                                                                                        errWork,
		`{{ $l := until 9000 }}{{ range $l }}{{ range $l }}{{ continue }}{{ end }}{{ end }}`:                                        errWork,
		`{{ $d := splitn "" 9000 (repeat 9000 "a") }}{{ range 9000 }}{{ range $d }}{{ break }}{{ end }}{{ end }}`:                   errWork,
		`{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`:                                                             errNesting,
		`{{ define "a" }}{{ range 1 }}{{ template "a" }}{{ end }}{{ end }}{{ template "a" }}`:                                       errNesting,
		`{{ define "a" }}{{ if . }}{{ template "a" (sub . 1) }}{{ template "a" (sub . 1) }}{{ end }}{{ end }}{{ template "a" 30 }}`: errWork,
		"{{ " + strings.Repeat("(", 5000) + "1" + strings.Repeat(")", 5000) + " }}":                                                 errNesting,
		`{{ repeat 9000000000000 "ab" }}`:                                                                                           errValueSize,
		`{{ until 9000000000 }}`:                                                                                                    errValueSize,
		`{{ until -9000000000 }}`:                                                                                                   errValueSize,
		`{{ untilStep 1 9223372036854775807 4611686018427387904 }}`:                                                                 errValueSize,
		`{{ seq 9000000000 }}`:                                         errValueSize,
		`{{ seq 1 2 9000000000 }}`:                                     errValueSize,
		`{{ nindent 9000000000 "a" }}`:                                 errValueSize,
		`{{ printf "%999999d" (until 9000) }}`:                         errValueSize,
		`{{ printf (repeat 9000 "%[1]*[1]d") 999999 }}`:                errValueSize,
		long + `{{ printf (repeat 9000 "%[1]s") $s }}`:                 errValueSize,
		long + `{{ replace "" $s $s }}`:                                errValueSize,
		long + `{{ join $s (until 9000) }}`:                            errValueSize,
		long + `{{ regexReplaceAll "" $s $s }}`:                        errValueSize,
		long + `{{ mustRegexFindAll "a*b|a" $s -1 }}`:                  errWork,
		long + `{{ regexMatch (repeat 20 "a{1000}") $s }}`:             errWork,
		long + `{{ range 9000 }}{{ $s }}{{ end }}`:                     errRuleOutput,
		`{{ regexMatch (repeat 2000 "a{1000}") "" }}`:                  errRegexpSize,
		`{{ until 50000 | mustUniq }}`:                                 errWork,
		`{{ trimAll (repeat 50000 "é") (repeat 50000 "è") }}`:          errWork,
		`{{ $s := "a" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}`: errValueSize,
		`{{ $s := "\\" }}{{ range 99 }}{{ $s = js $s }}{{ end }}`:      errValueSize,
		`{{ $s := "1" }}{{ $t := toDate "2006-01-02" "2021-11-11" }}{{ range 99 }}{{ $s = $t.Format $s }}{{ end }}`: errValueSize,
		`{{ $l := list 1 }}{{ range 99 }}{{ $l = list $l $l }}{{ end }}`:                                            errValueSize,
		`{{ $d := dict }}{{ $_ := set $d "d" $d }}{{ $d }}`:                                                         errValueSize,
		grown + `{{ $l }}`:                                      errValueSize,
		grown + `{{ eq $l $l }}`:                                errValueSize,
		grown + `{{ $l | ne (list 1) }}`:                        errValueSize,
		`{{ range 9000 }}label-{{ . }}=true{{ "\n" }}{{ end }}`: errRuleOutput,
	} {
		before := allocated()
		got, dropped := mustRun(t, features, objectText("o", templateRule(text), "{labels: {next: rule}}"))
		if len(got.Labels) != 1 || len(dropped) != 1 || !strings.HasSuffix(dropped[0], want.Error()) {
			t.Errorf("%.200s gave %d labels and %q, want %q", text, len(got.Labels), dropped, want)
		}
		// This counts what was freed again, too.
		if used := (allocated() - before) >> 20; used > 128 {
			t.Errorf("%.200s allocated %d MiB", text, used)
		}
	}
}

func TestFunctionsThatAreNotOffered(t *testing.T) {
	for _, name := range []string{"env", "expandenv", "getHostByName", "genPrivateKey", enterFunc, leaveFunc} {
		_, dropped := mustRun(t, largeFeatures(), objectText("o", templateRule("a={{ if false }}{{ "+name+" 1 }}{{ end }}")))
		if len(dropped) != 1 || !strings.Contains(dropped[0], "there is no function "+quote(name)) {
			t.Errorf("%s: %q", name, dropped)
		}
	}
}

func TestSoundRulesFitOnALargeMachine(t *testing.T) {
	got, dropped := mustRun(t, largeFeatures(), objectText("o",
		`{labelsTemplate: '{{ $n := 0 }}{{ range .kernel.config }}{{ if eq .Value "y" }}{{ $n = add1 $n }}{{ end }}{{ end }}options={{ $n }}',
      matchFeatures: [{feature: kernel.config, matchName: {op: InRegexp, value: ['^(SOME|OTHER)_KERNEL_[A-Z]+_\d+$', NVIDIA, MLX5]}}]}`,
		`{labelsTemplate: '{{ $l := list }}{{ range .pci.device }}{{ $l = append $l .device }}{{ end }}models={{ uniq $l | len }}',
      matchFeatures: [{feature: pci.device, matchExpressions: {}}]}`,
		`{labelsTemplate: "{{ range .pci.device }}{{ regexReplaceAll `+"`[^0-9a-z]+`"+` .device `+"`-`"+` }}=true\n{{ end }}",
      matchFeatures: [{feature: pci.device, matchExpressions: {}}]}`,
	))
	if got.Labels[prefix+"options"] != "10000" || got.Labels[prefix+"models"] != "500" || len(got.Labels) != 502 || len(dropped) > 0 {
		t.Errorf("%d labels, and %q", len(got.Labels), dropped)
	}
}

func TestCostlyObjectLeavesWorkForOtherRules(t *testing.T) {
	endless := templateRule(`{{ range 9000000000 }}{{ $_ := repeat 9000 "a" }}{{ end }}`)
	const large = `{labels: {%s: "true"}, matchFeatures: [{feature: kernel.config, matchName: {op: Exists}}]}`
	rules := append(slices.Repeat([]string{endless}, 150), templateRule("small=true"), fmt.Sprintf(large, "starved"))
	got, dropped := mustRun(t, largeFeatures(), objectText("a", rules...)+"---\n"+objectText("b", fmt.Sprintf(large, "large")))
	if len(got.Labels) != 2 || got.Labels[prefix+"small"] == "" || got.Labels[prefix+"large"] == "" {
		t.Error(got.Labels)
	}
	if len(dropped) != maxMessages+1 || dropped[maxMessages] != "and 51 more" {
		t.Errorf("%d messages, ending in %q", len(dropped), dropped[len(dropped)-1])
	}
}

func TestCostlyRegexpsDropOnlyTheirRule(t *testing.T) {
	for _, pattern := range []string{strings.Repeat("a{1000}", 2000), strings.Repeat(`\pL`, 5000), "(?i)" + strings.Repeat(`[B-\x{1E942}]`, 1000), strings.Repeat("a", 20_000)} {
		costly := fmt.Sprintf("{matchFeatures: [{feature: system.name, matchName: {op: InRegexp, value: [%q]}}]}", pattern)
		got, dropped := mustRun(t, largeFeatures(), objectText("o", costly, "{labels: {a: b}, matchFeatures: [{feature: system.name, matchName: {op: InRegexp, value: [node]}}]}"))
		if len(got.Labels) != 1 || len(dropped) != 1 || !strings.HasSuffix(dropped[0], errRegexpSize.Error()) {
			t.Errorf("%.20s gave %v and %q", pattern, got.Labels, dropped)
		}
	}
}

func TestOutputLimits(t *testing.T) {
	large := strings.Replace(templateRule(`v={{ repeat 120000 "a" }}`), "labelsTemplate", "varsTemplate", 1)
	var text string
	for i := range 9 {
		text += objectText(fmt.Sprint("o", i), slices.Repeat([]string{large}, 5)...) + "---\n"
	}
	_, dropped := mustRun(t, largeFeatures(), text)
	if len(dropped) != 11 || !strings.HasSuffix(dropped[0], errObjectOutput.Error()) || !strings.HasSuffix(dropped[10], errRunOutput.Error()) {
		t.Error(dropped)
	}

	var rules []string
	for i := range 300 {
		rules = append(rules, fmt.Sprintf("{annotations: {x.io/a%03d: %s}}", i, strings.Repeat("a", 1015)))
	}
	if got, _ := mustRun(t, nfd.Features{}, objectText("o", rules...)); len(got.Annotations) != 128 {
		t.Errorf("%d annotations of 1 KiB, want 128", len(got.Annotations))
	}
}
