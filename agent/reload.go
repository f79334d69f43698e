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
	"github.com/whorl-agent/whorl/internal/setting"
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
// the result goes to the log. The trigger is recorded in the history.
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
	restartRequired := setting.KeepUntilRestart(&a.config.All, &cfg.All)
	a.swapping.Unlock()
	security, err := httpapi.LoadSecurity(cfg.API)
	return setup{cfg, security, restartRequired}, err
}

// swap puts a config into effect.
func (a *Agent) swap(next setup) {
	a.config = next.config
	a.log.SetLevel(hclog.LevelFromString(next.config.LogLevel))
	a.server.SetSecurity(next.security)
}

// plan lists the sources of the config in effect.
func (a *Agent) plan() client.Plan {
	plan := a.sources.configure(a.config)
	plan.Sources = append(plan.Sources, a.controllers.Load().sources(a.config)...)
	return plan
}

func (a *Agent) refingerprint(trigger string) *client.Round {
	plan := a.plan()
	a.watcher.Set(watched(plan), a.config.Watch.PollInterval)
	return a.manager.Reload(trigger, plan)
}

// reload is one whose quick sources' facts are in the store.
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
	a.reloads.Add(1)
	a.lastRefused.Store(err != nil)
	if err != nil {
		a.refusedReloads.Add(1)
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.log.Error("config refused; keeping the last good one", "error", line)
		}
		return reload{round: a.refingerprint(trigger), refusal: err}
	}

	a.swap(next)
	cfg, restartRequired, round := next.config, next.restartRequired, a.refingerprint(trigger)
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
