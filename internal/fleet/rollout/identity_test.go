package rollout

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// expiring is a node that loses its identity with the write that begins its first step.
type expiring struct {
	*testNode
	kv.Store
	expired atomic.Bool
}

func (e *expiring) KV() kv.Store { return e }

func (e *expiring) Identity() (fleet.Identity, <-chan struct{}) {
	if e.expired.Load() {
		return fleet.Identity{}, nil
	}
	return e.identity, nil
}

func (e *expiring) Commit(ctx context.Context, guards []kv.Guard, ops ...kv.Op) (bool, error) {
	won, err := e.Store.Commit(ctx, guards, ops...)
	for _, op := range ops {
		if won && strings.Contains(string(op.Value), `"running":"apply"`) {
			e.expired.Store(true)
		}
	}
	return won, err
}

func TestAStepKnowsItsNodeThoughTheLeaseExpiresAsItBegins(t *testing.T) {
	store, manager := kv.NewLocal(), client.NewFingerprintManager(nil)
	t.Cleanup(manager.Close)
	lease, err := store.Grant(t.Context(), time.Minute)
	testenv.Must(t, err)
	n := &expiring{testNode: &testNode{identity: fleet.Identity{Name: "n", Lease: lease}}, Store: store}
	cfg := setting.All{Root: t.TempDir(), StateDir: t.TempDir(), Fleet: setting.Fleet{AllowRollouts: true}}
	worker, err := OpenWorker(cfg.StateDir, manager.Store(), n, n, hclog.NewNullLogger(), func() {})
	testenv.Must(t, err)
	t.Cleanup(worker.Close)
	worker.Configure(&cfg)

	spec := specWith("1.0.0", "a")
	spec.Steps[Apply] = Action{Command: []string{"/bin/sh", "-c", `echo "node=$WHORL_NODE"`}, Timeout: time.Minute}
	_, err = ApplySpec(t.Context(), store, spec, false, false)
	testenv.Must(t, err)
	var output []byte
	testenv.Eventually(t, "the step has run", func() bool {
		output, err = os.ReadFile(filepath.Join(packagesDir(cfg.StateDir), "p", "apply.log"))
		return err == nil
	})
	if string(output) != "node=n\n" || !n.expired.Load() {
		t.Errorf("the step printed %q, and the lease has expired: %t", output, n.expired.Load())
	}
}
