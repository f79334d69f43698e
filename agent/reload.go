package agent

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/setting"
)

// slowConfig is how long a reload waits for the config before it reads the machine without it.
const slowConfig = time.Second

// Reload reads the config again, runs every fingerprinter and waits for them. A
// refused config is no error of the call: it is in the report's Error.
func (a *Agent) Reload(ctx context.Context) (client.Report, error) {
	select {
	case <-a.started:
		return a.beginReload("reload").wait(ctx, a)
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
			go func() { _, _ = begun.wait(waiting, a) }()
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
	a.config, a.configError = next.config, ""
	a.log.SetLevel(hclog.LevelFromString(next.config.LogLevel))
	a.server.SetSecurity(next.security)
	a.metrics.Store(&next.config.Metrics)
}

// plan lists the sources of the config in effect.
func (a *Agent) plan() client.Plan {
	plan := a.sources.configure(a.config)
	plan.ConfigError, plan.Judge = a.configError, a.judge.For(a.config.Rules)
	plan.Sources = append(plan.Sources, a.controllers.Load().sources(a.config)...)
	return plan
}

func (a *Agent) refingerprint(trigger string) *client.Round {
	plan := a.plan()
	a.watcher.Set(watched(plan), a.config.Watch.PollInterval)
	return a.manager.Reload(trigger, plan)
}

// reread returns once every fact is from a reading that began after it was called. One round
// starts the work that sources do in the background, and a second takes its results.
func (a *Agent) reread(ctx context.Context) error {
	a.sources.awaitBackground(ctx)
	if err := a.awaitRound(ctx); err != nil || !a.sources.awaitBackground(ctx) {
		return err
	}
	return a.awaitRound(ctx)
}

// awaitRound runs every source again under the config in effect, and waits for them. Its caller is
// a controller, which whoever holds swapping may be waiting to close.
func (a *Agent) awaitRound(ctx context.Context) error {
	begun := make(chan *client.Round, 1)
	go func() {
		a.swapping.Lock()
		defer a.swapping.Unlock()
		if ctx.Err() == nil {
			a.sources.reapply()
			begun <- a.refingerprint("rollout")
		}
	}()
	select {
	case round := <-begun:
		_, err := round.Wait(ctx)
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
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

	a.reloadBegan.Store(new(time.Now()))
	defer a.reloadBegan.Store(nil)

	// The machine is read even while the config's mount does not answer.
	slow := time.AfterFunc(slowConfig, func() {
		a.swapping.Lock()
		defer a.swapping.Unlock()
		a.refingerprint(trigger)
	})
	next, err := a.load()
	slow.Stop()
	a.swapping.Lock()
	defer a.swapping.Unlock()
	a.reloads.Add(1)
	a.lastRefused.Store(err != nil)
	if err != nil {
		a.refusedReloads.Add(1)
		a.configError = err.Error()
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.log.Error("config refused; keeping the last good one", "error", line)
		}
		return reload{round: a.refingerprint(trigger), refusal: err}
	}

	a.swap(next)
	cfg, restartRequired, round := next.config, next.restartRequired, a.refingerprint(trigger)
	a.controllers.Load().configure(cfg)
	a.logConfigWarnings(cfg)
	a.logRestartRequired(restartRequired)
	return reload{round: round, warnings: cfg.Warnings, restartRequired: restartRequired}
}

func (r reload) wait(ctx context.Context, a *Agent) (client.Report, error) {
	// A later reload ends this one's wait, but must not cut a repair short.
	if err := a.checkDirectories(context.WithoutCancel(ctx)); err != nil {
		a.log.Error("cannot use state_dir or run_dir", "error", err)
		r.warnings = append(slices.Clip(r.warnings), err.Error())
	}
	report, err := r.round.Wait(ctx)
	if err != nil {
		return report, err
	}
	report.Warnings = slices.Insert(report.Warnings, 0, r.warnings...)
	report.RestartRequired = append(report.RestartRequired, r.restartRequired...)
	if r.refusal != nil {
		report.Error = r.refusal.Error()
	}
	a.log.Info("reload done", "changes", len(report.Changes), "warnings", len(report.Warnings), "index", report.Index)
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
