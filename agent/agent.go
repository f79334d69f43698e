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
//   - Only the holder of the lock in state_dir writes there, acts, or serves facts.
//   - Nothing leaves the machine unless the config asks for it.
//   - An embedded agent takes no signals, and never runs its host's binary again.
//     Child daemons inherit the signals that the host ignores, so a host that may run
//     under nohup should take SIGHUP, as for [Agent.RequestReload].
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/kmsg"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/watch"
)

// Options are what an agent takes from its program rather than from config files.
type Options struct {
	// ConfigPaths are files and directories, read at the start and on every reload. With
	// none, the user's default directory is read if it exists.
	ConfigPaths []string

	// Root is where /proc, /sys, /dev and /etc are looked up. The default is "/".
	Root string

	// LogLevel and SeamlessUpgrades win over the config files, where they are set.
	LogLevel         string
	SeamlessUpgrades *bool

	// Plugins are sources that run beside the built-in ones.
	Plugins []fingerprint.Plugin

	// Fingerprinters also run beside them, under these names. They take no settings, may
	// report any key, and are not published by default.
	Fingerprinters map[string]fingerprint.Fingerprinter

	// NVMLHelper is the command line of "whorl nvml-helper". Without it, GPUs are
	// read through nvidia-smi.
	NVMLHelper []string

	// InstanceID names the socket when seamless upgrades are on. The default is random.
	InstanceID string

	// StartSuccessor serves "whorl upgrade", which is refused without it. It starts
	// the next agent, and returns the pid that handedOver yields once that is active.
	StartSuccessor func(ctx context.Context, handedOver <-chan int) (pid int, err error)

	// LogOutput is standard error by default.
	LogOutput io.Writer
}

// Agent keeps a machine's description current, and serves it.
type Agent struct {
	stateDir, listen string // no reload changes these

	readConfig func() (*config.Config, error)
	log        hclog.Logger
	sources    *sources
	manager    *client.FingerprintManager
	judge      rules.Judge
	watcher    *watch.Watcher
	server     *httpapi.Server
	listeners  *instance.Listeners

	// These are set while the agent is active. Only Run's goroutine uses the lock.
	lock        *instance.Lock
	controllers atomic.Pointer[controllers]

	ran                  atomic.Bool
	requested            chan string   // the trigger of a reload that nobody waits for
	started              chan struct{} // reloads may begin
	ready                chan struct{}
	stopping             chan struct{}
	startOnce, readyOnce sync.Once

	repairs     chan chan<- error // requests to Run's goroutine
	pings       files.Guard
	reloadBegan atomic.Pointer[time.Time] // set while reloading is held

	successors     chan *net.UnixConn
	handedOver     chan int
	startSuccessor func(context.Context, <-chan int) (int, error)
	upgrading      sync.Mutex

	// reloading orders reloads, and is held while one waits for the config's files.
	// Run's goroutine takes only swapping, which guards the next two fields.
	reloading, swapping sync.Mutex
	config              *config.Config // the last good one
	configError         string         // why the last reload refused a newer one

	metrics                 atomic.Pointer[setting.Metrics] // of config, so that a scrape takes no lock
	reloads, refusedReloads atomic.Uint64
	lastRefused             atomic.Bool
}

// New loads the config. It touches nothing until [Agent.Run].
func New(options Options) (*Agent, error) {
	loading := config.Options{Paths: slices.Clone(options.ConfigPaths), Root: options.Root, LogLevel: options.LogLevel, SeamlessUpgrades: options.SeamlessUpgrades,
		Plugins: slices.Clone(options.Plugins), Fingerprinters: maps.Clone(options.Fingerprinters), NVMLHelper: options.NVMLHelper}
	readConfig := func() (*config.Config, error) { return config.Load(loading) }
	cfg, err := readConfig()
	if err != nil {
		return nil, err
	}
	a := &Agent{
		readConfig: readConfig, config: cfg, stateDir: cfg.StateDir, listen: cfg.API.Listen,
		log:       newLogger(cfg, options.LogOutput),
		requested: make(chan string, 1), started: make(chan struct{}), ready: make(chan struct{}), stopping: make(chan struct{}),
		repairs: make(chan chan<- error), pings: files.Guard{Limit: loopLimit},
		successors: make(chan *net.UnixConn), handedOver: make(chan int, 1), startSuccessor: options.StartSuccessor,
	}
	a.metrics.Store(&cfg.Metrics)
	a.listeners = &instance.Listeners{RunDir: cfg.RunDir, Serve: func(l net.Listener) { a.server.Serve(l) }}
	if cfg.SeamlessUpgrades {
		a.listeners.ID = cmp.Or(options.InstanceID, strings.ToLower(rand.Text()[:10]))
	}
	a.manager = client.NewFingerprintManager(a.log)
	a.watcher = watch.New(a.log, a.manager.Refresh)
	a.sources = &sources{log: a.log, watcher: a.watcher, kernelLog: kmsg.New(cfg.Root), embedded: loading.Fingerprinters}
	a.server = httpapi.New(httpapi.Backend{
		Store: a.Store(), Reload: a.Reload, Ready: a.ready, Alive: a.alive, Log: a.log, Stats: a.stats,
		Publishers:   func() map[string]client.PublisherStatus { return a.controllers.Load().statuses() },
		Published:    func() map[string][]api.Published { return a.controllers.Load().published() },
		ActiveSocket: instance.SocketPath(cfg.RunDir, ""), HasName: a.listeners.HasName, Handover: a.onSuccessor, Upgrade: a.upgrade,
	})
	return a, instance.CheckID(a.listeners.ID)
}

// Store returns the agent's facts. Read it once [Agent.Ready] has closed.
func (a *Agent) Store() *client.Store { return a.manager.Store() }

// Ready closes when the first fingerprint is done and the agent is active. It stays
// open if Run fails.
func (a *Agent) Ready() <-chan struct{} { return a.ready }

// SocketPath returns where this instance serves its API.
func (a *Agent) SocketPath() string { return instance.SocketPath(a.listeners.RunDir, a.listeners.ID) }

func (a *Agent) stats() httpapi.Stats {
	// Read in this order, so that a reload in between cannot make the parts outgrow the whole.
	refused := a.refusedReloads.Load()
	return httpapi.Stats{Reloads: a.reloads.Load(), RefusedReloads: refused, LastReloadRefused: a.lastRefused.Load(), Durations: a.manager.Durations(),
		Chosen: *a.metrics.Load()}
}

func newLogger(cfg *config.Config, output io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.LevelFromString(cfg.LogLevel), JSONFormat: cfg.LogJSON, Output: output})
}
