package rules

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
)

// machine has a stale source, dra, and a fact that gpu could not tell.
func machine() *client.Node {
	return &client.Node{
		Attributes: map[string]string{
			"gpu.count": "8", "gpu.cuda_version": "13.0", "gpu.0.model": "H100", "gpu.0.usable": "true", "gpu.1.usable": "false",
			"cpu.numcores": "16", "cpu.numcores.performance": "12", "cpu.features": "avx2,avx512f",
			"network.link.bond0.7.up": "true", "pci.display.10de.count": "8", "x.007": "bond", "x.1e5": "hex",
			"kernel.version": "6.10.3-1021-aws", "memory.totalbytes": "1099511627776", "meta.empty": "",
			"meta.code": `${upper("a")} %{ if true }`, "meta.huge": "1e999999999", "meta.tiny": "1e-99999", "dra.driver.a.healthy": "true",
		},
		Fingerprinters: map[string]client.Status{
			"dra": {State: client.StateStale, Error: "no answer", Prefixes: []string{"dra."}},
			"gpu": {State: client.StateOK, Unknown: []string{"gpu.healthy"}, Prefixes: []string{"gpu."}},
		},
	}
}

func evaluated(text string) string {
	e, err := ParseText(text)
	if err != nil {
		return "refused: " + err.Error()
	}
	result, err := e.Evaluate(machine())
	if err != nil {
		return "none: " + err.Error()
	}
	return result.Text
}

