package main

import (
	"fmt"
	"time"
)

func (b *bench) measureTraffic(size int, facts map[string]string) error {
	dir, unmount, err := newMemoryDir()
	if err != nil {
		return err
	}
	defer unmount()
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
