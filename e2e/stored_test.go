package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// Each folder of testdata/stored holds what one format version wrote for this
// config: the state_dir of a fleet of one, and that of a node on etcd with etcd's
// keys. Never edit one: a later whorl must open it as it is.
func TestStoredFormatsStillOpen(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	// The stored paths are under /run, which is this test's own from here on.
	testenv.Must(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	fixtures, _ := filepath.Glob("testdata/stored/*/*/state")
	if len(fixtures) < 2 {
		t.Fatalf("fixtures: %q", fixtures)
	}
	for _, state := range fixtures {
		fixture := filepath.Dir(state)
		t.Run(fixture, func(t *testing.T) {
			m := &machine{t: t, dir: "/run/stored"}
			m.remove("")
			testenv.Must(t, os.CopyFS(m.dir, os.DirFS(fixture)))
			m.write("whorl.d/00.hcl", testenv.Read(t, "testdata/stored/whorl.hcl"))
			if keys := m.read("etcd.json"); keys != "" {
				etcd := startEtcd(t, 1)
				m.configure(`fleet { ` + etcd.settings() + ` }`)
				var records map[string]string
				testenv.Must(t, json.Unmarshal([]byte(keys), &records))
				for key, value := range records {
					testenv.Must(t, exec.Command(testenv.Program(t, "etcdctl"), "--endpoints", etcd[0].url, "put", key, value).Run())
				}
			}

			a := m.start()
			a.expect("package.p.state=complete", "package.p.version=1.0.0", "imex.peers=192.0.2.1", "daemon.d.state=running")
			if index, racks := a.node().Index, a.changesTo("meta.rack", 0); index <= 1000 || !slices.Equal(racks, []string{"old", "new"}) {
				t.Errorf("index %d, with the history %q", index, racks)
			}
			m.whorl(0, "rollout", "status").prints("p 1.0.0 (revision 2, budget 1): 1 of 1 complete")
			m.whorl(0, "fleet", "nodes", "meta.rack=new").prints("stored")
			contains(t, m.read("hosts"), "192.0.2.1\twhorl-imex-0001") // its slot, though another is free
			m.awaitFile("published.json", "")                          // its block is no longer in the config
			if a.stop(); strings.Contains(a.stderr.String(), "corrupt") || strings.Contains(a.stderr.String(), "running a step") {
				t.Error("something was set aside, or a step ran again")
			}
		})
	}
}
