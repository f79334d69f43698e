package nfd

import (
	"maps"
	"path/filepath"
	"testing"

	"github.com/whorl-agent/whorl/internal/publish/label"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzNFDFileRoundTrip(f *testing.F) {
	testenv.AddFacts(f)
	path := filepath.Join(f.TempDir(), "features")
	f.Fuzz(func(t *testing.T, key, value string) {
		nfd := &nfdTarget{Mapping: label.Mapping{Domain: "whorl.node"}, path: path}
		want := map[string]string{nfd.Name("k" + key): nfd.Value(value)}
		testenv.Must(t, nfd.Write(t.Context(), nil, want))
		if got, err := nfd.Held(t.Context()); err != nil || nfd.foreign || !maps.Equal(got, want) {
			t.Fatalf("%q is read as %q, %v", want, got, err)
		}
	})
}
