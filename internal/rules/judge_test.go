package rules

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func build(text string) (*Set, *hclfile.Report) {
	var b Builder
	report := &hclfile.Report{}
	report.Parse("f", []byte(text)).Decode(hclfile.Fields{"rules": b.DecodeRules, "condition": hclfile.Labelled(b.DecodeCondition)})
	return b.Build(Surroundings{Schedulers: []string{"nomad"}, Keys: []string{"meta.role", "check.disk.ok"}}), report
}

// bench is a judge, a source named s, and a clock that the test moves.
type bench struct {
	t       *testing.T
	judge   *Judge
	set     *Set
	facts   map[string]string
	status  client.Status
	pending []string
	now     time.Time

	node *client.Node
	next time.Time
}

func newBench(t *testing.T, text string) *bench {
	b := &bench{t: t, judge: &Judge{}, facts: map[string]string{}, now: time.Now()}
	return b.configure(text)
}

func (b *bench) configure(text string) *bench {
	set, report := build(text)
	testenv.Must(b.t, report.Err())
	b.set = set
	return b
}

// give sets facts of the form key=value, removes those with no value, and makes the source fine.
func (b *bench) give(facts ...string) *bench {
	for _, fact := range facts {
		key, value, has := strings.Cut(fact, "=")
		if delete(b.facts, key); has {
			b.facts[key] = value
		}
	}
	b.status = client.Status{State: client.StateOK}
	return b.after(0)
}

func (b *bench) stale(cause string) *bench {
	b.status = client.Status{State: client.StateStale, Error: cause, Unread: cause == catalog.NotRead}
	return b.after(0)
}

func (b *bench) after(d time.Duration) *bench {
	b.now, b.status.Prefixes = b.now.Add(d), []string{"s."}
	b.node = &client.Node{Attributes: maps.Clone(b.facts), Fingerprinters: map[string]client.Status{"s": b.status}}
	b.next = b.judge.judge(b.set, b.node, b.pending, b.now)
	return b
}

// shows checks facts of the form key=value, or a key alone for a missing one. C stands for condition.C.
func (b *bench) shows(facts ...string) *bench {
	b.t.Helper()
	for _, fact := range facts {
		key, want, has := strings.Cut(fact, "=")
		if strings.HasPrefix(key, "C.") {
			key = "condition." + key
		}
		if got, present := b.node.Attributes[key]; got != want || present != has {
			b.t.Fatalf("want %s, in %v", fact, b.node.Attributes)
		}
	}
	return b
}

func (b *bench) condition() Status {
	conditions, _ := b.judge.Conditions()
	return conditions[0]
}

func TestRulesFollowTheirInputsInOrder(t *testing.T) {
	b := newBench(t, `rules { a = rule.b * 2, b = rule.c + 1, c = s.n, none = s.gone, list = split(" ", "x y") }
		condition "C" { require = rule.a < 10 }
		rules { failing = conditions.failing > 0 }`)
	b.give("s.n=1").shows("rule.a=4", "rule.none", "rule.list=x,y", "C.state=passing", "C.reason", "C.action", "conditions.failing=0", "rule.failing=false")
	b.give("s.n=4").shows("rule.a=10", "C.state=failing", "C.reason=rule.a < 10 does not hold (rule.a is 10)", "C.action", "rule.failing=true")
	b.give("s.n").shows("rule.a", "C.state=failing", "C.reason=rule.a < 10 does not hold (rule.a is missing)")
	b.give("s.n=x").shows("rule.a", "C.state=unknown")
	if status := b.node.Fingerprinters[RuleSource]; status.State != client.StateDegraded || !strings.Contains(status.Warnings[0], `rule.b: f:1:29: rule.c is "x"`) {
		t.Errorf("the error is not shown: %+v", status)
	}
	b.configure("").after(0).shows("rule.list", "C.state", "conditions.failing")
}

func TestARuleIsEvaluatedOnlyWhenAnInputChanges(t *testing.T) {
	b := newBench(t, `rules { a = s.a, b = s.b }`).give("s.a=1", "s.b=1")
	b.judge.results[0].fact.value = "kept"
	b.give("s.b=2").shows("rule.a=kept", "rule.b=2").give("s.a=2").shows("rule.a=2")
}

func TestReasonsNameThePartThatIsFalse(t *testing.T) {
	for require, want := range map[string]string{
		`s.n == 7 && s.up && (s.down && s.gone)`: "s.down is false; s.gone is missing",
		`s.down || s.n > 7`:                      "s.down || s.n > 7 does not hold (s.down is false, s.n is 7)",
		`alltrue(facts("s.*.ok"))`:               `alltrue(facts("s.*.ok")) does not hold (s.1.ok is false)`,
		`s.down, message = "${s.n} of 8"`:        "7 of 8",
		`s.down, message = "${s.gone} of 8"`:     "s.down is false",
	} {
		newBench(t, `condition "C" { require = `+require+` }`).give("s.n=7", "s.up=true", "s.down=false", "s.0.ok=true", "s.1.ok=false").shows("C.reason=" + want)
	}
}

