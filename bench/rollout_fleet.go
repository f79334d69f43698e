package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	packageText = `package "p" {
  version = "1.0.0"
  budget  = "10%%"
  files   = { "a.conf" = %q }
  %s
}`
	// copyingSteps leave a copy of the package's file, to show what they ran on.
	copyingSteps = `
  apply  { command = ["/bin/true"] }
  config { command = ["/bin/cp", "a.conf", "../configured"] }
`
	// nodeTimeout is long, since the node that is asked first may be admitted last.
	nodeTimeout = 10 * time.Minute
)

// rolloutFleet is simulated nodes on an etcd of their own.
type rolloutFleet struct {
	dir      string
	etcd     etcdCluster
	operator *kv.Etcd
	nodes    []*rolloutNode
}

// startRolloutFleet returns once every node has joined. The facts may be nil.
func startRolloutFleet(size int, facts map[string]string) (f *rolloutFleet, err error) {
	f = &rolloutFleet{}
	if f.dir, err = os.MkdirTemp(scratch, ""); err != nil {
		return nil, err
	}
	// Real nodes would each have a disk of their own.
	if err := syscall.Mount("tmpfs", f.dir, "tmpfs", 0, ""); err != nil {
		return nil, err
	}
	if f.etcd, err = startEtcd(1); err != nil {
		return nil, err
	}
	settings := setting.Fleet{Endpoints: f.etcd.endpoints, Prefix: "/whorl", LeaseTTL: leaseTTL, AllowRollouts: true}
	f.operator = kv.NewEtcd(settings)
	for number := range size {
		name := fmt.Sprintf("node%04d", number)
		node, err := startRolloutNode(&setting.All{Root: "/", Name: name, StateDir: filepath.Join(f.dir, name), Fleet: settings}, facts)
		if err != nil {
			return nil, err
		}
		f.nodes = append(f.nodes, node)
	}
	_, err = f.etcd.during(func() error { return f.awaitAll((*rolloutNode).watching) })
	return f, err
}

func (f *rolloutFleet) close() {
	for _, node := range f.nodes {
		node.close()
	}
	f.operator.Close()
	f.etcd.kill()
	_ = syscall.Unmount(f.dir, syscall.MNT_DETACH)
}

func (f *rolloutFleet) await(check func() error) error {
	for deadline := time.Now().Add(nodeTimeout); ; time.Sleep(5 * time.Millisecond) {
		if err := check(); err == nil {
			return nil
		} else if etcd := f.etcd.members[0]; etcd.hasExited() || time.Now().After(deadline) {
			return etcd.explain(err)
		}
	}
}

func (f *rolloutFleet) awaitAll(check func(*rolloutNode) error) error {
	for _, node := range f.nodes {
		if err := f.await(func() error { return check(node) }); err != nil {
			return err
		}
	}
	return nil
}

// checkNoLeaseExpired refuses the figures of a run in which nodes dropped out and joined again.
func (f *rolloutFleet) checkNoLeaseExpired() error {
	page, err := f.etcd.get("/metrics")
	if err == nil && !strings.Contains(page, "\netcd_debugging_server_lease_expired_total 0\n") {
		err = errors.New("nodes lost their leases, so this machine is too busy; run it on an idle one")
	}
	return err
}

// apply takes the content of the package's file, and its blocks.
func (f *rolloutFleet) apply(config, blocks string) error {
	spec, err := rollout.Parse("p.hcl", fmt.Appendf(nil, packageText, config, blocks))
	if err == nil {
		_, err = rollout.ApplySpec(context.Background(), f.operator, spec, false, false)
	}
	return err
}

// complete applies a package with [copyingSteps], and waits for every node.
func (f *rolloutFleet) complete(config, blocks string) error {
	if err := f.apply(config, blocks); err != nil {
		return err
	}
	return f.awaitAll(func(node *rolloutNode) error { return node.completeOn(config) })
}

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
		source := fingerprint.Func(func(context.Context) (fingerprint.Result, error) { return fingerprint.Result{Facts: facts}, nil })
		n.manager.Reload("bench", client.Plan{Sources: []client.Source{{Name: "machine", Fingerprinter: source}}})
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

func (stoppedDaemon) Reread(context.Context) error                  { return nil }
func (stoppedDaemon) Conditions() ([]rules.Status, <-chan struct{}) { return nil, nil }
