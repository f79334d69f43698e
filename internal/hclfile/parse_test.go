package hclfile

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	hcl1 "github.com/hashicorp/hcl"
)

// flat decodes a whole file into dotted keys.
func flat(text string) (map[string]string, error) {
	var report Report
	got := map[string]string{}
	Flattened(func(entry Value) {
		if text, ok := entry.Text(); ok {
			got[entry.Key] = text
		}
	})(report.Parse("f", []byte(text)))
	return got, report.Err()
}

func TestSpellingsOfOneTree(t *testing.T) {
	want := map[string]string{"client.meta.a.b": "1.20", "client.meta.c": "true"}
	for name, text := range map[string]string{
		"quoted keys":     "client {\n meta {\n  \"a.b\" = \"1.20\"\n  \"c\" = \"true\"\n }\n}\n",
		"dotted keys":     "client {\n meta {\n  a.b = 1.20\n  c = true\n }\n}",
		"one line":        `client { meta { a.b = 1.20 c = true } }`,
		"no spaces":       `client{meta{a.b=1.20,c=true}}`,
		"commas":          `client { meta { a.b = 1.20, c = true, }, },`,
		"assigned":        `client = { meta = { a.b = 1.20, c = true } }`,
		"colons":          `client { meta = { "a.b": 1.20, c: true } }`,
		"label":           `client "meta" { a.b = 1.20, c = true }`,
		"bare label":      `client meta { a.b = 1.20, c = true }`,
		"quoted block":    `"client" "meta" { a.b = 1.20, c = true }`,
		"brace below":     "client\n{\n meta =\n {\n a.b =\n 1.20\n c = true } }",
		"repeated":        `client { meta { a.b = 0 c = true } } client { meta { a.b = 1.20 } }`,
		"list of blocks":  `client { meta = [{ a.b = 1.20 },, { c = true },] }`,
		"comments":        "# a \"\n// b {\n/* c\n${ */ client { meta { a.b /**/ = 1.20 # d\n c = true } } // e",
		"JSON":            `{"client": {"meta": {"a.b": 1.20, "c": true}}}`,
		"JSON commas":     `{"client": {"meta": {"a.b": 1.20, "c": true,},},}`,
		"JSON arrays":     `{"client": [{"meta": [{"a.b": "1.20"}, {"c": "true"}]}]}`,
		"JSON null":       `{"x": null, "client": {"meta": {"a.b": 1.20, "c": true, "c": null}}}`,
		"JSON, commented": "// managed\n" + `{"client": {"meta": {"a.b": 1.20, "c": true}}}`,
	} {
		got, err := flat(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v, diff:\n%s", name, err, diff)
		}
	}
}

func TestStringsMeanWhatTheyDoInHCL1(t *testing.T) {
	for _, literal := range []string{
		`""`, `"a\tb\n\"c\"\\"`, `"\u00e9 \U0001F600 \x41 \101 é"`, `"# no // comment /* here"`,
		`"${attr.kernel.name}"`, `"$${x}"`, `"${lower("A")} and ${a{b}c}"`, `"${a\nb}\n"`, `"${x:-\"y\"}"`,
		`"%{ if x }"`, `"100%{"`, `"%%{"`, `"$"`, `"%"`, `"~}"`, `"{{ GetInterfaceIP \"eth0\" }}"`,
		"<<EOF\nEOF", "<<EOF\n  a \"${\n\n%{ \\n # b\nEOF", "<<EOF\nEOFX\nEOF",
		"<<-EOF\n    a\n      b\n    EOF", "<<-EOF\n\t\ta\n\tEOF", "<<-EOF\na\n   b\n  EOF",
	} {
		text := "v = " + literal + "\nafter = \"x\"\n"
		var want map[string]string
		if err := hcl1.Decode(&want, text); err != nil {
			t.Fatalf("HCL 1 refuses %s: %v", literal, err)
		}
		got, err := flat(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v, diff:\n%s", literal, err, diff)
		}
	}
}

func TestValuesKeepTheirText(t *testing.T) {
	for text, want := range map[string]string{
		`v = -1`: "-1", `v = 0x1F`: "0x1F", `v = 007`: "007", `v = 1e+3`: "1e+3", `v = .5`: ".5",
		`v = 123456789012345678901234567890`: "123456789012345678901234567890",
		"v = <<EOF\na\nEOF":                  "a\n",
		"v = <<-EOF\n  a\n\n  b\n  EOF":      "a\n\nb\n",
		`{"v": "a\/b \ud83d\ude00"}`:         "a/b 😀",
		`{"w": "${", "v": "}"}`:              "}",
	} {
		if got, err := flat(text); err != nil || got["v"] != want {
			t.Errorf("%s: got %q, %v; want %q", text, got["v"], err, want)
		}
	}
}

