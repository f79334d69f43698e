package agent

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/instance"
)

// Reload reads the config again, runs every fingerprinter and waits for them. A
// refused config is no error of the call: it is in the report's Error.
func (a *Agent) Reload(ctx context.Context) (client.Report, error) {
	select {
	case <-a.started:
		return a.beginReload("reload").wait(ctx, a.log)
	case <-a.stopping:
		return client.Report{}, errors.New("the agent is not running")
	case <-ctx.Done():
		return client.Report{}, ctx.Err()
	}
}

// RequestReload is [Agent.Reload] for a signal handler: it returns at once, and
// the outcome goes to the log. The trigger is recorded in the history.
func (a *Agent) RequestReload(trigger string) {
	select {
	case a.requested <- trigger:
	default: // one is waiting to start, and will see all that this one would
	}
}

// serveReloadRequests does not wait for slow sources, or a hung one would hold up
// the next request.
func (a *Agent) serveReloadRequests(ctx context.Context) {
	select {
	case <-a.started:
	case <-a.stopping:
		return
	}
	supersede := func() {}
	for {
		select {
		case <-a.stopping:
			supersede()
			return
		case trigger := <-a.requested:
			supersede()
			waiting, cancel := context.WithCancel(ctx)
			supersede = cancel
			begun := a.beginReload(trigger)
			go func() { _, _ = begun.wait(waiting, a.log) }()
		}
	}
}

// setup is all that is read for a config before any of it takes effect.
type setup struct {
	config          *config.Config
	security        *httpapi.Security
	restartRequired []string
}

// load reads the config again, and the files that it names.
func (a *Agent) load() (setup, error) {
	cfg, err := a.readConfig()
	if err != nil {
		return setup{}, err
	}
	a.swapping.Lock()
	restartRequired := keepUntilRestart(a.config, cfg)
	a.swapping.Unlock()
	security, err := httpapi.LoadSecurity(cfg.API)
	return setup{cfg, security, restartRequired}, err
}

// swap puts a config into effect whole or not at all, and returns the plan of the one
// that is then in effect. A refusal so far is passed through.
func (a *Agent) swap(next setup, refusal error) (client.Plan, error) {
	if refusal == nil {
		var plan client.Plan
		if plan, refusal = a.plan(next.config); refusal == nil {
			a.config = next.config
			a.log.SetLevel(hclog.LevelFromString(next.config.LogLevel))
			a.server.SetSecurity(next.security)
			return plan, nil
		}
	}
	return a.lastGoodPlan(), refusal
}

func (a *Agent) plan(cfg *config.Config) (client.Plan, error) {
	return a.sources.plan(cfg, a.controllers.Load().sources(cfg))
}

func (a *Agent) lastGoodPlan() client.Plan {
	plan, _ := a.plan(a.config) // it was built before
	return plan
}

func (a *Agent) refingerprint(trigger string, plan client.Plan) *client.Round {
	a.watcher.Set(watchHints(plan), a.config.Watch.PollInterval) // first, so that no change slips between
	return a.manager.Reload(trigger, plan)
}

// reload is one whose quick sources have landed.
type reload struct {
	round           *client.Round
	refusal         error
	warnings        []string
	restartRequired []string
}

func (a *Agent) beginReload(trigger string) reload {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	a.log.Info("reloading", "trigger", trigger)

	next, err := a.load()
	a.swapping.Lock()
	defer a.swapping.Unlock()
	plan, err := a.swap(next, err)
	a.reloads.Add(1)
	a.lastRefused.Store(err != nil)
	if err != nil {
		a.refusedReloads.Add(1)
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.log.Error("config refused; keeping the last good one", "error", line)
		}
		return reload{round: a.refingerprint(trigger, plan), refusal: err}
	}

	cfg, restartRequired, round := next.config, next.restartRequired, a.refingerprint(trigger, plan)
	a.controllers.Load().configure(cfg)
	a.logConfigWarnings(cfg)
	if _, err := os.Stat(instance.SocketPath(cfg.RunDir, "")); err != nil {
		a.log.Warn("the API's socket has been removed; restart the agent to get it back", "error", err)
	}
	a.logRestartRequired(restartRequired)
	return reload{round: round, warnings: cfg.Warnings, restartRequired: restartRequired}
}

func (r reload) wait(ctx context.Context, log hclog.Logger) (client.Report, error) {
	report, err := r.round.Wait(ctx)
	if err != nil {
		return report, err
	}
	report.Warnings = slices.Insert(report.Warnings, 0, r.warnings...)
	report.RestartRequired = append(report.RestartRequired, r.restartRequired...)
	if r.refusal != nil {
		report.Error = r.refusal.Error()
	}
	log.Info("reload done", "changes", len(report.Changes), "warnings", len(report.Warnings), "index", report.Index)
	return report, nil
}

// keepUntilRestart puts back the settings that a running agent cannot change, and
// names those that differed.
func keepUntilRestart(running, next *config.Config) []string {
	var names []string
	keep := func(name string, differs bool) {
		if differs {
			names = append(names, name)
		}
	}
	keep("state_dir", next.StateDir != running.StateDir)
	keep("run_dir", next.RunDir != running.RunDir)
	keep("log_json", next.LogJSON != running.LogJSON)
	keep("seamless_upgrades", next.SeamlessUpgrades != running.SeamlessUpgrades)
	next.StateDir, next.RunDir, next.LogJSON, next.SeamlessUpgrades = running.StateDir, running.RunDir, running.LogJSON, running.SeamlessUpgrades

	was, is := running.Fleet, next.Fleet
	keep("fleet.endpoints", !slices.Equal(is.Endpoints, was.Endpoints))
	keep("fleet.prefix", is.Prefix != was.Prefix)
	keep("fleet.tls_ca_file", is.TLSCAFile != was.TLSCAFile)
	keep("fleet.tls_cert_file", is.TLSCertFile != was.TLSCertFile)
	keep("fleet.tls_key_file", is.TLSKeyFile != was.TLSKeyFile)
	keep("fleet.username", is.Username != was.Username)
	keep("fleet.password_file", is.PasswordFile != was.PasswordFile)
	keep("fleet.lease_ttl", is.LeaseTTL != was.LeaseTTL)
	next.Fleet = was
	next.Fleet.AllowRollouts, next.Fleet.RebootCommand = is.AllowRollouts, is.RebootCommand

	// The token and TLS were chosen for the new address, and may be too weak for
	// the old one, so the whole block waits.
	if next.API.Listen != running.API.Listen {
		keep("api.listen", true)
		keep("api.token_file", next.API.TokenFile != running.API.TokenFile)
		keep("api.tls_cert_file", next.API.TLSCertFile != running.API.TLSCertFile)
		keep("api.tls_key_file", next.API.TLSKeyFile != running.API.TLSKeyFile)
		next.API = running.API
	}
	return names
}

func (a *Agent) logConfigWarnings(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		a.log.Warn("config warning", "warning", warning)
	}
}

func (a *Agent) logRestartRequired(settings []string) {
	if len(settings) > 0 {
		a.log.Warn("these settings take effect only after a restart", "settings", strings.Join(settings, ", "))
	}
}
