package rule

import (
	"encoding/json"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func readCorpus(t testing.TB, elem ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(testenv.Shared(t, append([]string{"corpus", "nfd"}, elem...)...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func corpusJSON[T any](t testing.TB, elem ...string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal(readCorpus(t, elem...), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// corpusObjects parses a directory of rules, each file as save rewrites it.
func corpusObjects(t testing.TB, dir string, save func(string) string) []Object {
	t.Helper()
	files, _ := filepath.Glob(testenv.Shared(t, "corpus", "nfd", "rules", dir, "*.yaml"))
	var all []Object
	for _, file := range files {
		objects, warnings, err := ParseObjects(file, []byte(save(string(readCorpus(t, "rules", dir, filepath.Base(file))))))
		if err != nil || len(warnings) > 0 {
			t.Fatal(err, warnings)
		}
		all = append(all, objects...)
	}
	return all
}

func checkCorpus(t *testing.T, save func(string) string) {
	globs := strings.Fields(string(readCorpus(t, "expected", "IGNORE")))
	ignored := func(name, _ string) bool {
		return slices.ContainsFunc(globs, func(glob string) bool { ok, _ := path.Match(glob, name); return ok })
	}
	for _, dir := range []string{"language", "vendors"} {
		objects := corpusObjects(t, dir, save)
		for _, machine := range []string{"gpu-server", "homelab", "intel-server"} {
			features := corpusJSON[nfd.Features](t, "features", machine+".json")
			labels := corpusJSON[nfd.Outputs](t, "expected", machine+".default.json").Labels
			got, _, err := Run(t.Context(), objects, features, labels)
			if err != nil {
				t.Fatal(err)
			}
			maps.DeleteFunc(got.Labels, ignored)
			maps.DeleteFunc(got.Resources, ignored)
			got.Taints = slices.DeleteFunc(got.Taints, func(taint nfd.Taint) bool { return ignored(taint.Key, "") })
			if diff := cmp.Diff(corpusJSON[nfd.Outputs](t, "expected", machine+"."+dir+".json"), got); diff != "" {
				t.Errorf("%s with %s (-NFD +whorl):\n%s", machine, dir, diff)
			}
			if diff := cmp.Diff(corpusJSON[nfd.Features](t, "features", machine+".json"), features); diff != "" {
				t.Errorf("Run changed the features of %s:\n%s", machine, diff)
			}
		}
	}
}

func TestCorpus(t *testing.T) {
	checkCorpus(t, func(text string) string { return text })
}
