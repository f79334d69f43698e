package meta

import (
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
}

func TestMeta(t *testing.T) {
	cfg := setting.All{Datacenter: "dc1", Client: setting.Client{NodePool: "gpu", Meta: facts{"rack": "r12", "a.b": ""}}}
	testenv.CheckExactly(t, run(t, cfg), facts{"meta.rack": "r12", "meta.a.b": "", "node.pool": "gpu", "node.datacenter": "dc1"})
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckExactly(t, runOn(t, nil), facts{})
}
