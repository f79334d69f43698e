package client

import (
	"strconv"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
)

func TestOversizedResults(t *testing.T) {
	many := facts{}
	for i := range 250_001 {
		many[strconv.Itoa(i)] = ""
	}
	full := strings.Repeat("x", 16<<20)
	for want, result := range map[string]fingerprint.Result{
		"":                      {Facts: facts{"k": full[1:]}},
		"limit of 250000 facts": {Facts: many},
		"limit of 16 MiB":       {Facts: facts{"k": full}},
		"16 MiB; report less":   {Warnings: []string{full, "x"}},
	} {
		if err := oversized(result); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
