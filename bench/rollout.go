package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const (
	smallFleet, largeFleet = 100, 1000
	// A count may grow a little more than the fleet, through races that are lost. Time
	// gets more room, since all the nodes share this machine.
	countGrowth, timeGrowth = 12, 15
)

// change is one apply. A node should get an event for each write of the rollout, and of getting
// and leaving its own place.
type change struct {
	name, config  string
	eventsPerNode int
}

func changes() []change { return []change{{"Install", "one", 3}, {"Config update", "two", 3}} }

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
	f, err := startRolloutFleet(size, nil)
	if err != nil {
		return nil, err
	}
	defer f.close()
	var costs []rolloutCost
	for _, change := range changes() {
		cost, err := f.etcd.costOf(func() error { return f.complete(change.config, copyingSteps) })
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
