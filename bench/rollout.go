package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	smallFleet, largeFleet = 100, 1000
	// A count may grow a little more than the fleet, through races that are lost. Time
	// gets more room, since all the nodes share this machine.
	countGrowth, timeGrowth = 12, 15
)

// packageText has a config step that leaves a copy of its file, to show what it ran on.
const packageText = `package "p" {
  version = "1.0.0"
  budget  = "10%%"
  files   = { "a.conf" = %q }
  apply  { command = ["/bin/true"] }
  config { command = ["/bin/cp", "a.conf", "../configured"] }
}`

// change is one apply. A node should get an event for each write of the rollout, and of getting
// and leaving its own place.
type change struct {
	name, config  string
	eventsPerNode int
}

func changes() []change { return []change{{"Install", "one", 3}, {"Config update", "two", 4}} }

type rolloutCost struct {
	traffic
	took                time.Duration
	reads, transactions float64
}

func measureRollout(b *bench) error {
	if path, _ := exec.LookPath("etcd"); path == "" {
		b.printf("\nNot measured: etcd is not on PATH. %s\n", howToGet)
		return nil
	}
	costs := map[int][]rolloutCost{}
	b.table("Nodes", "Change", "Seconds", "Reads", "Transactions", "Watch events", "kB in", "kB out", "Target", "Result")
	for _, size := range []int{smallFleet, largeFleet} {
		var err error
		if costs[size], err = rollOut(size); err != nil {
			return fmt.Errorf("%d nodes: %w", size, err)
		}
		for i, change := range changes() {
			c := costs[size][i]
			b.row(fmt.Sprint(size), change.name, figure(c.took.Seconds()), fmt.Sprint(c.reads), fmt.Sprint(c.transactions), fmt.Sprint(c.events),
				figure(c.bytesIn/1000), figure(c.bytesOut/1000), fmt.Sprintf("at most %d events a node", change.eventsPerNode),
				b.judge(fmt.Sprintf("%s wakes no bystander, %d nodes", change.name, size), c.events > 0 && c.events <= float64(size*change.eventsPerNode)))
		}
	}

	b.table("Change", "Measure", fmt.Sprintf("%d ÷ %d nodes", largeFleet, smallFleet), "Target", "Result")
	for i, change := range changes() {
		small, large := costs[smallFleet][i], costs[largeFleet][i]
		row := func(measure string, growth, limit float64) {
			b.row(change.name, measure, figure(growth)+"×", fmt.Sprintf("at most %g×", limit), b.judge(change.name+": "+measure, growth <= limit))
		}
		row("Time", large.took.Seconds()/small.took.Seconds(), timeGrowth)
		row("Reads and transactions", (large.reads+large.transactions)/(small.reads+small.transactions), countGrowth)
		row("Watch events", large.events/small.events, countGrowth)
	}
	return nil
}

// rollOut takes a new fleet through the changes.
func rollOut(size int) ([]rolloutCost, error) {
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return nil, err
	}
	// Real nodes would each have a disk of their own.
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }()
	etcd, err := startEtcd(1)
	if err != nil {
		return nil, err
	}
	defer etcd.kill()
	settings := setting.Fleet{Endpoints: etcd.endpoints, Prefix: "/whorl", LeaseTTL: leaseTTL, AllowRollouts: true}
	operator := kv.NewEtcd(settings)
	defer operator.Close()

	var nodes []*rolloutNode
	defer func() {
		for _, node := range nodes {
			node.close()
		}
	}()
	for number := range size {
		name := fmt.Sprintf("node%04d", number)
		node, err := startRolloutNode(&setting.All{Root: "/", Name: name, StateDir: filepath.Join(dir, name), Fleet: settings})
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	awaitAll := func(check func(*rolloutNode) error) error {
		for _, node := range nodes {
			if err := etcd.members[0].until(func() error { return check(node) }); err != nil {
				return err
			}
		}
		return nil
	}
	if _, err := etcd.during(func() error { return awaitAll((*rolloutNode).watching) }); err != nil {
		return nil, err
	}

	var costs []rolloutCost
	for _, change := range changes() {
		spec, err := rollout.Parse("p.hcl", fmt.Appendf(nil, packageText, change.config))
		if err != nil {
			return nil, err
		}
		cost, err := etcd.costOf(func() error {
			if _, err := rollout.ApplySpec(context.Background(), operator, spec, false, false); err != nil {
				return err
			}
			return awaitAll(func(node *rolloutNode) error { return node.completeOn(change.config) })
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", change.name, err)
		}
		costs = append(costs, cost)
	}
	return costs, nil
}

func (c etcdCluster) costOf(event func() error) (cost rolloutCost, err error) {
	reads, transactions, err := c.requests()
	if err != nil {
		return cost, err
	}
	cost.traffic, err = c.during(func() error {
		began := time.Now()
		defer func() { cost.took = time.Since(began) }()
		return event()
	})
	if err != nil {
		return cost, err
	}
	cost.reads, cost.transactions, err = c.requests()
	cost.reads, cost.transactions = cost.reads-reads, cost.transactions-transactions
	return cost, err
}

// requests counts calls, so a transaction whose guards failed counts too.
func (c etcdCluster) requests() (reads, transactions float64, err error) {
	page, err := c.get("/metrics")
	if err != nil {
		return 0, 0, err
	}
	for method, counter := range map[string]*float64{"Range": &reads, "Txn": &transactions} {
		name := fmt.Sprintf(`grpc_server_started_total{grpc_method=%q,grpc_service="etcdserverpb.KV",grpc_type="unary"}`, method)
		_, rest, _ := strings.Cut(page, "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		if *counter, err = strconv.ParseFloat(value, 64); err != nil {
			return 0, 0, fmt.Errorf("this etcd has no metric %s", name)
		}
	}
	return reads, transactions, nil
}

// rolloutNode runs an agent's fleet and rollout code, on its own connection to etcd.
type rolloutNode struct {
	*fleet.Member
	dir     string
	manager *client.FingerprintManager
	worker  *rollout.Worker
	updates atomic.Int64 // that its watches brought
}

func startRolloutNode(cfg *setting.All) (*rolloutNode, error) {
	err := os.Mkdir(cfg.StateDir, 0o700)
	if err != nil {
		return nil, err
	}
	n := &rolloutNode{dir: cfg.StateDir, manager: client.NewFingerprintManager(nil)}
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
