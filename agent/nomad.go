package agent

import (
	"slices"
	"sync/atomic"

	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/nomad"
	"github.com/whorl-agent/whorl/internal/setting"
)

type nomadController struct {
	*nomad.Observer
	reports atomic.Bool
}

func openNomad(c *controllers, _ *config.Config) (controller, error) {
	n := &nomadController{}
	n.Observer = nomad.NewObserver(c.store, nomadDaemons{c.daemons}, c.log, func() {
		if n.reports.Load() { // or else it would run a user's fingerprinter
			c.refresh(nomad.Name, "wake")
		}
	})
	return n, nil
}

func (n *nomadController) configure(cfg *config.Config) {
	n.reports.Store(reportsNomad(cfg))
	n.Configure(cfg.Publishers)
}

func (n *nomadController) close() { n.Close() }

// reportsNomad is false if a user's fingerprinter has the source's name.
func reportsNomad(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Publishers, func(p publish.Settings) bool { return p.Name == nomad.Name }) &&
		!slices.ContainsFunc(cfg.Sources, func(s *setting.Source) bool { return s.Plugin.Name == nomad.Name })
}

// nomadDaemons keeps the publisher, which the config knows, from importing the supervisor.
type nomadDaemons struct{ *daemon.Supervisor }

func (d nomadDaemons) Process(name string) (nomad.Process, <-chan struct{}) {
	status, changed := d.Status(name)
	if status.State != daemon.Running || status.Unread {
		return nomad.Process{}, changed
	}
	return nomad.Process{Invocation: status.Invocation, Started: status.Started}, changed
}
