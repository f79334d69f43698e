package agent

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/daemon"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/fleet/imexpeers"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/fleet/rollout"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/rules"
)

// controllerList is what acts on facts. They are opened and configured in this order and
// closed in the reverse, so publishing stops first and the stop itself is not published.
func controllerList() []controllerEntry {
	return []controllerEntry{
		{open: openDaemons, source: "daemon", used: func(cfg *config.Config) bool { return len(cfg.Daemons) > 0 }},
		{open: openFleet},
		{open: openIMEXPeers, source: "imex_peers", prefixes: []string{"imex.peers", "imex.ready"}, used: func(cfg *config.Config) bool { return cfg.IMEX != nil }},
		{open: openRollouts, source: "package", used: func(cfg *config.Config) bool { return cfg.Fleet.AllowRollouts }},
		{open: openNomad, source: "nomad", used: reportsNomad},
		{open: openConditions},
		{open: openPublishers},
	}
}

type daemonController struct{ *daemon.Supervisor }

func openDaemons(c *controllers, cfg *config.Config) (controller, error) {
	c.daemons = daemon.New(c.store, c.log, c.refresher("daemon"))
	return daemonController{c.daemons}, c.daemons.Open(cfg.StateDir)
}

func (d daemonController) configure(cfg *config.Config) { d.Configure(&cfg.All) }
func (d daemonController) close()                       { d.Close() }
func (d daemonController) saveAgain() error             { return d.SaveAgain() }
func (d daemonController) routes() func(*http.ServeMux) { return httpapi.DaemonRoutes(d.Supervisor) }

type fleetController struct {
	*fleet.Member
	onEtcd bool
}

func openFleet(c *controllers, cfg *config.Config) (controller, error) {
	member, err := fleet.Open(&cfg.All, c.store, c.log)
	if err != nil {
		return nil, err
	}
	c.member = member
	return fleetController{member, len(cfg.Fleet.Endpoints) > 0}, nil
}

func (f fleetController) configure(cfg *config.Config) { f.Configure(&cfg.All) }
func (f fleetController) close()                       { f.Close() }
func (f fleetController) saveAgain() error             { return f.SaveAgain() }
func (f fleetController) routes() func(*http.ServeMux) {
	return httpapi.FleetRoutes(f.Member, f.forget)
}

// statuses counts the fleet as a publisher, since it holds this node's facts too.
func (f fleetController) statuses() map[string]client.PublisherStatus {
	if !f.onEtcd {
		return nil
	}
	return map[string]client.PublisherStatus{"fleet": f.Status()}
}

func (f fleetController) forget(ctx context.Context, node string) ([]string, error) {
	slots, err := imexpeers.Forget(ctx, f.KV(), node)
	if err != nil {
		return slots, err
	}
	places, err := rollout.Forget(ctx, f.KV(), node)
	if err != nil {
		return append(slots, places...), err
	}
	remembered, err := fleet.Forget(ctx, f.KV(), node)
	return slices.Concat(slots, places, remembered), err
}

type peerController struct{ *imexpeers.Controller }

func openIMEXPeers(c *controllers, cfg *config.Config) (controller, error) {
	peers := imexpeers.New(c.store, c.daemons, c.log, c.refresher("imex_peers"))
	return peerController{peers}, peers.Open(cfg.StateDir, c.member)
}

func (p peerController) configure(cfg *config.Config) { p.Configure(&cfg.All) }
func (p peerController) close()                       { p.Close() }
func (p peerController) saveAgain() error             { return p.SaveAgain() }

type rolloutController struct {
	*rollout.Worker
	member   *fleet.Member
	stateDir string
	onEtcd   bool
}

// rolloutAgent is the agent as a rollout's worker needs it.
type rolloutAgent struct {
	*daemon.Supervisor
	*rules.Judge
	reread func(context.Context) error
}

func (a rolloutAgent) Reread(ctx context.Context) error { return a.reread(ctx) }

func openRollouts(c *controllers, cfg *config.Config) (_ controller, err error) {
	c.rollouts, err = rollout.OpenWorker(cfg.StateDir, c.store, c.member, rolloutAgent{c.daemons, c.judge, c.reread}, c.log, c.refresher("package"))
	return rolloutController{c.rollouts, c.member, cfg.StateDir, len(cfg.Fleet.Endpoints) > 0}, err
}

func (r rolloutController) configure(cfg *config.Config) { r.Configure(&cfg.All) }
func (r rolloutController) close()                       { r.Close() }
func (r rolloutController) saveAgain() error             { return r.SaveAgain() }
func (r rolloutController) routes() func(*http.ServeMux) { return httpapi.RolloutRoutes(r.member) }

// Fingerprint also says when a fleet of one has lost its rollouts, which would
// otherwise look like never having had any.
func (r rolloutController) Fingerprint(ctx context.Context) (fingerprint.Result, error) {
	result, err := r.Worker.Fingerprint(ctx)
	if r.onEtcd {
		result.Warnings = append(result.Warnings, r.leftBehind(ctx)...)
	}
	result.Warnings = append(result.Warnings, kv.LocalLosses(r.stateDir)...)
	return result, err
}

// leftBehind warns of the rollouts that this node had as a fleet of one.
func (r rolloutController) leftBehind(ctx context.Context) (warnings []string) {
	local, err := kv.OpenLocal(r.stateDir, hclog.NewNullLogger())
	if err != nil {
		return []string{err.Error()}
	}
	statuses, _ := rollout.Statuses(ctx, local, "")
	for _, s := range statuses {
		warnings = append(warnings, fmt.Sprintf("%s: the rollout of %q is from before this node joined a fleet, and is no longer followed; "+
			"apply it to the fleet if it is still wanted, then delete this file and reload", kv.LocalPath(r.stateDir), s.Package))
	}
	return warnings
}

type publishController struct{ *publish.Publishers }

func openPublishers(c *controllers, cfg *config.Config) (_ controller, err error) {
	c.publishers, err = publish.Open(cfg.StateDir, builtin.Publishers(), c.store, c.conditions, c.log)
	return publishController{c.publishers}, err
}

func (p publishController) configure(cfg *config.Config)                { p.Configure(cfg.Publishers) }
func (p publishController) close()                                      { p.Close() }
func (p publishController) statuses() map[string]client.PublisherStatus { return p.Statuses() }
func (p publishController) saveAgain() error                            { return p.SaveAgain() }
