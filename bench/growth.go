package main

import (
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	growthSamples = 11
	// growthSlack is the "about" in "ten times the work costs at most about ten times as much".
	growthSlack = 1.2
)

// cost is what a change took at one size, and the agent's memory afterwards.
type cost struct {
	time     samples
	memoryMB float64
}

func measureGrowth(b *bench) error {
	if err := b.growthTable("Networks", []int{10, 100, 1000}, func(count int) (cost, error) {
		return b.costOf(count, 1, timeRename)
	}); err != nil {
		return err
	}
	links := 0
	if err := b.growthTable("Links", []int{10, 100, 1000}, func(count int) (cost, error) {
		if err := addLinks(links, count); err != nil {
			return cost{}, err
		}
		links = count
		return b.costOf(usualNetworks, 1, func(w *whorl, _ *site) (time.Duration, error) { return timeMTUChange(w, &netlink.Handle{}) })
	}); err != nil {
		return err
	}
	if err := removeLinks(); err != nil {
		return err
	}
	return b.growthTable("Blocked readers", []int{1, 100, 1000}, func(count int) (cost, error) {
		return b.costOf(usualNetworks, count, timeRename)
	})
}

func (b *bench) growthTable(what string, sizes []int, measure func(size int) (cost, error)) error {
	b.table(what, "Change to visible"+timeColumns, "Step in median", "Resident MB", "Step in memory", "Target", "Result")
	var last cost
	for i, size := range sizes {
		c, err := measure(size)
		if err != nil {
			return err
		}
		timeStep, memoryStep, target, result := "-", "-", "-", "-"
		if i > 0 {
			limit := growthSlack * float64(size) / float64(sizes[i-1])
			slower, larger := c.time.median()/last.time.median(), c.memoryMB/last.memoryMB
			timeStep, memoryStep, target = figure(slower)+"×", figure(larger)+"×", fmt.Sprintf("at most %.0f×", limit)
			result = b.judge(fmt.Sprint(what, ": ", size), max(slower, larger) <= limit)
		}
		b.row(fmt.Sprint(size), c.time.String(), timeStep, figure(c.memoryMB), memoryStep, target, result)
		last = c
	}
	return nil
}

func (b *bench) costOf(networks, readers int, sample siteChange) (cost, error) {
	var c cost
	s, err := b.newSite(networks)
	if err != nil {
		return c, err
	}
	w, err := b.startWhorl(s, "whorl", defaults)
	if err != nil {
		return c, err
	}
	defer w.close()
	if err := w.addReaders(readers - len(w.readers)); err != nil {
		return c, err
	}
	if c.time, err = repeat(growthSamples, func() (time.Duration, error) { return sample(w, s) }); err != nil {
		return c, err
	}
	c.memoryMB, err = w.residentMB()
	return c, err
}
