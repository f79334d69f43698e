package main

import (
	"errors"
	"os/exec"
)

const (
	// privateLimit is how many times the release's private memory whorl may have.
	privateLimit = 1.15

	exporterProgram = "prometheus-node-exporter"
	exporterAddress = "127.0.0.1:9100"
)

// idlePeers share the idle minute with whorl and Nomad. One that is missing is nil.
type idlePeers struct{ manyProcs, release, floor, exporter *process }

func (b *bench) startIdlePeers() (peers idlePeers, err error) {
	idle := func(start starter) (*process, error) {
		s, err := b.newSite(usualNetworks)
		if err != nil {
			return nil, err
		}
		w, err := start(s, "agent", defaults)
		if err != nil {
			return nil, err
		}
		return w.process, nil
	}
	if peers.manyProcs, err = idle(func(s *site, name, settings string) (*whorl, error) {
		return startAgent(s, name, settings, "env", "GOMAXPROCS=256", b.whorl, "agent")
	}); err != nil {
		return peers, err
	}
	if peers.floor, err = idle(b.startFloor); err != nil {
		return peers, err
	}
	if _, missing := exec.LookPath(exporterProgram); missing == nil {
		if peers.exporter, err = startExporter(); err != nil {
			return peers, err
		}
	}
	if b.release != "" {
		peers.release, err = idle(b.startRelease)
	}
	return peers, err
}

// startExporter returns after one scrape, since the exporter reads nothing until it is asked.
func startExporter() (*process, error) {
	// Debian turns the systemd collector on, and that would reach the host's bus.
	p, err := launch(exporterProgram, "--web.listen-address", exporterAddress, "--no-collector.systemd")
	if err != nil {
		return nil, err
	}
	return p, p.untilServing("http://" + exporterAddress + "/metrics")
}

func (peers idlePeers) kill() {
	for _, p := range []*process{peers.manyProcs, peers.release, peers.floor, peers.exporter} {
		if p != nil {
			p.kill()
		}
	}
}

// compareMemory takes nil for a Nomad that is missing.
func (b *bench) compareMemory(own, nomad *process, peers idlePeers) error {
	resident, private := map[*process]samples{}, map[*process]samples{}
	b.table("After the idle minute", "Resident MB", "Private MB", "whorl's resident ÷ this", "whorl's private ÷ this")
	for _, row := range []struct {
		name string
		p    *process
	}{
		{"whorl", own},
		{"whorl with GOMAXPROCS=256", peers.manyProcs},
		{releaseName, peers.release},
		{"The floor", peers.floor},
		{exporterProgram + ", after one scrape", peers.exporter},
		{"Nomad", nomad},
	} {
		p := row.p
		if p == nil {
			b.row(row.name, "missing", "missing", "-", "-")
			continue
		}
		all, errAll := p.memory("VmRSS")
		anonymous, errAnonymous := p.memory("RssAnon")
		if err := errors.Join(errAll, errAnonymous); err != nil {
			return err
		}
		resident[p], private[p] = samples{all / 1e6}, samples{anonymous / 1e6}
		b.row(row.name, resident[p].String(), private[p].String(), figure(resident[own][0]/resident[p][0])+"×", figure(private[own][0]/private[p][0])+"×")
	}
	b.table("Measure", "whorl", releaseName, "Ratio", "Target", "Result")
	b.row(b.releaseCells("Idle private memory in MB", private[own], private[peers.release], privateLimit)...)
	return nil
}
