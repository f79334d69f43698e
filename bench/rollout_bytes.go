package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
)

const (
	canaryByCount    = copyingSteps + `canary { count = 3 }`
	canaryBySelector = copyingSteps + `canary { selector = { "bench.tenth" = "0" } }`
	endlessApply     = `apply { command = ["/bin/sleep", "infinity"] }`
)

// scenario takes a new fleet through some events, and gives each to measure.
type scenario func(f *rolloutFleet, measure func(event string, run func() error) error) error

func measureCanary(b *bench) error {
	return b.compareBytes([]int{smallFleet, largeFleet}, install("Install, canary by count", canaryByCount), install("Install, a tenth as canaries by selector", canaryBySelector))
}

func measureGate(b *bench) error {
	return b.compareBytes([]int{smallFleet, largeFleet}, gateOnAbsentNode, gateOnLongStep)
}

func measureHugeRollout(b *bench) error {
	b.printf("\nLeases last %s here, not the default %s, so the bytes include fewer renewals.\n", hugeLeaseTTL, leaseTTL)
	return b.compareBytes([]int{hugeFleet}, install("Install, canary by count", canaryByCount))
}

// compareBytes judges each size against the one before it.
func (b *bench) compareBytes(sizes []int, scenarios ...scenario) error {
	facts, err := b.realFacts()
	if err != nil {
		return err
	}
	b.table("Event", "Nodes", "Seconds", "Requests", "kB in", "kB out", "Step in bytes", "Target", "Result")
	last := map[string]float64{}
	for _, play := range scenarios {
		for _, size := range sizes {
			f, err := startRolloutFleet(size, facts)
			if err != nil {
				return fmt.Errorf("%d nodes: %w", size, err)
			}
			err = play(f, func(event string, run func() error) error {
				c, err := f.etcd.during(run)
				if err := cmp.Or(err, f.checkNoLeaseExpired()); err != nil {
					return err
				}
				bytes, step, target, result := c.bytesIn+c.bytesOut, "-", "-", "-"
				if before, found := last[event]; found {
					step, target = fmt.Sprintf("%.1f×", bytes/before), atMost(countGrowth)
					result = b.judge(event, bytes/before <= countGrowth)
				}
				last[event] = bytes
				b.row(event, fmt.Sprint(size), figure(c.took.Seconds()), fmt.Sprintf("%.0f", c.reads+c.transactions), figure(c.bytesIn/1000), figure(c.bytesOut/1000), step, target, result)
				return nil
			})
			if f.close(); err != nil {
				return fmt.Errorf("%d nodes: %w", size, err)
			}
		}
	}
	return nil
}

// realFacts are an agent's, so that a scan of the fleet costs what it would.
func (b *bench) realFacts() (map[string]string, error) {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return nil, err
	}
	w, err := b.startWhorl(s, "whorl", defaults)
	if err != nil {
		return nil, err
	}
	defer w.close()
	node, err := w.node()
	if err != nil {
		return nil, err
	}
	return node.Attributes, nil
}

func install(event, blocks string) scenario {
	return func(f *rolloutFleet, measure func(string, func() error) error) error {
		return measure(event, func() error { return f.complete("one", blocks) })
	}
}

// gateOnAbsentNode has nobody at work, so only the nodes' records can tell that the gate is shut.
func gateOnAbsentNode(f *rolloutFleet, measure func(string, func() error) error) error {
	if err := f.complete("one", canaryByCount); err != nil {
		return err
	}
	waiting := rollout.Progress{Version: "1.0.0", Revision: 1, Stage: rollout.Apply, State: api.RolloutWaiting, Machine: "absent", Serial: 1}
	if _, err := f.operator.Commit(context.Background(), nil, kv.Put("progress/p/with-no-agent", waiting, 0)); err != nil {
		return err
	}
	if err := f.shutGate(canaryByCount); err != nil {
		return err
	}
	return errors.Join(measure("Shut by an absent node: one pass", func() error { return f.resync(nil) }), f.checkGateShut())
}

// gateOnLongStep is in the first release's format, with every place taken and the other nodes in the queue.
func gateOnLongStep(f *rolloutFleet, measure func(string, func() error) error) error {
	if err := f.apply("one", endlessApply); err != nil {
		return err
	}
	var busy []*rolloutNode
	if err := f.await(func() error {
		busy = slices.DeleteFunc(slices.Clone(f.nodes), func(n *rolloutNode) bool { return !n.worker.RunsStep() })
		if len(busy) < len(f.nodes)/10 {
			return fmt.Errorf("only %d nodes are at work", len(busy))
		}
		return nil
	}); err != nil {
		return err
	}
	if err := f.shutGate(endlessApply); err != nil {
		return err
	}
	return errors.Join(measure("Shut by a long step: a minute with that pass", func() error {
		end := time.Now().Add(time.Minute - afterEvent)
		err := measure("Shut by a long step: one pass", func() error { return f.resync(busy) })
		time.Sleep(time.Until(end))
		return err
	}), f.checkGateShut())
}

// shutGate applies a new config, and waits until the nodes have seen it and gone quiet.
func (f *rolloutFleet) shutGate(blocks string) error {
	if err := f.apply("two", blocks); err != nil {
		return err
	}
	return f.await(func() error {
		c, err := f.etcd.during(func() error { time.Sleep(2 * time.Second); return nil })
		// Each node reads its own record every few minutes.
		if requests := c.reads + c.transactions; err == nil && requests > float64(len(f.nodes)/50) {
			err = fmt.Errorf("the nodes still made %v requests in 2 s", requests)
		}
		return err
	})
}

func (f *rolloutFleet) checkGateShut() error {
	statuses, err := rollout.Statuses(context.Background(), f.operator, "p")
	if err == nil && !statuses[0].ConfigPending {
		err = errors.New("the gate has opened")
	}
	return err
}

// resync has all nodes make their periodic pass at once. A node that is in a step makes none.
func (f *rolloutFleet) resync(busy []*rolloutNode) error {
	done := map[*rolloutNode]func() bool{}
	for _, node := range f.nodes {
		if !slices.Contains(busy, node) {
			done[node] = node.worker.ResyncNow()
		}
	}
	return f.awaitAll(func(node *rolloutNode) error {
		if done[node] != nil && !done[node]() {
			return fmt.Errorf("%s has not made its pass", node.dir)
		}
		return nil
	})
}
