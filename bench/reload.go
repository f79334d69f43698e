package main

import "time"

// Nomad reloads its fingerprinters in a random order, so its mean needs many samples.
const reloadSamples = 100

func measureReload(b *bench) error {
	reloads, err := b.timeReloads()
	if err != nil {
		return err
	}
	b.comparisonTable(timeColumns)
	b.compare("SIGHUP to new network visible", reloads, 15)
	return nil
}

// timeReloads alternates between the agents, so that noise affects both alike.
func (b *bench) timeReloads() (comparison, error) {
	if b.reloads != nil {
		return *b.reloads, nil
	}
	var c comparison
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return c, err
	}
	w, err := b.startWhorl(s, "whorl", signalsOnly)
	if err != nil {
		return c, err
	}
	defer w.close()
	var n *nomad
	if b.nomad != "" {
		if n, err = b.startNomad(s, "nomad", "debug"); err != nil {
			return c, err
		}
		defer n.kill()
	}

	for range reloadSamples {
		name := s.newName()
		if err := writeNetwork(s.file(0), name); err != nil {
			return c, err
		}
		if err := c.whorl.take(func() (time.Duration, error) { return w.timeChange(networkReady(name), w.hangUp) }); err != nil {
			return c, err
		}
		if n == nil {
			continue
		}
		if err := c.nomad.take(func() (time.Duration, error) { return n.timeReload(name) }); err != nil {
			return c, err
		}
	}
	b.reloads = &c
	return c, nil
}
