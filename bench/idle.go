package main

import (
	"errors"
	"time"
)

const (
	// afterStart lets the work of starting end.
	afterStart = 2 * time.Second
	// idleWindow holds exactly one of whorl's polls, which come 54 to 60 s apart.
	idleWindow = time.Minute
)

func measureIdle(b *bench) error {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	// These start first, so that whorl is as old as it would be without them.
	peers, err := b.startIdlePeers()
	if err != nil {
		return err
	}
	defer peers.kill()
	var n *process
	if b.nomad != "" {
		started, err := b.startNomad(s, "nomad", "info")
		if err != nil {
			return err
		}
		n = started.process
		defer n.kill()
	}
	w, err := b.startWhorl(s, "whorl", defaults)
	if err != nil {
		return err
	}
	defer w.close()
	time.Sleep(afterStart)

	var memory, cpu comparison
	nomadDone := make(chan error, 1)
	go func() {
		var err error
		if n != nil {
			memory.nomad, cpu.nomad, err = idleCost(n)
		}
		nomadDone <- err
	}()
	memory.whorl, cpu.whorl, err = idleCost(w.process)
	if err := errors.Join(err, <-nomadDone); err != nil {
		return err
	}
	b.comparisonTable("")
	b.compare("Resident memory, MB", memory, 3)
	b.compare("CPU, ms a minute", cpu, 20)
	return b.compareMemory(w.process, n, peers)
}

func idleCost(p *process) (memory, cpu samples, err error) {
	before, errBefore := p.cpuTime()
	time.Sleep(idleWindow)
	after, errAfter := p.cpuTime()
	resident, errResident := p.residentMB()
	return samples{resident}, samples{milliseconds(after-before) / idleWindow.Minutes()}, errors.Join(errBefore, errAfter, errResident)
}
