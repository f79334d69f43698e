// Package agent is the whorl agent, for the whorl command and for programs that
// embed it.
//
// These always hold:
//
//   - There is one reload path: parse, validate, build, swap, wait. A refused
//     config changes no setting, but the machine is still fingerprinted again.
//     Every setting reloads, or is named in the report as needing a restart.
//   - Requests to reload may collapse, but a reload always starts after the last
//     one. Stopping never waits behind a reload.
//   - Only the holder of the lock in state_dir writes there.
//   - Nothing leaves the machine unless the config asks for it.
//   - An embedded agent takes no signals, and never runs its host's binary again.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/unixsock"
	"github.com/whorl-agent/whorl/internal/watch"
)

// Options are what an agent takes from its program rather than from config files.
type Options struct {
	// Config is loaded at the start and on every reload.
	Config config.Options

	// Fingerprinters run beside the built-in ones, under these names.
	Fingerprinters map[string]fingerprint.Fingerprinter

	// NVMLHelper is the command line of "whorl nvml-helper". Without it, GPUs are
	// read through nvidia-smi.
	NVMLHelper []string

	// LogOutput is standard error by default.
	LogOutput io.Writer
}

// Agent keeps a machine's description current, and serves it.
type Agent struct {
	options config.Options
	log     hclog.Logger
	sources *sources
	manager *client.FingerprintManager
	watcher *watch.Watcher
	server  *httpapi.Server
	duties  *duties // set before the API serves

	ran       atomic.Bool
	requested chan string   // the trigger of a reload that nobody waits for
	started   chan struct{} // reloads may begin
	ready     chan struct{}
	stopping  chan struct{}

	reloading sync.Mutex
	config    *config.Config // the last good one

	reloads, refusedReloads atomic.Uint64
	lastRefused             atomic.Bool
}

// New loads the config. It touches nothing until [Agent.Run].
func New(options Options) (*Agent, error) {
	cfg, err := config.Load(options.Config)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		options: options.Config, config: cfg, log: newLogger(cfg, options.LogOutput), sources: newSources(options, cfg.Root),
		requested: make(chan string, 1),
		started:   make(chan struct{}), ready: make(chan struct{}), stopping: make(chan struct{}),
	}
	a.manager = client.NewFingerprintManager(a.log)
	a.watcher = watch.New(a.log, a.manager.Refresh)
	a.server = httpapi.New(httpapi.Backend{
		Store: a.Store(), Reload: a.Reload, Ready: a.ready, Log: a.log, Stats: a.stats,
		Publishers: func() map[string]client.PublisherStatus { return a.duties.statuses() },
		Published:  func() map[string][]api.Published { return a.duties.publishers.Published() },
	})
	return a, nil
}

// Store returns the agent's facts. Read it once [Agent.Ready] has closed.
func (a *Agent) Store() *client.Store { return a.manager.Store() }

// Ready closes when the first fingerprint is done. It stays open if Run fails.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// Run serves until ctx ends, and then returns nil. An agent runs once.
func (a *Agent) Run(ctx context.Context) error {
	if a.ran.Swap(true) {
		return errors.New("an agent runs only once; make another with New")
	}
	defer close(a.stopping)
	defer a.sources.close(a.log)
	cfg := a.config
	a.logConfigWarnings(cfg)

	first, err := a.build(cfg)
	if err != nil {
		return err
	}
	claim, err := instance.Acquire(cfg.StateDir, cfg.RunDir)
	if err != nil {
		return err
	}
	defer claim.Release()
	// Callers queue on these until there is something true to tell them.
	listeners, err := listen(cfg)
	for _, listener := range listeners {
		defer listener.Close()
	}
	if err != nil {
		return err
	}

	if err := a.sources.plugins.Persist(cfg.StateDir, a.log); err != nil {
		return err
	}
	defer a.sources.plugins.Release()
	defer a.manager.Close()
	defer a.watcher.Close()
	round := a.swap("start", first)
	if err := a.manager.Persist(cfg.StateDir); err != nil {
		return err
	}
	if a.duties, err = a.openDuties(cfg); err != nil {
		return err
	}
	defer a.duties.close()
	a.duties.configure(cfg)
	a.server.AddRoutes(a.duties.routes()...)

	for _, listener := range listeners {
		a.server.Serve(listener)
	}
	defer a.server.Close()
	close(a.started)
	go a.serveReloadRequests(ctx)

	if report, err := round.Wait(ctx); err == nil {
		a.log.Info("agent ready", "name", cfg.Name, "pid", os.Getpid(), "socket", instance.SocketPath(cfg.RunDir),
			"facts", len(a.Store().Node().Attributes), "index", report.Index)
		close(a.ready)
	}
	<-ctx.Done()
	a.log.Info("agent stopping")
	a.manager.Close() // before the server, so that a waiting reload gets its answer
	return nil
}

func (a *Agent) stats() httpapi.Stats {
	// Read in this order, so that a reload in between cannot make the parts outgrow the whole.
	refused := a.refusedReloads.Load()
	return httpapi.Stats{Reloads: a.reloads.Load(), RefusedReloads: refused, LastReloadRefused: a.lastRefused.Load(), Durations: a.manager.Durations()}
}

// listen returns the listeners that it opened, even with an error.
func listen(cfg *config.Config) ([]net.Listener, error) {
	local, err := unixsock.Listen(instance.SocketPath(cfg.RunDir), 0o660)
	if err != nil {
		return nil, fmt.Errorf("run_dir: %w", err)
	}
	listeners := []net.Listener{local}
	if cfg.API.Listen != "" {
		remote, err := net.Listen("tcp", cfg.API.Listen)
		if err != nil {
			return listeners, fmt.Errorf("api.listen: %w; free the address or set another", err)
		}
		listeners = append(listeners, remote)
	}
	return listeners, nil
}

func newLogger(cfg *config.Config, output io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.LevelFromString(cfg.LogLevel), JSONFormat: cfg.LogJSON, Output: output})
}
