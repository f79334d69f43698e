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

func (b *bench) compareMemory(own *process, n *nomad, peers idlePeers) error {
	var nomadProcess *process
	if n != nil {
		nomadProcess = n.process
	}
	private := map[*process]samples{}
	b.table("After the idle minute", "Resident MB", "Private MB", "whorl's resident ÷ this", "whorl's private ÷ this")
	var ownResident float64
	for _, row := range []struct {
		name string
		*process
	}{
		{"whorl", own},
		{"whorl with GOMAXPROCS=256", peers.manyProcs},
		{releaseName, peers.release},
		{"The floor", peers.floor},
		{exporterProgram + ", after one scrape", peers.exporter},
		{"Nomad", nomadProcess},
	} {
		if row.process == nil {
			b.row(row.name, "missing", "missing", "-", "-")
			continue
		}
		resident, errResident := row.residentMB()
		anonymous, errAnonymous := row.memory("RssAnon")
		if err := errors.Join(errResident, errAnonymous); err != nil {
			return err
		}
		if row.process == own {
			ownResident = resident
		}
		private[row.process] = samples{anonymous / 1e6}
		b.row(row.name, figure(resident), figure(anonymous/1e6), figure(ownResident/resident)+"×", figure(private[own][0]*1e6/anonymous)+"×")
	}
	b.table("Measure", "whorl", releaseName, "Ratio", "Target", "Result")
	b.row(b.releaseCells("Idle private memory in MB", private[own], private[peers.release], privateLimit)...)
	return nil
}
