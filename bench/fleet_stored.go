package main

import (
	"fmt"
	"maps"

	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

const listedNodes = 10_000

// storedFleet is the records of listedNodes nodes, and one real agent to ask about them.
type storedFleet struct {
	etcd  etcdCluster
	agent *whorl
	bytes int
}

func (b *bench) startStoredFleet(agentName string) (*storedFleet, error) {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return nil, err
	}
	f := &storedFleet{}
	if f.etcd, err = startEtcd(1); err != nil {
		return nil, err
	}
	f.agent, err = b.startWhorl(s, agentName, fmt.Sprintf("name = %q\nfleet { endpoints = [%q] }", agentName, f.etcd.endpoints[0]))
	if err != nil {
		return nil, err
	}
	node, err := f.agent.node()
	if err != nil {
		return nil, err
	}
	f.bytes, err = f.etcd.putRecords(node.Attributes)
	return f, err
}

func (f *storedFleet) close() {
	f.agent.close()
	f.etcd.kill()
}

// putRecords stores records with no agents behind them, half with another driver, and returns their size.
func (c etcdCluster) putRecords(facts map[string]string) (size int, err error) {
	facts = maps.Clone(facts)
	var ops []kv.Op
	for number := range listedNodes {
		name := fmt.Sprint("listed-", number)
		facts["unique.hostname"], facts[addressKey], facts["gpu.driver_version"] = name, trayAddress(number), fmt.Sprint(570+number%2*10)
		ops = append(ops, kv.Put("nodes/"+name, fleet.Record{Name: name, Facts: facts}, 0))
		size += len(ops[number].Value)
	}
	return size, c.commit(ops)
}
