package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const networkCondition = `
	watch { enabled = true }
	rules { usable = cni.network.a.ready && meta.role == "web" }
	client { meta { role = "web" } }
	condition "NetworkReady" {
	  require = rule.usable
	  action  = "cordon"
	}
	publish "file" { path = "$DIR/facts.json" }`

func withNetwork(t *testing.T, settings string) *machine {
	m := newMachine(t)
	m.install("bridge")
	m.write("net.d/a.conflist", conflist("a", "bridge"))
	m.configure(settings)
	return m
}

func TestAWrongExpressionIsNotBlamedOnTheNode(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`client { meta { role = "web" } }
		rules { large = meta.role > 1 }
		condition "Own" { require = meta.role > 2 }
		condition "ByRule" { require = rule.large }`)
	m.start().expect("condition.Own.state=unknown", "condition.ByRule.state=unknown")
	if answer := m.whorl(0, "explain").stdout.String(); strings.Count(answer, "correct the expression") != 2 || strings.Contains(answer, "repair the node") {
		t.Errorf("the answer is:\n%s", answer)
	}
}

func TestAMisspeltGlobGetsAWarning(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`fingerprinter "cpus" { command = ["/bin/true"] }
		rules {
			a = length(facts("gpus.*"))
			b = length(facts("gpu.*.usabel"))
			c = length(facts("gpu.*.uuid"))
			sound = [for f in [facts("gpu.*"), facts("gpu.0.*"), facts("cpus.*"), facts("*.ready"), facts("rdma.mlx5_0.*.state"), facts("meta.gpus.*")] : length(f)]
		}`)
	p := m.whorl(0, "validate")
	all := p.stdout.String() + p.stderr.String()
	for _, near := range []string{`"gpu.*"?`, `"gpu.*.usable"?`, `"unique.gpu.*.uuid"?`} {
		if !strings.Contains(all, "did you mean "+near) || strings.Contains(all, "rule.sound") {
			t.Errorf("for %s, the warnings are:\n%s", near, all)
		}
	}
}

func TestAFailingConditionIsExplained(t *testing.T) {
	t.Parallel()
	m := withNetwork(t, networkCondition)
	a := m.start()
	before := a.expect("rule.usable=true", "condition.NetworkReady.state=passing", "conditions.failing=0").Index
	m.whorl(0, "health", "-conditions")
	m.whorl(0, "explain").prints("Nothing that whorl knows of")

	m.remove("bin/bridge")
	a.expect("condition.NetworkReady.state=failing", "condition.NetworkReady.reason=rule.usable is false", "conditions.failing=1")
	for event, err := range a.api.Changes(t.Context(), before, false) {
		testenv.Must(t, err)
		changed := func(key string) bool {
			return slices.ContainsFunc(event.Changes, func(c client.Change) bool { return c.Key == key })
		}
		if changed("cni.network.a.ready") != changed("condition.NetworkReady.state") {
			t.Errorf("a fact and its judgement are in different snapshots: %+v", event)
		}
	}
	m.whorl(0, "explain").prints("condition NetworkReady is failing since", "cni.network.a.ready = false, was true until", "bridge",
		`the config has no publish "kubernetes"`, "install its plugin")
	m.whorl(0, "explain", "-json").prints(`"kind": "condition"`, `"key": "cni.network.a.ready"`)
	m.whorl(0, "explain", "rule.usable").prints("rule.usable = false", "it was true", `cni.network.a.ready && meta.role == "web"`, "meta.role = web", "condition.NetworkReady", "file: rule.usable")
	m.whorl(1, "explain", "rule.usabel").logs(`did you mean "rule.usable"?`)
	m.whorl(0, "health", "-strict")
	m.whorl(1, "health", "-conditions").prints("condition NetworkReady is failing: rule.usable is false")
	if status := m.whorl(0, "status").stdout.String(); strings.Index(status, "NetworkReady") > strings.Index(status, "cni.") {
		t.Errorf("the status does not lead with the condition:\n%s", status)
	}
	if metrics := m.request("GET", "/metrics"); !strings.Contains(metrics, `whorl_condition_state{condition="NetworkReady",state="failing"} 1`) {
		t.Errorf("the metrics lack the condition:\n%s", metrics)
	}

	m.whorl(1, "silence", "NetworkRedy", "-for", "1h").logs(`did you mean "NetworkReady"?`)
	m.whorl(2, "silence", "NetworkReady").logs("-for")
	m.whorl(0, "silence", "NetworkReady", "-for", "1h").prints("is silenced until")
	a.expectNow("condition.NetworkReady.action=silenced")
	a.kill()
	a = m.start()
	a.expect("condition.NetworkReady.action=silenced")
	m.whorl(0, "silence", "NetworkReady", "-for", "0").prints("is not silenced")
	a.expectNow("!condition.NetworkReady.action")

	m.install("bridge")
	a.expect("condition.NetworkReady.state=passing", "!condition.NetworkReady.reason")
	m.configure("")
	a.reload()
	a.expectNow("!condition", "!rule.")
}