func TestValues(t *testing.T) {
	for text, want := range map[string]string{
		`gpu.count == 8`: "true", `gpu.count == "8"`: "true", `gpu.count == 8.0`: "false", `gpu.count != 7`: "true", `gpu.count == 4 * 2`: "true",
		`gpu.cuda_version == 13.0`: "true", `gpu.cuda_version == 13`: "false", `gpu.cuda_version >= 13`: "true", `-1.0 == "-1.0"`: "true",
		`gpu.0.usable == true`: "true", `!gpu.1.usable`: "true", `gpu[0].model`: "H100", `x.007`: "bond", `x.1e5`: "hex",
		`cpu.numcores - cpu.numcores.performance`: "4", `1 / 4`: "0.25", `0.1 + 0.2`: "0.3", `7 % 4`: "3",
		`network.link["bond0.7"].up`: "true", `pci.display["10de"].count`: "8",
		`memory.totalbytes >= 512 * 1024 * 1024 * 1024 ? "large" : "small"`: "large",
		`"${gpu.count} of 8"`: "8 of 8", `"%{ if gpu.0.usable }a%{ else }b%{ endif }"`: "a", `"%{ for x in [1, 2] }${x};%{ endfor }"`: "1;2;",
		`meta.code`: `${upper("a")} %{ if true }`, `"${meta.code}!"`: `${upper("a")} %{ if true }!`,

		`"a" != "a"`: "false", `meta.empty == ""`: "true", `"\u00e9" == "e\u0301"`: "true", `["a"] == "a"`: "false", `["a"] != ["a"]`: "false",

		`false && no.such`: "false", `no.such && false`: "false", `true || no.such`: "true", `no.such || true`: "true",
		`gpu.healthy && false`: "false", `dra.driver.a.healthy || true`: "true", `true ? 1 : no.such`: "1",
		`exists(no.such)`: "false", `exists(meta.empty)`: "true", `coalesce(no.such, other, 3)`: "3", `coalesce(meta.empty, "x")`: "",
		`has(cpu.features, "avx2")`: "true", `has(cpu.features, "avx")`: "false", `matches(gpu.0.model, "^H[12]")`: "true",
		`version(kernel.version, ">= 6.8")`: "true", `version(kernel.version, "> 6.10.3")`: "false", `version("v1.2", ">= 1.2.0, < 1.10")`: "true",
		`alltrue(facts("gpu.*.usable"))`: "false", `anytrue(facts("gpu.*.usable"))`: "true", `length(facts("gpu.*.usable"))`: "2", `length(facts("none.*"))`: "0",
		`[for k, v in facts("gpu.*.usable") : k if !v]`: "gpu.1.usable", `{for k, v in {a = 1} : upper(k) => v}`: `{"A":"1"}`,
		`contains([4, 8], gpu.count)`: "true", `max(1, gpu.count)`: "8", `max([1, 9]...)`: "9", `split(",", cpu.features)[1]`: "avx512f",
		`format("%03d", gpu.count)`: "008", `sum([1, gpu.count])`: "9", `length(distinct([1, "1", 2]))`: "2", `join("+", sort(["b", "a"]))`: "a+b",
		`lookup({H100 = "hopper"}, gpu.0.model, "other")`: "hopper", `alltrue([])`: "true", `length(values(facts("none.*")))`: "0",
	} {
		if got := evaluated(text); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestWhatHasNoValueOrIsRefused(t *testing.T) {
	doubled := `"0123456789abcdef"`
	for range 14 {
		doubled = "[for x in [" + doubled + `] : "${x}${x}${x}${x}"][0]`
	}
	for text, want := range map[string]string{
		`no.such == 8`: "none: it has no value: no.such is missing", `true && no.such`: "no.such is missing", `!no.such`: "no.such is missing",
		`no.such ? 1 : 1`: "no.such is missing", `"a${no.such}"`: "no.such is missing", `true ? null : 1`: "it is null",

		`gpu.healthy`: "could not tell: gpu.healthy is not known", `exists(gpu.healthy)`: "could not tell", `coalesce(gpu.healthy, true)`: "could not tell",
		`dra.driver.a.healthy`: "dra is stale: no answer", `exists(dra.driver.b.healthy)`: "dra is stale", `alltrue(facts("dra.*.healthy"))`: "dra is stale",
		`no.such && gpu.healthy`: "could not tell", `length(facts("gpu.h*"))`: "could not tell",

		`gpu.0.model > 1`: `none: expression:1:1: gpu.0.model is "H100", and not a number`, `true && gpu.count`: `1:9: gpu.count is "8", and not true or false`,
		`meta.huge > 1`: "not a number", `meta.tiny % 3`: "not a number", `tonumber(meta.huge)`: "too large", `1 / 0`: "divides by zero",
		`format("%999999999d", 1)`: "no width", `format("%f", meta.huge)`: "exponent", doubled: "more than 200000 steps",
		`version(gpu.0.model, ">= 1")`: "does not start with a version",

		`pci.display.10de.count`: `write pci.display["10de"].count`, `a.0.1 == 2`: `write a.0["1"]`, `kernel.version == 6.8.0`: `write "6.8.0"`,
		`gpu.count = 8`: "1:11: a single = compares nothing", `gpu.count ==`: "ends too soon", `(a`: "1:1: this ( is never closed", `a == 'b'`: "straight double quotes",
		"a ==\u00a08": "cannot stand outside quotes", `exist(a)`: `did you mean "exists"?`, `has(a)`: "give it 2", `exists("gpu.count")`: "exists(gpu.count)",
		`matches(a, "(")`: "missing closing )", `version(a, "~> 1")`: "no constraint", `facts(a)`: "plain quotes", `gpu[a].model`: "cannot be computed", `gpu.*.usable`: `facts("gpu.*.usable")`,
		`a and b`: "1:3: and is no operator; write &&", `(a OR b)`: "write ||", `not a`: "write !", `a in ["x"]`: "write contains(", `a => 8`: "write >=", `a =~ "x"`: "write matches(",
		`gpu.healthy;`: "remove the ;", `a > 512GiB`: "takes no unit", `${a}`: "only inside quotes", `matches(a, "\d")`: "double the backslash",
		`a != null`: "refused: expression:1:6: nothing compares with null", `a >= "6.8.0"`: `refused: expression:1:6: the operand is "6.8.0", and not a number`,
		strings.Repeat("(", 33) + "1" + strings.Repeat(")", 33): "nested more than 32", strings.Repeat("a || ", 2000) + "a": "longer than 8 KiB",
	} {
		if got := evaluated(text); !strings.Contains(got, want) || !strings.HasPrefix(got, "none: ") && !strings.HasPrefix(got, "refused: ") {
			t.Errorf("%.80s gives %.200q, want no value and %q", text, got, want)
		}
	}
}

// FuzzEvaluate checks that no expression panics, and that every refusal has its place.
func FuzzEvaluate(f *testing.F) {
	for _, seed := range []string{
		`gpu.count == 8 && !gpu.0.usable`, `[for k, v in facts("gpu.*") : "${k}=${v}" if v != ""]`, `{(gpu.count) = [1, 2][0]}["8"]`,
		`max([1]...) % pow(2, 3)`, `regex("(?P<a>H)(x)?", gpu.0.model)`, `"%{ for x in [] }%{ endfor }"`, `concat([1], [[2]])`, `a[true][null]`, "<<E\n${a}\nE",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := evaluated(text); strings.HasPrefix(got, "refused: ") && !strings.HasPrefix(got, "refused: expression:") {
			t.Errorf("%q is %s", text, got)
		}
	})
}

// The page evaluates a filter on each of 10,000 nodes. Through hcl/v2, this one takes 50 allocations.
func TestComparingTextIsCheap(t *testing.T) {
	e, err := ParseText(`gpu.0.model == "H100"`)
	if err != nil {
		t.Fatal(err)
	}
	node := &client.Node{Attributes: machine().Attributes}
	allocations := testing.AllocsPerRun(100, func() {
		if holds, err := e.Holds(node); !holds || err != nil {
			t.Errorf("it gave %t, %v", holds, err)
		}
	})
	if allocations > 20 {
		t.Errorf("it takes %.0f allocations", allocations)
	}
}

func TestAnExpressionOnOneLineHasNoComments(t *testing.T) {
	for text, want := range map[string]string{
		"(\n  a && # why\n  // more\n\n  b\r\n)": "( a && b )",
		"/* first */ a /* then */ || b # last":   "a || b",
		`a == "# text" && b == "/* text */"`:     `a == "# text" && b == "/* text */"`,
	} {
		if e, err := ParseText(text); err != nil || e.String() != want {
			t.Errorf("%q is shown as %q (%v), want %q", text, e, err, want)
		}
	}
}
