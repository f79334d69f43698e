package external

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

var readable = map[string]struct {
	output   string
	want     facts
	warnings []string
}{
	"nothing":       {output: "", want: facts{}},
	"only comments": {output: "\n # none\n", want: facts{}},
	"lines": {
		output: "# head\n\n a = 1 \nb.c=x=y\nempty=\nexport d=two words\ne=#1#2\nexport=f\n/dev/sda.größe=2",
		want:   facts{"p.a": "1", "p.b.c": "x=y", "p.empty": "", "p.d": "two words", "p.e": "#1#2", "p.export": "f", "p./dev/sda.größe": "2"},
	},
	"quotes": {
		output: `a=" x "` + "\n" + `b='$(id) \'` + "\n" + `c="say \"hi\" \\ \n" # note` + "\n" + `d="x","y"` + "\n" + `e=3.5"` + "\n" + `f=""`,
		want:   facts{"p.a": " x ", "p.b": `$(id) \`, "p.c": `say "hi" \ \n`, "p.d": `"x","y"`, "p.e": `3.5"`, "p.f": ""},
	},
	"a comment or not": {
		output:   "a=r12 # checked\nb= #none\nc='Slot #3'",
		want:     facts{"p.a": "r12 # checked", "p.b": "#none", "p.c": "Slot #3"},
		warnings: []string{`line 1: the value of "a" keeps its "#"`, `line 2: the value of "b" keeps its "#"`},
	},
	"Windows text": {output: "\ufeffa=1\r\nb=2\r\n", want: facts{"p.a": "1", "p.b": "2"}},
	"UTF-16":       {output: "\xff\xfe{\x00\"\x00a\x00\"\x00:\x001\x00}\x00", want: facts{"p.a": "1"}},
	"stray bytes in lines": {
		output: "a=1\nb=caf\xe9\n\xff\nc\x00=2\nd=\"x\"\xff\ne=3",
		want:   facts{"p.a": "1", "p.b": "caf\uFFFD", "p.e": "3"}, warnings: []string{"line 2 is not UTF-8"},
	},
	"stray bytes in JSON": {
		output: "\xff{\"a\": 1,\xff \"b\": \"\\\"caf\xe9\"}\x00",
		want:   facts{"p.a": "1", "p.b": "\"caf\uFFFD"}, warnings: []string{"line 1 is not UTF-8"},
	},
	"others' keys": {
		output: "cpu.arch=z\nunique.hostname=h\nunique=u\np.a=1",
		want:   facts{"p.cpu.arch": "z", "unique.p.hostname": "h", "p.unique": "u", "p.p.a": "1"},
	},
	"repeats":      {output: "a=1\na=1\na=2", want: facts{"p.a": "2"}, warnings: []string{`line 3: "a" is printed again`}},
	"empty object": {output: " {}\n", want: facts{}},
	"object": {
		output: `{"s": " a\nb", "n": 1.10, "big": 18446744073709551617, "e": 1E3, "t": true, "no": null, "o": {"p": {"q": "}"}, "r": {}}, "unique": {"id": 7}}`,
		want:   facts{"p.s": " a\nb", "p.n": "1.10", "p.big": "18446744073709551617", "p.e": "1E3", "p.t": "true", "p.o.p.q": "}", "unique.p.id": "7"},
	},
	"arrays": {
		output: `{"a": ["]", 2.0, null, false], "none": [], "o": [{"k": 1}, null, "x", [1, 2]]}`,
		want:   facts{"p.a": "],2.0,false", "p.none": "", "p.o.0.k": "1", "p.o.2": "x", "p.o.3": "1,2"},
	},
	"repeats by flattening": {output: "{\"a.b\": 1,\n\"a\": {\"b\": 2}}", want: facts{"p.a.b": "2"}, warnings: []string{`line 2: "a.b" is printed again`}},
	"odd JSON keys": {
		output:   "{\"Model Name\": 1,\n\"\": 2,\n\"unique\": {\"\": 3},\n\"\\u001b[2J\": 4, \"ok\": 5}",
		want:     facts{"p.ok": "5"},
		warnings: []string{`line 1: "Model Name" is left out`, `line 2: "" is left out`, `line 3: "unique." is left out`, `line 4: "\x1b[2J" is left out`},
	},
}

func TestReadableOutput(t *testing.T) {
	for name, c := range readable {
		t.Run(name, func(t *testing.T) {
			got, err := parse("p", []byte(c.output))
			testenv.Must(t, err)
			if diff := cmp.Diff(c.want, got.Facts); diff != "" {
				t.Error(diff)
			}
			if len(got.Warnings) != len(c.warnings) {
				t.Fatalf("warnings %q, want %q", got.Warnings, c.warnings)
			}
			for i, want := range c.warnings {
				if !strings.HasPrefix(got.Warnings[i], want) {
					t.Errorf("warning %q, want %q", got.Warnings[i], want)
				}
			}
		})
	}
}

var garbage = map[string]string{
	"a=1\n\nSegmentation fault": `line 3: "Segmentation fault" is not key=value`,
	"error: no card at slot=2":  `line 1: "error: no card at slot" is not a key`,
	"=1":                        `line 1: "" is not a key`,
	"a..b=1":                    `line 1: "a..b" is not a key`,
	"a=\"one\ntwo\"":            `line 1: the value of "a" has no closing quote`,
	"\n\xff":                    "line 2 is not UTF-8",
	"a\x00=\x001\x00":           "line 1 is not UTF-8",
	"\x1b[31mred":               `line 1: "\x1b[31mred" is not key=value`,
	`["a"]`:                     "or one JSON object",
	"Checking\n{}":              `line 1: "Checking" is not key=value`,
	"{\n\"a\": 1,\n}":           "line 3: invalid character '}'",
	"{\n\"a\": 1\n":             "line 2: unexpected end of JSON input",
	"{}\n{}":                    "line 2: invalid character '{' after top-level value",
	strings.Repeat("é", 500):    `line 1: "` + strings.Repeat("é", 60) + `"... is not`,
}

func TestGarbageNamesTheLineAndCause(t *testing.T) {
	for output, want := range garbage {
		got, err := parse("p", []byte(output))
		if err == nil || !strings.Contains(err.Error(), want) || got.Facts != nil {
			t.Errorf("%q gives %v and %v, want the error %q", output, got.Facts, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	for want, c := range map[string]struct {
		limit  int
		output func(size int) string
	}{
		"limit of 512 bytes": {maxKey, func(n int) string { return strings.Repeat("k", n) + "=1" }},
		"limit of 64 KiB":    {maxValue, func(n int) string { return "k=" + strings.Repeat("v", n) }},
		"limit of 32":        {maxNesting, func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }},
		"limit of 10000 facts": {maxFacts, func(n int) string {
			return `{"a": [` + strings.Repeat("[],", n-1) + "[]]}"
		}},
	} {
		if _, err := parse("p", []byte(c.output(c.limit))); err != nil {
			t.Errorf("at the %s: %v", want, err)
		}
		if _, err := parse("p", []byte(c.output(c.limit+1))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("past the %s: %v", want, err)
		}
	}
}

func TestWarningsAreCapped(t *testing.T) {
	got, err := parse("p", []byte(strings.Repeat("a=1\na=2\n", 50)))
	testenv.Must(t, err)
	if len(got.Warnings) != maxWarnings+1 || got.Warnings[maxWarnings] != "and 89 more" {
		t.Errorf("warnings: %q", got.Warnings)
	}
}

func TestTheProgramGetsItsArgumentsAndTheRoot(t *testing.T) {
	t.Setenv("WHORL_ROOT", "inherited")
	t.Setenv("SITE", "north")
	program := testenv.Script(t, t.TempDir()+"/plugin", `echo "root=$WHORL_ROOT"; echo "site=$SITE"; echo "arg=$1"; echo chatter >&2`)
	f, err := Plugin("p", []string{program, "$(id) *"}, 0).New(&setting.Source{All: &setting.All{Root: "/host"}})
	testenv.Must(t, err)
	got, err := f.Fingerprint(t.Context())
	testenv.Must(t, err)
	if diff := cmp.Diff(facts{"p.root": "/host", "p.site": "north", "p.arg": "$(id) *"}, got.Facts); diff != "" || got.Warnings != nil {
		t.Error(diff, got.Warnings)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range readable {
		f.Add([]byte(c.output))
	}
	for output := range garbage {
		f.Add([]byte(output))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		got, err := parse("p", output)
		if err != nil {
			if message := err.Error(); !strings.HasPrefix(message, "line ") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		printed := facts{}
		for key, value := range got.Facts {
			rest, owned := strings.CutPrefix(key, "p.")
			if unique, found := strings.CutPrefix(key, "unique.p."); found {
				rest, owned = fmt.Sprint("unique.", unique), true
			}
			if !owned || !validKey(rest) || !utf8.ValidString(value) {
				t.Fatalf("fact %q = %q", key, value)
			}
			printed[rest] = value
		}
		// Whatever facts one output gives, a flat object gives the same.
		flat, err := json.Marshal(printed)
		testenv.Must(t, err)
		again, err := parse("p", flat)
		testenv.Must(t, err)
		if diff := cmp.Diff(got.Facts, again.Facts); diff != "" {
			t.Fatal(diff)
		}
	})
}