func TestSyntaxErrorsGiveTheLineAndNeverTheText(t *testing.T) {
	for text, want := range map[string]string{
		"a {\n token = s3cret\n}":                   "f:2: a value is missing, or is text without quotes",
		"rule {\n a = s3cret == 1\n}":               "f:2: an expression cannot stand in this block; write rules {",
		"conditions \"C\" {\n require = !s3cret\n}": `f:2: an expression cannot stand in this block; write condition "NAME" {`,
		"condition {\n require = s3cret\n}":         `f:2: an expression cannot stand in this block; write condition "NAME" {`,
		"condition \"C\" {\n action = s3cret\n}":    "f:2: a value is missing, or is text without quotes",
		"a {\n token = 12-s3cret\n}":                "f:2: a value is missing, or is text without quotes",
		"a {\n token =\n s3cret = 1\n}":             "f:2: a value is missing",
		"a {\n token = \"s3cret\n b = \"c\"\n}":     "f:2: a string is not closed",
		"a {\n token = \"s3cret":                    "f:2: a string is not closed",
		"a {\n token = \"s3cret\\q\"\n}":            "f:2: a string holds an unknown escape",
		"a {\n token \"s3cret\"\n}":                 "f:2: a name has no value",
		"a {\n s3cret\n b = 1\n}":                   "f:2: a name has no value",
		"a {\n token = 's3cret'\n}":                 "f:2: only straight double quotes",
		"a {\n token = “s3cret”\n}":                 "f:2: only straight double quotes",
		"a {\n token =\u00a0\"s3cret\"\n}":          "f:2: a stray or invisible character",
		"a {\n token = \"s3cret\";\n}":              "f:2: a semicolon",
		"a {\n token = ${s3cret}\n}":                "f:2: expected a value",
		"a {\n token = <<EOF\ns3cret\n}":            "f:2: a heredoc is never closed",
		"```hcl\ns3cret":                            "f:1: a Markdown fence",
		"\n/* s3cret":                               "f:2: a comment is never closed",
		"\na {\n token = \"s3cret\"\n":              "f:2: this { is never closed",
		"a {\n token = [\"s3cret\",\n}":             "f:2: this [ is never closed",
		"a = [\n\"s3cret\"\n\"b\"]":                 "f:2: a list's item has no , or ]",
		"a = \"s3cret\"\n}":                         "f:2: this } closes nothing",
		"\n[\"s3cret\"]":                            "f:2: expected the name of a setting",
		"{\n\"token\" \"s3cret\"}":                  `f:2: a name has no value or block after it; write "name": "value"`,
		"{}\n\"s3cret\"":                            "f:2: text follows the closing }",
		"a = <<EOF\nb\nEOF\n/*\n*/ token = s3cret":  "f:5: a value is missing",
	} {
		_, err := flat(text)
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v; want %s", text, err, want)
		}
	}
}

func TestNestingLimit(t *testing.T) {
	for name, nest := range map[string]func(int) string{
		"blocks": func(n int) string { return strings.Repeat("a{", n) + strings.Repeat("}", n) },
		"lists":  func(n int) string { return "a=" + strings.Repeat("[", n) + strings.Repeat("]", n) },
		"labels": func(n int) string { return strings.Repeat("a ", n) + "{}" },
		"JSON":   func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) },
	} {
		for depth, refused := range map[int]bool{maxDepth: false, maxDepth + 1: true, 100_000: true} {
			var report Report
			report.Parse("f", []byte(nest(depth)))
			if got := strings.Contains(fmt.Sprint(report.Err()), "f:1: blocks and lists are nested more than 100 deep"); got != refused || !refused && report.Err() != nil {
				t.Errorf("%s, %d deep: %v", name, depth, report.Err())
			}
		}
	}
}

func TestAWindowMayEndAnywhere(t *testing.T) {
	const tail = "a.b = \"x, ${\"y\"} é\" /* c,\n{ */ h = <<EOF\n[,\nEOF\n# d, e\nn = -1.5e+3, m { k = true }\n"
	want, err := flat(tail)
	if err != nil || len(want) != 4 {
		t.Fatal(want, err)
	}
	for cut := range len(tail) + 1 {
		got, err := flat(strings.Repeat(" ", window-cut-1) + "\n" + tail + "bad = []")
		if diff := cmp.Diff(want, got); diff != "" || !strings.HasPrefix(fmt.Sprint(err), "f:8: bad must be") {
			t.Fatalf("cut at %d: error %v, diff:\n%s", cut, err, diff)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`a "b" { c.d = 1.20, e = ["f", { g = null }] }`, `{"a": [{"b": "\u00e9",},]}`,
		"a = <<-EOF\n ${b\n EOF\n", `a = "${b("c")} %{ \x41"`, "/* a */ # b\n// c", "a = [[[[", "\ufeffa = 1", "a\xd3", "\xff\xfea", "a\x00=\x001\x00",
	} {
		f.Add(seed)
	}
	located := regexp.MustCompile(`^(f:([1-9]\d*:| line \d+)|there are more) .+; .+$`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := flat(text); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !located.MatchString(line) {
					t.Errorf("not file:line: cause; suggestion: %q", line)
				}
			}
		}
	})
}
