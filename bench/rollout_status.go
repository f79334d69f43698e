package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
)

// measureStatus reads the high-water mark of one agent's memory, so each row includes those before it.
func measureStatus(b *bench) error {
	f, err := b.startStoredFleet("operator")
	if err != nil {
		return err
	}
	defer f.close()
	w := f.agent
	if err := f.etcd.putRollout(); err != nil {
		return err
	}

	b.table("After", "The agent's peak, MiB", "Target", "Result")
	for _, step := range []struct{ command, perNode string }{
		{"rollout status", "\n  listed-"},
		{"rollout status -json", `"name": "listed-`},
	} {
		out, _ := exec.Command(b.whorl, append(strings.Fields(step.command), "-address", "unix://"+w.socket)...).CombinedOutput()
		if got := bytes.Count(out, []byte(step.perNode)); got != listedNodes {
			return fmt.Errorf("%s named %d nodes, and ended with: %s", step.command, got, out[max(0, len(out)-500):])
		}
		peak, err := w.memory("VmHWM")
		if err != nil {
			return err
		}
		b.row("`whorl "+step.command+"`", figure(peak/(1<<20)), fmt.Sprint("at most ", maxListingMiB), b.judge(step.command, peak <= maxListingMiB<<20))
	}
	return nil
}

// putRollout gives the nodes of putRecords a package. A tenth are failing, with as much output as a node shares.
func (c etcdCluster) putRollout() error {
	ctx, store := context.Background(), kv.NewEtcd(c.settings())
	defer store.Close()
	spec, err := rollout.Parse("p.hcl", fmt.Appendf(nil, packageText, "one", copyingSteps))
	if err != nil {
		return err
	}
	if _, err := rollout.ApplySpec(ctx, store, spec, false, false); err != nil {
		return err
	}
	var ops []kv.Op
	for number := range listedNodes {
		p := rollout.Progress{Version: "1.0.0", Revision: 1, Stage: rollout.Config, State: api.RolloutComplete, Started: true, Installed: "1.0.0", Runs: 2}
		if number%10 == 0 {
			p.State, p.Working = api.RolloutErroring, true
			p.Failure = rollout.Failure{Step: rollout.Config, Count: 1, Error: "exit status 1", Output: strings.Repeat("x", 4<<10)}
		}
		ops = append(ops, kv.Put(fmt.Sprint("progress/p/listed-", number), p, 0))
	}
	return c.commit(ops)
}