func TestEval(t *testing.T) {
	t.Parallel()
	m := withNetwork(t, networkCondition)
	m.whorl(0, "eval", "-local", `rule.usable ? "yes" : "no"`).prints("yes")
	m.whorl(1, "eval", "-local", "exists(daemon.d.state) +").logs("expression:1:")
	m.whorl(3, "eval", "rule.usable")
	m.start()
	m.whorl(0, "eval", "-json", `facts("cni.network.*.ready")`).prints(`"cni.network.a.ready": "true"`)
	m.whorl(0, "eval", "!rule.usable").prints("false")
	m.whorl(1, "eval", "cni.network.a.redy").logs("it has no value", "did you mean cni.network.a.ready?")
}

func TestTimeAloneChangesACondition(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("probe", `[ -e $DIR/broken ] && exit 1; echo ok=true`)
	m.configure(`stale_after = "1ms"
		fingerprinter "p" { command = ["$DIR/probe"] }
		condition "C" { require = p.ok, fail_unknown_after = "300ms", pass_after = "300ms" }`)
	a := m.start()
	before := a.expect("condition.C.state=passing").Index
	m.write("broken", "")
	a.reload()
	a.expect("!p.ok", "condition.C.reason~could not tell for 300ms: p is stale")
	m.remove("broken")
	a.reload()
	a.expect("condition.C.state=passing")
	if got := a.changesTo("condition.C.state", before); !slices.Equal(got, []string{"unknown", "failing", "passing"}) {
		t.Errorf("the states were %v", got)
	}
}

func TestASourceThatIsNotReadYetWithdrawsNoRule(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("probe", `while [ -e $DIR/hold ]; do /bin/sleep 0.05; done; echo ok=true`)
	m.configure(`fingerprinter "p" { command = ["$DIR/probe"], timeout = "1m" }
		rules { ok = p.ok }
		condition "C" { require = p.ok }
		publish "nfd" { path = "$DIR/features", extra_include = ["meta.*"] }`)
	a := m.start()
	testenv.Eventually(t, "the rule's label", func() bool { return strings.Contains(m.read("features"), "condition.C.state=passing") })
	a.stop()
	m.remove("state")
	m.write("hold", "")
	m.write("whorl.d/60.hcl", `client { meta { second = "start" } }`)
	a = m.launch()
	testenv.Eventually(t, "the second start's label", func() bool { return strings.Contains(m.read("features"), "meta.second") })
	a.expectNow("!rule.ok", "condition.C.state=unknown")
	if got := m.read("features"); !strings.Contains(got, "rule.ok=true") || !strings.Contains(got, "condition.C.state=passing") {
		t.Errorf("labels were withdrawn:\n%s", got)
	}
}

func TestAUsersFingerprinterKeepsTheNamesRuleAndCondition(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.script("probe", `echo a.state=failing`)
	const users = `fingerprinter "rule" { command = ["$DIR/probe"] }, fingerprinter "condition" { command = ["$DIR/probe"] }`
	m.configure(users)
	m.start().expect("rule.a.state=failing", "condition.a.state=failing")
	m.whorl(0, "health", "-conditions")
	m.configure(users + "\nrules { b = 1 }\ncondition \"C\" { require = true }")
	m.whorl(1, "validate").logs(`50-test.hcl:2: rule.b needs whorl's own source "rule"`, `50-test.hcl:3: condition.C needs`)
}

func TestASlipInAnyKnownFactGetsAWarning(t *testing.T) {
	t.Parallel()
	var right, wrong []string
	for line := range strings.Lines(testenv.Read(t, "testdata/surface.txt")) {
		key, isFact := strings.CutPrefix(strings.TrimSpace(line), "fact ")
		// These end in a name, or come from the config or from NFD's rules.
		if isFact && !slices.ContainsFunc([]string{"meta.", "plugins.", "kernel.config.", "check.", "rule.", "condition", "nfd.", "gfd."}, func(p string) bool { return strings.HasPrefix(key, p) }) {
			root, rest, _ := strings.Cut(key, ".")
			right, wrong = append(right, root+`["`+rest+`"]`), append(wrong, root+`["`+rest+`x"]`)
		}
	}
	m := newMachine(t)
	m.configure("rules { a = [" + strings.Join(right, ",") + "] }")
	if warnings := m.whorl(0, "validate").stderr.String(); warnings != "" {
		t.Error(warnings)
	}
	for slips := range slices.Chunk(wrong, 20) {
		m.configure("rules { a = [" + strings.Join(slips, ",") + "] }")
		if warnings := m.whorl(0, "validate").stderr.String(); strings.Count(warnings, "did you mean") != len(slips) {
			t.Errorf("one of %v is not in internal/catalog/keys.go:\n%s", slips, warnings)
		}
	}
}