func TestWhatIsRememberedGivesARuleButPassesNothing(t *testing.T) {
	b := newBench(t, `rules { ok = s.ok, gone = !exists(s.ok) }, condition "C" { require = rule.ok, action = "evict" }`)
	b.facts["s.ok"] = "true"
	b.stale(catalog.NotRead).shows("rule.ok=true", "C.state=unknown", "C.action")
	if c := b.condition(); !c.Unread || c.Steady || !catalog.IsUnread(b.node, "rule.ok") || !catalog.IsUnread(b.node, "conditions.failing") {
		t.Errorf("it does not wait for its source: %+v", c)
	}
	b.give().shows("C.state=passing").stale("broken").shows("rule.ok=true", "C.state=unknown", "C.reason=could not tell: s is stale: broken")
	delete(b.facts, "s.ok") // as stale_after does
	b.after(9*time.Minute).shows("rule.ok", "rule.gone", "C.state=unknown")
	if want := b.now.Add(time.Minute); !b.next.Equal(want) {
		t.Errorf("it asks to be judged again at %v, want %v", b.next, want)
	}
	b.after(time.Minute).shows("C.state=failing", "C.reason=could not tell for 10m0s: s is stale: broken", "C.action=pending")
	if !b.condition().TimedOut {
		t.Error("a failure by fail_unknown_after may evict")
	}
	if c := b.after(time.Hour).give("s.ok=false").condition(); c.TimedOut || !c.Since.Equal(b.now) {
		t.Errorf("evict_after does not start with the real failure: %+v", c)
	}
}

func TestAGlobDoesNotTakeWithdrawnFactsForNone(t *testing.T) {
	b := newBench(t, `rules { own = alltrue(facts("s.*.ok")), all = alltrue(facts("s*.ok")) }`).give("s.0.ok=false", "s2.ok=true")
	b.stale("broken").shows("rule.own=false", "rule.all=false")
	delete(b.facts, "s.0.ok") // as stale_after does
	b.after(0).shows("rule.own", "rule.all")
	b.give().shows("rule.own=true", "rule.all=true")
}

func TestWhatAFailedRunCouldStillTellIsEvidence(t *testing.T) {
	b := newBench(t, `condition "C" { require = s.count == 8 && s.healthy }`).give("s.count=8", "s.healthy=false")
	b.status = client.Status{State: client.StateStale, Error: "the driver hangs", Current: []string{"s.healthy"}}
	b.after(0).shows("C.state=failing", "C.reason=s.healthy is false")
}

func TestWhen(t *testing.T) {
	b := newBench(t, `condition "C" { when = s.role == "gpu", require = false }`)
	b.give().shows("C.state", "conditions.failing=0").give("s.role=gpu").shows("C.state=failing").give("s.role=cpu").shows("C.state", "C.reason")
	b.stale("broken").after(time.Hour).shows("C.state=unknown")
}

func TestFailAfterAndPassAfter(t *testing.T) {
	b := newBench(t, `condition "C" { require = s.ok, fail_after = "30s", pass_after = "2m" }`)
	if b.give("s.ok=true").shows("C.state=passing").condition().Steady {
		t.Error("a condition that has only just been seen may open a node")
	}
	b.give("s.ok=false").after(29*time.Second).shows("C.state=passing", "C.reason")
	b.give("s.ok=true").give("s.ok=false").after(29 * time.Second).shows("C.state=passing").after(time.Second).shows("C.state=failing")
	b.give("s.ok=true").after(119*time.Second).shows("C.state=failing", "C.reason=s.ok is false")
	b.stale("broken").shows("C.state=unknown").give().after(119 * time.Second).shows("C.state=failing")
	if !b.after(time.Second).shows("C.state=passing").condition().Steady {
		t.Error("it is not steady after pass_after")
	}
	// With no evidence that it ever held, it is not passing.
	newBench(t, `condition "C" { require = s.ok, fail_after = "30s" }`).give("s.ok=false").shows("C.state=unknown").after(30 * time.Second).shows("C.state=failing")
}

func TestFailuresAndSilencesOutlastARestart(t *testing.T) {
	const text = `condition "C" { require = s.ok, fail_after = "30s", pass_after = "2m", action = "cordon" }`
	dir := t.TempDir()
	start := func() (*bench, *Saver) {
		b := newBench(t, text)
		saver, err := b.judge.Open(dir, hclog.NewNullLogger())
		testenv.Must(t, err)
		return b, saver
	}
	b, saver := start()
	b.give("s.ok=false").after(time.Minute).shows("C.action=pending")
	b.judge.SetOutcomes("nomad", map[string]Outcome{"C": {Progress: Capped}})
	b.after(0).shows("C.action=capped")
	testenv.Must(t, saver.Silence("C", b.now.Add(time.Hour)))
	if err := saver.Silence("c", b.now); err == nil || !strings.Contains(err.Error(), `did you mean "C"?`) {
		t.Errorf("an unknown name gives %v", err)
	}
	saver.Close()

	b, saver = start()
	b.stale(catalog.NotRead).shows("C.state=unknown").give("s.ok=false").shows("C.state=failing", "C.action=silenced")
	b.after(2 * time.Hour).shows("C.action=pending")
	saver.Close()

	b, saver = start()
	defer saver.Close()
	b.give("s.ok=true").shows("C.state=failing").after(2 * time.Minute).shows("C.state=passing")
}

