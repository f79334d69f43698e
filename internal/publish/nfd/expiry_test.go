package nfd

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestWhenTheFileIsDueForRenewal(t *testing.T) {
	const hour = expiry(time.Hour)
	in := func(left time.Duration) string {
		return "# +expiry-time=" + time.Now().Add(left).Format(time.RFC3339) + "\n"
	}
	for name, c := range map[string]struct {
		setting   expiry
		directive string
		due       bool
	}{
		"just written":      {hour, hour.line(), false},
		"over half is left": {hour, in(40 * time.Minute), false},
		"less is left":      {hour, in(29 * time.Minute), true},
		"lapsed":            {hour, in(-time.Hour), true},
		"shortened":         {hour, in(2 * time.Hour), true},
		"damaged":           {hour, "# +expiry-time=soon\n", true},
		"turned on":         {hour, "", true},
		"turned off":        {0, in(time.Hour), true},
		"off":               {0, "", false},
	} {
		path := testenv.Write(t, filepath.Join(t.TempDir(), "whorl"), nfdHeader+c.directive+"a/b=1\n")
		held, err := newNFD(block{Path: path, ExpireAfter: c.setting}).Held(t.Context())
		if due := !maps.Equal(held, map[string]string{"a/b": "1"}); err != nil || due != c.due || held["a/b"] != "1" {
			t.Errorf("%s: held %q, %v", name, held, err)
		}
	}
	if held, err := newNFD(block{Path: filepath.Join(t.TempDir(), "none"), ExpireAfter: hour}).Held(t.Context()); err != nil || len(held) > 0 {
		t.Errorf("with no file: held %q, %v", held, err)
	}
}

func TestTheDirectiveCountsTowardsTheFilesLimit(t *testing.T) {
	want := map[string]string{"a": strings.Repeat("x", nfdMaxSize-len(nfdHeader)-len("a=\n"))}
	if without, with := (&nfdTarget{}).Prune(want), (&nfdTarget{expiry: expiry(time.Hour)}).Prune(want); len(without) != 0 || len(with) != 1 {
		t.Errorf("%d lines are left out without the directive, and %d with it", len(without), len(with))
	}
}
