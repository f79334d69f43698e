package file

import (
	"maps"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzEnvFileRoundTrip(f *testing.F) {
	testenv.AddFacts(f)
	f.Fuzz(func(t *testing.T, key, value string) {
		env := file{env: true}
		want := map[string]string{env.Name(key): env.Value(value), "Z": "z"}
		data := env.render(want)
		if got := env.parse(data); !maps.Equal(got, want) || strings.Count(string(data), "\n") != len(want) {
			t.Fatalf("%q is written as %q, and read as %q", want, data, got)
		}
	})
}
