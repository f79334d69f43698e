package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/imexpeers"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// leaseTTL is the default. A member renews three times in it.
	leaseTTL   = 30 * time.Second
	afterEvent = 300 * time.Millisecond
	addressKey = "unique.network.ip-address"
)

// simulated runs an agent's fleet and peers code, on its own connection to etcd.
type simulated struct {
	*fleet.Member
	manager *client.FingerprintManager
	peers   *imexpeers.Controller
	facts   map[string]string
	hosts   string
	updates atomic.Int64 // that its watches brought
}

func simulate(dir string, etcd etcdCluster, number int, facts map[string]string) (*simulated, error) {
	name := fmt.Sprint("node", number)
	dir = filepath.Join(dir, name)
	s := &simulated{manager: client.NewFingerprintManager(nil), facts: facts, hosts: dir + "/hosts"}
	cfg := &setting.All{
		Root: "/", Name: name, StateDir: dir,
		Fleet: setting.Fleet{Endpoints: etcd.endpoints, Prefix: "/whorl", LeaseTTL: leaseTTL},
		IMEX: &setting.IMEX{
			Daemon: "imex", Domain: fmt.Sprint("rack", number/domainSize), Clique: "rack", Mode: "dns", Slots: domainSize,
			NodesFile: dir + "/nodes", HostsFile: s.hosts,
		},
	}
	s.set(addressKey, trayAddress(number+1))
	err := os.Mkdir(dir, 0o700)
	if err != nil {
		return nil, err
	}
	if s.Member, err = fleet.Open(cfg, s.manager.Store(), hclog.NewNullLogger()); err != nil {
		return nil, err
	}
	s.peers = imexpeers.New(s.manager.Store(), stoppedDaemon{}, hclog.NewNullLogger(), func() {})
	if err := s.peers.Open(dir, s); err != nil {
		return nil, err
	}
	s.peers.Configure(cfg)
	return s, nil
}

func (s *simulated) set(key, value string) {
	facts := maps.Clone(s.facts)
	facts[key] = value
	s.facts = facts
	source := fingerprint.Func(func(context.Context) (fingerprint.Result, error) { return fingerprint.Result{Facts: facts}, nil })
	s.manager.Reload("bench", client.Plan{Sources: []client.Source{{Name: "machine", Fingerprinter: source}}})
}

func (s *simulated) close() {
	s.peers.Close()
	s.Close()
	s.manager.Close()
}

func (s *simulated) KV() kv.Store { return countedStore{s.Member.KV(), &s.updates} }

type countedStore struct {
	kv.Store
	updates *atomic.Int64
}

func (c countedStore) Follow(ctx context.Context, prefix string, update func([]kv.Entry)) error {
	return c.Store.Follow(ctx, prefix, func(entries []kv.Entry) {
		c.updates.Add(1)
		update(entries)
	})
}

// stoppedDaemon needs no signals, which etcd would not see anyway.
type stoppedDaemon struct{}

func (stoppedDaemon) Admit(string) {}
func (stoppedDaemon) Status(string) (daemon.Status, <-chan struct{}) {
	return daemon.Status{State: daemon.Stopped}, nil
}
func (stoppedDaemon) Signal(context.Context, string, syscall.Signal) error { return nil }
func (stoppedDaemon) Restart(context.Context, string, func(string)) error  { return nil }

// simulatedFleet is a fleet of simulated members, in domains by their order.
type simulatedFleet struct {
	etcd    etcdCluster
	members []*simulated
}

// awaitPeers waits until each member of a domain has all of its addresses.
func (c *simulatedFleet) awaitPeers(domain []*simulated) error {
	var addresses []string
	for _, member := range domain {
		addresses = append(addresses, member.facts[addressKey])
	}
	for _, member := range domain {
		if err := c.etcd.members[0].until(func() error { return hostsHave(member.hosts, addresses...) }); err != nil {
			return err
		}
	}
	return nil
}

// form brings up one domain after another, and the members of each all at once.
func (c *simulatedFleet) form(dir string, size int, facts map[string]string) error {
	for number := range size {
		member, err := simulate(dir, c.etcd, number, facts)
		if err != nil {
			return err
		}
		c.members = append(c.members, member)
		if len(c.members)%domainSize == 0 || len(c.members) == size {
			if err := c.awaitPeers(c.members[number-number%domainSize:]); err != nil {
				return err
			}
		}
	}
	return nil
}

// updatesOutside counts what reached the members outside the first domain.
func (c *simulatedFleet) updatesOutside() (total int64) {
	for _, member := range c.members[domainSize:] {
		total += member.updates.Load()
	}
	return total
}

func (b *bench) measureTraffic(size int, facts map[string]string) error {
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return err
	}
	// Real members would each have a disk of their own.
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return err
	}
	defer func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }()
	c := &simulatedFleet{}
	if c.etcd, err = startEtcd(1); err != nil {
		return err
	}
	defer c.etcd.kill()
	defer func() {
		for _, member := range c.members {
			member.close()
		}
	}()

	row := func(event string, t traffic, outside, target, result string) {
		b.row(fmt.Sprint(size), event, fmt.Sprint(t.puts), fmt.Sprint(t.entries), fmt.Sprint(t.renewals), fmt.Sprint(t.events),
			outside, figure(t.bytesIn/1000), figure(t.bytesOut/1000), target, result)
	}
	formed, err := c.etcd.during(func() error { return c.form(dir, size, facts) })
	if err != nil {
		return err
	}
	row("All join", formed, "-", "-", "-")

	for _, event := range c.events() {
		before := c.updatesOutside()
		t, err := c.etcd.during(event.run)
		if err != nil {
			return err
		}
		outside := c.updatesOutside() - before
		row(event.name, t, fmt.Sprint(outside), event.target, b.judge(fmt.Sprintf("%s, %d members", event.name, size), outside == 0 && event.met(t)))
	}
	return nil
}

type fleetEvent struct {
	name, target string
	run          func() error
	met          func(traffic) bool
}

func (c *simulatedFleet) events() []fleetEvent {
	const period = leaseTTL / 3
	return []fleetEvent{{
		fmt.Sprint("Idle for ", period), "only renewals",
		func() error { time.Sleep(period - afterEvent); return nil },
		func(t traffic) bool { return t.entries == 0 && t.events == 0 && t.renewals > 0 },
	}, {
		"One fact changes", "sent to nobody",
		func() error { c.members[0].set("gpu.driver_version", "580.95.05"); return nil },
		// The record, its history and its last record go in one transaction.
		func(t traffic) bool { return t.puts == 3 && t.events == 0 },
	}, {
		"One address changes", "sent only to its domain",
		func() error {
			c.members[0].set(addressKey, trayAddress(len(c.members)+1))
			return c.awaitPeers(c.members[:domainSize])
		},
		func(t traffic) bool { return t.events == domainSize },
	}}
}
