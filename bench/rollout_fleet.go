package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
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
	// joinWave is how many nodes join at once. With many thousands, etcd would not answer in time.
	joinWave = 250

	hugeFleet = 10_000
	// hugeLeaseTTL is long, since renewing so many leases at the default would take most of two cores.
	hugeLeaseTTL = 10 * time.Minute
)

// rolloutFleet is simulated nodes on an etcd of their own.
type rolloutFleet struct {
	dir      string
	unmount  func()
	etcd     etcdCluster
	operator *kv.Etcd
	nodes    []*rolloutNode
}

// startRolloutFleet returns once every node has joined. The facts may be nil.
func startRolloutFleet(size int, facts map[string]string) (f *rolloutFleet, err error) {
	f = &rolloutFleet{}
	if f.dir, f.unmount, err = newMemoryDir(); err != nil {
		return nil, err
	}
	if f.etcd, err = startEtcd(1); err != nil {
		return nil, err
	}
	settings := f.etcd.settings()
	settings.AllowRollouts = true
	if size >= hugeFleet {
		settings.LeaseTTL = hugeLeaseTTL
	}
	f.operator = kv.NewEtcd(settings)
	began := time.Now()
	for number := range size {
		name := fmt.Sprintf("node%04d", number)
		node, err := startRolloutNode(&setting.All{Root: "/", Name: name, StateDir: filepath.Join(f.dir, name), Fleet: settings}, facts)
		if err != nil {
			return nil, err
		}
		f.nodes = append(f.nodes, node)
		if len(f.nodes)%joinWave != 0 && len(f.nodes) < size {
			continue
		}
		if err := f.awaitAll((*rolloutNode).watching); err != nil {
			return nil, err
		}
		if size >= hugeFleet {
			fmt.Fprintf(os.Stderr, "bench: %d of %d nodes joined in %s\n", len(f.nodes), size, time.Since(began).Round(time.Second))
		}
	}
	time.Sleep(afterEvent)
	return f, nil
}

func (f *rolloutFleet) close() {
	for _, node := range f.nodes {
		node.close()
	}
	f.operator.Close()
	f.etcd.kill()
	f.unmount()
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
