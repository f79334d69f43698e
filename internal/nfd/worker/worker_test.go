package worker

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// plainX86 stands in for the CPUID instruction, whose answers the corpus leaves out.
func plainX86(c Config) Config {
	c.cache.processor = &processor{x86: true, rdt: map[string]string{}, security: map[string]string{}}
	return c
}

func read(t *testing.T, root string, c Config) Machine {
	t.Helper()
	m, err := Read(t.Context(), root, "node", c)
	testenv.Must(t, err)
	return m
}

func recorded[T any](t *testing.T, dir, name string) (value T) {
	t.Helper()
	testenv.Must(t, json.Unmarshal([]byte(testenv.Read(t, testenv.Shared(t, "corpus", "nfd", dir, name+".json"))), &value))
	return value
}

func TestCorpus(t *testing.T) {
	ignored := strings.Fields(testenv.Read(t, testenv.Shared(t, "corpus", "nfd", "expected", "IGNORE")))
	configs := map[string]string{"default": "", "gpu-operator": testenv.Shared(t, "corpus", "nfd", "worker", "gpu-operator.conf")}
	for _, name := range []string{"gpu-server", "homelab", "intel-server"} {
		root := testenv.NFDMachine(t, name)
		for variant, file := range configs {
			t.Run(name+"/"+variant, func(t *testing.T) {
				c, err := LoadConfig(file)
				testenv.Must(t, err)
				m, err := Read(t.Context(), root, name, plainX86(c))
				testenv.Must(t, err)

				delete(m.Features.Flags, "cpu.cpuid")
				delete(m.Features.Attributes, "cpu.rdt")
				delete(m.Features.Attributes, "cpu.sst")
				if diff := cmp.Diff(recorded[nfd.Features](t, "features", name), m.Features); diff != "" {
					t.Errorf("features (-NFD +whorl):\n%s", diff)
				}

				// The master adds the default prefix, and refuses Kubernetes' own.
				onNode := map[string]string{}
				for label, value := range m.Labels {
					if !strings.Contains(label, "/") {
						label = labelPrefix + label
						if _, taken := m.Labels[label]; taken {
							continue
						}
					}
					onNode[label] = value
				}
				maps.DeleteFunc(onNode, func(label, _ string) bool {
					return strings.HasPrefix(label, "kubernetes.io/") || strings.HasPrefix(label, "node-role.") ||
						slices.ContainsFunc(ignored, func(glob string) bool { is, _ := path.Match(glob, label); return is })
				})
				if diff := cmp.Diff(recorded[nfd.Outputs](t, "expected", name+"."+variant).Labels, onNode); diff != "" {
					t.Errorf("labels (-NFD +whorl):\n%s", diff)
				}
			})
		}
	}
}
