package agent

import (
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/publish"
)

// duties are what acts on the facts. Only the holder of state_dir has any.
type duties struct {
	publishers *publish.Publishers
}

// openDuties reads their state. Nothing acts before configure.
func (a *Agent) openDuties(cfg *config.Config) (*duties, error) {
	publishers, err := publish.Open(cfg.StateDir, a.Store(), a.log)
	if err != nil {
		return nil, err
	}
	return &duties{publishers}, nil
}

// configure follows the landing of a reload, so that the new settings meet the
// facts that go with them. It waits for no target.
func (d *duties) configure(cfg *config.Config) {
	d.publishers.Configure(cfg)
}

func (d *duties) close() {
	d.publishers.Close()
}
