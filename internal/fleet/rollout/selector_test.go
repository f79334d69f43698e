package rollout

import (
	"fmt"
	"strings"
	"testing"
)

func TestASelectorRefusesOperators(t *testing.T) {
	for selector, want := range map[string]string{
		`"os.version!" = "12"`:   "holds an operator",
		`"os.version!=12" = ""`:  "holds an operator",
		`"os.version" = "!=12"`:  "holds an operator",
		`"os.name" = "!debian"`:  "holds an operator",
		`"gpu.count" = ">= 8"`:   "holds an operator",
		`gpu { count = ">4" }`:   "holds an operator",
		`"os.version" != "12"`:   "a comparison cannot stand here",
		`gpu.count >= 8`:         "a comparison cannot stand here",
		`"meta.a" = "<none>"`:    "<nil>",
		`"meta.a" = "b=c, d!=e"`: "<nil>",
	} {
		_, err := Parse("p.hcl", []byte(`package "p" { version = "1.0.0", selector = { `+selector+` } }`))
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", selector, err, want)
		}
	}
}
