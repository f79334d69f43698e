package hclfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// expressions returns each of a file's as "name line:column text".
func expressions(text string) (found []string, err error) {
	var report Report
	Flattened(func(entry Value) {
		if entry.kind == expression || entry.kind == template {
			e, _ := entry.Expression()
			found = append(found, fmt.Sprintf("%s %d:%d %s", entry.Key, e.Line, e.Column, e.Text))
		}
	})(report.Parse("f", []byte(text)))
	return found, report.Err()
}

func TestWhereAnExpressionEnds(t *testing.T) {
	long := "a" + strings.Repeat(" || a", 1500)
	for text, want := range map[string][]string{
		"rules {\n  a = x == 1 # }\n  b = y % 2 // ,\n}":         {"rules.a 2:7 x == 1", "rules.b 3:7 y % 2"},
		`rules { a = f(x, "}"), b = {k = 1}.k } name = "n"`:      {`rules.a 1:13 f(x, "}")`, "rules.b 1:28 {k = 1}.k"},
		`rules { a = 1 b.c = x "d" = y }`:                        {"rules.a 1:13 1", "rules.b.c 1:21 x", "rules.d 1:29 y"},
		"rules { a = (x &&\n y)\n b = x &&\n y\n c = x\n || y }": {"rules.a 1:13 (x &&\n y)", "rules.b 3:6 x &&\n y", "rules.c 5:6 x\n || y"},
		"rules { a = x ==\n b = 1 }":                             {"rules.a 1:13 x ==", "rules.b 2:6 1"},
		"rules { a = x = 1\n}":                                   {"rules.a 1:13 x = 1"},
		"rules { a = x /* \n } */ + 1\n b =\n 2 }":               {"rules.a 1:13 x /* \n } */ + 1", "rules.b 4:2 2"},
		`rules { a = "${f("/* }", "${"x"}")}", b = "é" c = 1 }`:  {`rules.a 1:13 "${f("/* }", "${"x"}")}"`, `rules.b 1:43 "é"`, "rules.c 1:51 1"},
		"\ufeffrules {\r\n a = x\r\n}\r\n":                       {"rules.a 2:6 x"},
		"rules { a = " + long + "\n b = 1 }":                     {"rules.a 1:13 " + long, "rules.b 2:6 1"},

		"condition \"C\" {\n message = <<E\n}\nE\n require = x\n action = \"cordon\" }": {"condition.C.message 2:12 <<E\n}\nE", "condition.C.require 5:12 x"},
		`condition = { C = { when: x ? y : z } }`:                                       {"condition.C.when 1:27 x ? y : z"},
		`{"rules": {"a": "${x == \"y\"}", "b": 1.0}}`:                                   {`rules.a 1:18 ${x == "y"}`, "rules.b 1:39 1.0"},
		`client { meta { rules { a = "x" } require = "y" } }`:                           nil,
	} {
		got, err := expressions(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%.80q: error %v, diff:\n%s", text, err, diff)
		}
	}
}

func TestAnExpressionThatIsMissingOrEndless(t *testing.T) {
	for text, want := range map[string]string{
		"rules {\n a =\n}":        "f:2:4: an expression is missing",
		"rules {\n a =\n b = 1 }": "f:2:4: an expression is missing",
		"rules { a =":             "f:1:11: an expression is missing",
		"rules {\n a = (x\n}\n":   "f:2:6: this ( is never closed",

		"rules { a = " + strings.Repeat("(", 1<<16):          "f:1:11: an expression runs on for more than 8 KiB",
		"rules { a = x" + strings.Repeat(" + x", 3000) + "}": "f:1:11: an expression runs on for more than 8 KiB",
	} {
		if _, err := expressions(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

// FuzzExpressionEnd has hcl/v2's own parser say where an expression ends. Whatever it takes
// as an attribute's whole value must be found whole, and must leave the rest of the file alone.
func FuzzExpressionEnd(f *testing.F) {
	for _, seed := range []string{
		`a == 1`, `f(a, "}")`, "(a\n&& b)", `"${"}"}"`, "<<E\n}\nE", `{a = 1, b = [2]}`, `a /* } */ ? b : c`, `[for k, v in a : k if v]`, `"%{ if a }#%{ endif }"`, `(`, `"`,
		`"` + strings.Repeat("x", 120) + `" /*` + strings.Repeat("\n}", 90) + `*/ + 1`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := expressions("rules {\na = " + text + "\nb = 2\n}\n")
		attribute := "a = " + text + "\n"
		file, problems := hclsyntax.ParseConfig([]byte(attribute), "", hcl.InitialPos)
		body := file.Body.(*hclsyntax.Body)
		if problems.HasErrors() || len(body.Attributes) != 1 || len(body.Blocks) > 0 || strings.ContainsAny(text, "\r\x00") || len(text) > MaxExpression {
			return
		}
		whole := body.Attributes["a"].SrcRange
		if err != nil || len(got) != 2 || !strings.HasSuffix(strings.TrimSpace(attribute[:whole.End.Byte]), strings.SplitN(got[0], " ", 3)[2]) || !strings.HasSuffix(got[1], ":5 2") {
			if !strings.Contains(fmt.Sprint(err), "UTF-8") {
				t.Errorf("%q gives %q and %v", text, got, err)
			}
		}
	})
}
