package main

import (
	"fmt"
	"path/filepath"
	"time"
)

const nomadHealth = "http://127.0.0.1:4646/v1/agent/health"

// nomad is a client-only agent with no server. Its port is fixed, so one runs at a time.
type nomad struct {
	*process
	startup time.Duration
}

// startNomad returns once the API answers, which it does after the fingerprints.
// A name that the site has seen before reuses that agent's state.
func (b *bench) startNomad(s *site, name, logLevel string) (*nomad, error) {
	dir := filepath.Join(s.dir, name)
	config, err := s.config(dir, fmt.Sprintf("data_dir = %q\nlog_level = %q", dir+"/data", logLevel))
	if err != nil {
		return nil, err
	}
	p, err := launch(b.nomad, "agent", "-config", b.nomadConfig, "-config", config)
	if err != nil {
		return nil, err
	}
	err = p.untilServing(nomadHealth)
	return &nomad{p, time.Since(p.began)}, err
}

// timeReload returns the time from SIGHUP to the debug line that names a network.
// Nomad has no server to ask here, so that line is the earliest evidence.
func (n *nomad) timeReload(network string) (time.Duration, error) {
	logged := n.log.expect("detected CNI network: name=" + network)
	time.Sleep(changeGap)
	began := time.Now()
	if err := n.hangUp(); err != nil {
		return 0, n.explain(err)
	}
	select {
	case at := <-logged:
		return at.Sub(began), n.settle()
	case <-time.After(waitTimeout):
		return 0, n.explain(fmt.Errorf("it never logged network %s", network))
	}
}
