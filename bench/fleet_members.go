package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/imexpeers"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
)

const addressKey = "unique.network.ip-address"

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
		Fleet: etcd.settings(),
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
	setFacts(s.manager, facts)
}

func (s *simulated) close() {
	s.peers.Close()
	s.Close()
	s.manager.Close()
}

func (s *simulated) KV() kv.Store { return countedStore{s.Member.KV(), &s.updates} }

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
