package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// domainSize is the trays of one NVL72 rack.
	domainSize  = 18
	joinSamples = 10
)

func measureFleet(b *bench) error {
	facts, err := b.measureJoins()
	if err != nil {
		return err
	}
	b.table("Members", "Event", "Puts", "Raft entries", "Renewals", "Watch events", "Outside the domain", "kB in", "kB out", "Target", "Result")
	for _, size := range []int{100, 1000} {
		if err := b.measureTraffic(size, facts); err != nil {
			return fmt.Errorf("%d members: %w", size, err)
		}
	}
	return nil
}

func trayAddress(number int) string { return fmt.Sprintf("2001:db8::1:%x", number) }

func hostsHave(path string, addresses ...string) error {
	text, err := os.ReadFile(path)
	words := strings.Fields(string(text))
	for _, address := range addresses {
		if err == nil && !slices.Contains(words, address) {
			err = fmt.Errorf("%s lacks %s", path, address)
		}
	}
	return err
}

// tray is a real agent in an IMEX domain.
type tray struct {
	*whorl
	name, address, hosts string
}

func (b *bench) startTray(s *site, etcd etcdCluster, number int) (tray, error) {
	t := tray{name: fmt.Sprint("tray", number), address: trayAddress(number)}
	t.hosts = filepath.Join(s.dir, t.name, "hosts")
	var err error
	t.whorl, err = b.startWhorl(s, t.name, fmt.Sprintf(`
		name = %q
		fleet { endpoints = ["%s"] }
		daemon "imex" { command = ["/bin/sh", "-c", "trap '' USR1; exec sleep infinity"] }
		imex {
		  daemon     = "imex"
		  clique     = "rack"
		  address    = %q
		  hosts_file = %q
		  nodes_file = %q
		}`, t.name, strings.Join(etcd.endpoints, `", "`), t.address, t.hosts, t.hosts+".nodes"))
	return t, err
}

// measureJoins replaces the last tray of a domain again and again. It returns a real
// agent's facts, for the simulated members to carry.
func (b *bench) measureJoins() (map[string]string, error) {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return nil, err
	}
	etcd, err := startEtcd(3)
	if err != nil {
		return nil, err
	}
	defer etcd.kill()
	var trays []tray
	defer func() {
		for _, t := range trays {
			t.close()
		}
	}()
	started := 0
	join := func() (time.Duration, error) {
		started++
		t, err := b.startTray(s, etcd, started)
		if err != nil {
			return 0, err
		}
		trays = append(trays, t)
		for _, peer := range trays {
			if err := peer.until(func() error { return hostsHave(peer.hosts, t.address) }); err != nil {
				return 0, err
			}
		}
		return time.Since(t.began), nil
	}
	if _, err := repeat(domainSize, join); err != nil {
		return nil, err
	}
	var starts samples
	joins, err := repeat(joinSamples, func() (time.Duration, error) {
		last := trays[domainSize-1]
		trays = trays[:domainSize-1]
		last.close()
		if err := etcd.expire(last.name); err != nil {
			return 0, err
		}
		time.Sleep(5 * changeGap) // meanwhile the peers remove it from their files
		took, err := join()
		if err == nil {
			starts = append(starts, milliseconds(trays[domainSize-1].startup))
		}
		return took, err
	})
	if err != nil {
		return nil, err
	}
	b.table("Measure", "whorl"+timeColumns)
	b.row(fmt.Sprintf("From starting a new agent until all %d hosts files have it", domainSize), joins.String())
	b.row("Of that, until the new agent serves its facts", starts.String())
	node, err := trays[0].node()
	if err != nil {
		return nil, err
	}
	return node.Attributes, nil
}
