package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/setting"
)

// rolloutNode runs an agent's fleet and rollout code, on its own connection to etcd.
type rolloutNode struct {
	*fleet.Member
	dir     string
	manager *client.FingerprintManager
	worker  *rollout.Worker
	updates atomic.Int64 // that its watches brought
}

func startRolloutNode(cfg *setting.All, facts map[string]string) (*rolloutNode, error) {
	err := os.Mkdir(cfg.StateDir, 0o700)
	if err != nil {
		return nil, err
	}
	n := &rolloutNode{dir: cfg.StateDir, manager: client.NewFingerprintManager(nil)}
	if facts != nil {
		facts = maps.Clone(facts)
		facts["unique.hostname"], facts["bench.tenth"] = cfg.Name, cfg.Name[len(cfg.Name)-1:]
		setFacts(n.manager, facts)
	}
	if n.Member, err = fleet.Open(cfg, n.manager.Store(), hclog.NewNullLogger()); err != nil {
		return nil, err
	}
	if n.worker, err = rollout.OpenWorker(n.dir, n.manager.Store(), n, stoppedDaemon{}, hclog.NewNullLogger(), func() {}); err != nil {
		return nil, err
	}
	n.worker.Configure(cfg)
	return n, nil
}

func (n *rolloutNode) KV() kv.Store { return countedStore{n.Member.KV(), &n.updates} }

func (n *rolloutNode) close() {
	n.worker.Close()
	n.Close()
	n.manager.Close()
}

func (n *rolloutNode) watching() error {
	if n.updates.Load() < 2 {
		return fmt.Errorf("%s does not follow both the rollouts and its places", n.dir)
	}
	return nil
}

// completeOn asks the node itself, so that waiting costs etcd nothing.
func (n *rolloutNode) completeOn(config string) error {
	if text, _ := os.ReadFile(n.dir + "/packages/p/configured"); string(text) != config {
		return fmt.Errorf("%s has the config %q, not %q", n.dir, text, config)
	}
	result, err := n.worker.Fingerprint(context.Background())
	if state := result.Facts["package.p.state"]; err == nil && state != "complete" {
		err = fmt.Errorf("%s is %s", n.dir, state)
	}
	return err
}
