package main

import (
	"fmt"
)

const (
	smallFleet, largeFleet = 100, 1000
	// A count may grow a little more than the fleet, through races that are lost. Time
	// gets more room, since all the nodes share this machine.
	countGrowth, timeGrowth = 12, 15
)

// rolloutChange is one apply. A node should get an event for each write of the rollout, and of getting
// and leaving its own place.
type rolloutChange struct {
	name, config  string
	eventsPerNode int
}

func rolloutChanges() []rolloutChange {
	return []rolloutChange{{"Install", "one", 3}, {"Config update", "two", 3}}
}

func measureRollout(b *bench) error {
	costs := map[int][]traffic{}
	b.table("Nodes", "Change", "Seconds", "Reads", "Transactions", "Watch events", "kB in", "kB out", "Target", "Result")
	for _, size := range []int{smallFleet, largeFleet} {
		var err error
		if costs[size], err = rollOut(size); err != nil {
			return fmt.Errorf("%d nodes: %w", size, err)
		}
		for i, change := range rolloutChanges() {
			c := costs[size][i]
			b.row(fmt.Sprint(size), change.name, figure(c.took.Seconds()), fmt.Sprint(c.reads), fmt.Sprint(c.transactions), fmt.Sprint(c.events),
				figure(c.bytesIn/1000), figure(c.bytesOut/1000), fmt.Sprintf("at most %d events a node", change.eventsPerNode),
				b.judge(fmt.Sprintf("%s wakes no bystander, %d nodes", change.name, size), c.events > 0 && c.events <= float64(size*change.eventsPerNode)))
		}
	}

	b.table("Change", "Measure", fmt.Sprintf("%d ÷ %d nodes", largeFleet, smallFleet), "Target", "Result")
	for i, change := range rolloutChanges() {
		small, large := costs[smallFleet][i], costs[largeFleet][i]
		row := func(measure string, growth, limit float64) {
			b.row(change.name, measure, figure(growth)+"×", atMost(limit), b.judge(change.name+": "+measure, growth <= limit))
		}
		row("Time", large.took.Seconds()/small.took.Seconds(), timeGrowth)
		row("Reads and transactions", (large.reads+large.transactions)/(small.reads+small.transactions), countGrowth)
		row("Watch events", large.events/small.events, countGrowth)
	}
	return nil
}

// rollOut takes a new fleet through the changes.
func rollOut(size int) ([]traffic, error) {
	f, err := startRolloutFleet(size, nil)
	if err != nil {
		return nil, err
	}
	defer f.close()
	var costs []traffic
	for _, change := range rolloutChanges() {
		cost, err := f.etcd.during(func() error { return f.complete(change.config, copyingSteps) })
		if err != nil {
			return nil, fmt.Errorf("%s: %w", change.name, err)
		}
		costs = append(costs, cost)
	}
	return costs, nil
}
