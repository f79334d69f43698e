package main

import (
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// module writes a module with one test.
func module(t *testing.T, body string) string {
	return testenv.Tree(t, map[string]string{
		"go.mod":    "module m\n\ngo 1.26.0\n",
		"m_test.go": "package m\n\nimport \"testing\"\n\nfunc TestM(t *testing.T) {\n" + body + "\n}\n",
	})
}

func TestRun(t *testing.T) {
	const skips = `t.Run("sub", func(t *testing.T) { t.Log("not this"); t.Skip("no oven; buy one") })`
	for name, c := range map[string]struct {
		bodies       []string
		flag         string
		forbidSkips  bool
		ok           bool
		says, totals string
	}{
		"skips are grouped across modules": {bodies: []string{skips, skips}, ok: true,
			says: "Skipped 2: no oven\n  To run them: buy one\n    m TestM/sub\n", totals: "2 passed, 0 failed, 2 skipped"},
		"a forbidden skip": {bodies: []string{skips}, forbidSkips: true, says: "a skip fails the run", totals: "1 passed, 0 failed, 1 skipped"},
		"a failure":        {bodies: []string{`t.Error("burnt")`, skips}, says: "burnt", totals: "1 passed, 1 failed, 1 skipped"},
		"a build error":    {bodies: []string{"oven()"}, says: "undefined: oven", totals: "0 passed, 1 failed, 0 skipped"},
		"a timeout":        {bodies: []string{"select {}"}, flag: "-timeout=1s", says: "test timed out", totals: "0 passed, 1 failed, 0 skipped"},
		"a bad flag":       {bodies: []string{skips}, flag: "-count=x", says: "go test in", totals: "0 passed, 1 failed, 0 skipped"},
	} {
		t.Run(name, func(t *testing.T) {
			var modules []string
			for _, body := range c.bodies {
				modules = append(modules, module(t, body))
			}
			var out strings.Builder
			ok := run(&out, modules, strings.Fields("-vet=off "+c.flag+" ./..."), c.forbidSkips)
			if text := out.String(); ok != c.ok || !strings.Contains(text, c.says) || !strings.HasSuffix(text, "\n"+c.totals+"\n") {
				t.Errorf("passed = %t, want %t with %q and %q:\n%s", ok, c.ok, c.says, c.totals, text)
			}
		})
	}
}
