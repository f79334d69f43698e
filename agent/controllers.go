package agent

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/imexpeers"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/publish"
)

// The fingerprinters by which controllers report on themselves.
const (
	daemonSource  = "daemon"
	packageSource = "package"
	peersSource   = "imex_peers"
)

// controllers are what acts on the facts. Only the active agent has any: a standby's are nil.
type controllers struct {
	begun chan struct{} // closes once the rest is set and configured

	publishers *publish.Publishers
	daemons    *daemon.Supervisor
	member     *fleet.Member
	peers      *imexpeers.Controller
	rollouts   *rollout.Worker
	onEtcd     bool
	stateDir   string

	mu                 sync.Mutex
	configured, closed bool
}

// open reads the controllers' state. Nothing acts on the machine before configure.
func (d *controllers) open(a *Agent, cfg *config.Config) error {
	refresh := func(source string) func() { return func() { a.manager.Refresh(source, "wake") } }
	d.daemons, d.onEtcd = daemon.New(a.Store(), a.log, refresh(daemonSource)), len(cfg.Fleet.Endpoints) > 0
	d.stateDir = cfg.StateDir
	d.peers = imexpeers.New(a.Store(), d.daemons, a.log, refresh(peersSource))

	var err error
	if d.publishers, err = publish.Open(cfg.StateDir, a.Store(), a.log); err != nil {
		return err
	}
	if d.member, err = fleet.Open(cfg, a.Store(), a.log); err != nil {
		return err
	}
	if err = d.peers.Open(cfg.StateDir, d.member); err == nil {
		err = d.daemons.Open(cfg.StateDir)
	}
	if err == nil {
		d.rollouts, err = rollout.OpenWorker(cfg.StateDir, a.Store(), d.member, d.daemons, a.log, refresh(packageSource))
	}
	if err != nil {
		d.member.Close()
	}
	return err
}

// configure follows the landing of a reload, so that the new settings meet the
// facts that go with them. It waits for no target.
func (d *controllers) configure(cfg *config.Config) {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	d.publishers.Configure(cfg)
	d.daemons.Configure(cfg)
	d.member.Configure(cfg)
	d.peers.Configure(cfg)
	d.rollouts.Configure(cfg)
	if !d.configured {
		d.configured = true
		close(d.begun)
	}
}

// close stops publishing first, so that the stop itself is not published.
func (d *controllers) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed = true; !d.configured {
		return
	}
	d.publishers.Close()
	d.rollouts.Close()
	d.peers.Close()
	d.member.Close()
	d.daemons.Close()
}

func (d *controllers) routes() []func(*http.ServeMux) {
	return []func(*http.ServeMux){httpapi.DaemonRoutes(d.daemons), httpapi.FleetRoutes(d.member, d.forget), httpapi.RolloutRoutes(d.member.KV())}
}

func (d *controllers) forget(ctx context.Context, node string) ([]string, error) {
	slots, err := imexpeers.Forget(ctx, d.member.KV(), node)
	if err != nil {
		return slots, err
	}
	places, err := rollout.Forget(ctx, d.member.KV(), node)
	return append(slots, places...), err
}

// statuses counts the fleet as a publisher, since it holds this node's facts too.
func (d *controllers) statuses() map[string]client.PublisherStatus {
	if d == nil { // a request has outlasted the active period
		return map[string]client.PublisherStatus{}
	}
	statuses := d.publishers.Statuses()
	if d.onEtcd {
		statuses["fleet"] = d.member.Status()
	}
	return statuses
}

func (d *controllers) published() map[string][]api.Published {
	if d == nil {
		return map[string][]api.Published{}
	}
	return d.publishers.Published()
}

// sources returns the controllers that a config uses, as fingerprinters. Until the
// controllers have begun these do not answer, so their last facts stand.
func (d *controllers) sources(cfg *config.Config) []client.Source {
	if d == nil {
		return nil
	}
	var sources []client.Source
	add := func(name string, controller func() fingerprint.Fingerprinter) {
		sources = append(sources, client.Source{Name: name, Slow: true, Fingerprinter: fingerprint.Func(func(ctx context.Context) (fingerprint.Result, error) {
			select {
			case <-d.begun:
				return controller().Fingerprint(ctx)
			case <-ctx.Done():
				return fingerprint.Result{}, ctx.Err()
			}
		})})
	}
	if len(cfg.Daemons) > 0 {
		add(daemonSource, func() fingerprint.Fingerprinter { return d.daemons })
	}
	if cfg.IMEX != nil {
		add(peersSource, func() fingerprint.Fingerprinter { return d.peers })
	}
	if cfg.Fleet.AllowRollouts {
		add(packageSource, func() fingerprint.Fingerprinter { return fingerprint.Func(d.packages) })
	}
	return sources
}

// packages also says when a fleet of one has lost its rollouts, which would
// otherwise look like never having had any.
func (d *controllers) packages(ctx context.Context) (fingerprint.Result, error) {
	result, err := d.rollouts.Fingerprint(ctx)
	if d.onEtcd {
		result.Warnings = append(result.Warnings, d.leftBehind(ctx)...)
	}
	result.Warnings = append(result.Warnings, kv.LocalLosses(d.stateDir)...)
	return result, err
}

// leftBehind warns of the rollouts that this node had as a fleet of one.
func (d *controllers) leftBehind(ctx context.Context) (warnings []string) {
	local, err := kv.OpenLocal(d.stateDir, hclog.NewNullLogger())
	if err != nil {
		return []string{err.Error()}
	}
	statuses, _ := rollout.Statuses(ctx, local, "")
	for _, s := range statuses {
		warnings = append(warnings, fmt.Sprintf("%s: the rollout of %q is from before this node joined a fleet, and is no longer followed; "+
			"apply it to the fleet if it is still wanted, then delete this file and reload", kv.LocalPath(d.stateDir), s.Package))
	}
	return warnings
}