func TestANewConditionWaitsForTheReloadThatBroughtIt(t *testing.T) {
	const old = `condition "Old" { require = s.a }`
	b := newBench(t, old).give("s.a=true")
	b.pending = []string{"s"}
	b.configure(old).after(0).shows("condition.Old.state=passing")
	b.configure(old+`condition "C" { require = s.b }`).after(0).shows("C.state=unknown", "condition.Old.state=passing")
	b.pending = nil
	b.give("s.b=true").shows("C.state=passing")
}

func TestWhatDerivesFromAnActionIsNoMachineFact(t *testing.T) {
	b := newBench(t, `rules { up = exists(daemon.d.state), also = rule.up, plain = s.a }, condition "C" { require = rule.also }`)
	b.judge.active = true
	b.give("s.a=1")
	if got := slices.Sorted(maps.Keys(catalog.MachineFacts(b.node))); !slices.Equal(got, []string{"rule.plain", "s.a"}) {
		t.Errorf("the machine's facts are %v", got)
	}
	if catalog.RecordFacts(b.node)["condition.C.state"] != "failing" {
		t.Error("the fleet's record lacks the condition")
	}
}

func TestConfigErrorsAndWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"rules {\n a = rule.b\n b = rule.a }":                                       "f:2:6: there is a cycle (rule.a reads rule.b reads rule.a)",
		`rules { a = length(facts("*")) }`:                                          "there is a cycle",
		`condition "C" { require = conditions.failing == 0 }`:                       "there is a cycle",
		"rules {\n  a = 1 + nope(2) }":                                              `f:2:11: there is no function "nope"`,
		`{"rules": {"a": "${1 + nope(2)}"}}`:                                        `f:1:24: there is no function "nope"`,
		`rules { a = 1 / 0 }`:                                                       "divides by zero",
		`rules { "a b" = 1 }`:                                                       "cannot be part of a fact's key",
		`condition "Ready" { require = s.a }`:                                       "the kubelet's own",
		`condition "a.b" { require = s.a }`:                                         "cannot be a Node's condition",
		`condition "C" { action = "cordon" }`:                                       "requires nothing",
		`condition "C" { require = "s.a == 1" }`:                                    "without quotes",
		`{"condition": {"C": {"require": "s.a == 1"}}}`:                             `write an expression as "${...}"`,
		`condition "C" { require = s.a, taint = "a=b:NoSchedule" }`:                 "a taint's key alone",
		`condition "C" { require = s.a, taint = "node.kubernetes.io/unreachable" }`: "Kubernetes' own",

		`rules { e = nomad.eligible }, condition "C" { require = rule.e, action = "cordon" }`:                        "reads nomad.eligible",
		`condition "B" { require = s.a }, condition "C" { require = !exists(condition.B.action), action = "evict" }`: "reads condition.B.action",

		`{"condition": {"C": {"require": "${s.a} == 1"}}}`:      "f:1:34: require is text, and never true",
		`condition "C" { require = s.a, when = "${s.a} == 1" }`: "when is text, and never true",
		`condition "C" { requires = s.a == 1 }`:                 `did you mean "require"?`,

		`rules { a = meta.role == training }`:    `if it is text, write "training"`,
		`rules { a = gpu.healthy == True }`:      "write true",
		`rules { a = attr.gpu.count }`:           "as in gpu.count",
		`rules { a = gpu.cuont }`:                "did you mean gpu.count?",
		`rules { a = gpu.3.healthy }`:            "did you mean gpu.3.health?",
		`rules { a = hostname }`:                 "did you mean unique.hostname?",
		`rules { a = pci.display["10de"].cont }`: `did you mean pci.display["10de"].count?`,
		`rules { a = meta.rol }`:                 "did you mean meta.role?",
		`rules { a = check.dsk.ok }`:             "did you mean check.disk.ok?",
		`rules { a = rule.other }`:               "nothing in the config gives",
	} {
		_, report := build(text)
		got := strings.Join(report.Warnings(), "\n")
		if err := report.Err(); err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
	if _, report := build(`rules { a = gpu.7.model, b = network.link["bond0.7"].up, c = meta.zone, d = raid.ok }`); report.Err() != nil || report.Warnings() != nil {
		t.Errorf("sound names give %v and %q", report.Err(), report.Warnings())
	}
}
