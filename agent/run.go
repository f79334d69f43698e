package agent

import (
	"context"
	"errors"
	"os"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/handover"
	"github.com/whorl-agent/whorl/internal/httpapi"
	"github.com/whorl-agent/whorl/internal/instance"
)

// Run serves until ctx ends, and then returns nil. An agent runs once. After it has
// handed over it stands by, and becomes active again if its successor ends.
func (a *Agent) Run(ctx context.Context) error {
	if a.ran.Swap(true) {
		return errors.New("an agent runs only once; make another with New")
	}
	defer a.stop()
	a.logConfigWarnings(a.config)
	go a.serveReloadRequests(ctx)

	err := a.takeOver(ctx)
	for err == nil {
		if err = a.serveActive(ctx); err == nil {
			err = a.standBy(ctx)
		}
	}
	if ctx.Err() != nil {
		a.log.Info("agent stopping")
		return nil
	}
	return err
}

// takeOver makes this agent active: as the only one, or as a successor.
func (a *Agent) takeOver(ctx context.Context) error {
	cfg := a.config
	if err := a.directoriesAnswer(ctx); err != nil {
		return err
	}
	security, err := files.Interruptibly(ctx, func() (*httpapi.Security, error) { return httpapi.LoadSecurity(cfg.API) })
	if err != nil {
		return err
	}
	a.server.SetSecurity(security)
	if instance.OthersCanWrite(cfg.StateDir) {
		a.log.Warn("others can write in state_dir, and so make the agent run commands; give it to the agent's user, with mode 700", "state_dir", cfg.StateDir)
	}
	if a.listeners.ID == "" {
		a.lock, err = instance.Acquire(cfg.StateDir, cfg.RunDir)
	} else if err = a.listeners.OpenOwn(); err == nil {
		if a.lock, err = instance.TryAcquire(cfg.StateDir, cfg.RunDir); errors.Is(err, instance.ErrInUse) {
			return a.succeed(ctx)
		}
	}
	if err != nil {
		return err
	}
	round, err := a.activate(ctx, false)
	if err == nil {
		go func() {
			if _, err := round.Wait(ctx); err == nil {
				a.announceReady()
			}
		}()
	}
	return err
}

// activate takes up the state, the controllers and the API, once the agent has the lock.
// An agent that has fingerprinted the machine before is ready at once.
func (a *Agent) activate(ctx context.Context, warm bool) (*client.Round, error) {
	if err := errors.Join(a.listeners.TakeName(), a.listeners.OpenTCP(a.listen, nil)); err != nil {
		return nil, err
	}
	if warm {
		a.catchUp(ctx)
	}

	a.swapping.Lock()
	defer a.swapping.Unlock()
	cfg, c := a.config, &controllers{store: a.Store(), log: a.log, refresh: a.manager.Refresh, rejudge: a.manager.Rejudge, reread: a.reread,
		machine: a.sources, judge: &a.judge, begun: make(chan struct{})}
	a.controllers.Store(c)
	a.sources.configure(cfg) // so that they have their saved state for the first run
	if err := a.sources.persist(cfg.StateDir); err != nil {
		return nil, err
	}
	round := a.refingerprint("start")
	var err error
	if c.judgeSaver, err = a.judge.Open(cfg.StateDir, a.log); err != nil {
		return nil, err
	}
	if err := a.manager.Persist(cfg.StateDir); err != nil {
		return nil, err
	}
	if err := c.open(cfg); err != nil {
		return nil, err
	}
	c.configure(cfg)
	a.lock.WritePIDFile()
	a.listeners.RemoveStale()

	a.startOnce.Do(func() { close(a.started) })
	if warm {
		a.announceReady()
	}
	a.server.Activate(c.routes()...)
	return round, nil
}

func (a *Agent) announceReady() {
	node := a.Store().Node()
	a.readyOnce.Do(func() { close(a.ready) })
	a.log.Info("agent ready", "name", node.Name, "pid", os.Getpid(), "socket", a.SocketPath(), "facts", len(node.Attributes), "index", node.Index)
}

// serveActive returns nil once the agent has given up the lock.
func (a *Agent) serveActive(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-a.repairs:
			result <- a.repairDirectories()
		case conn := <-a.successors:
			if yielded, err := a.handOver(handover.NewSession(ctx, conn)); yielded || err != nil {
				return err
			}
		}
	}
}

// deactivate stops all that writes or acts. The state goes first, so that the ending
// of the controllers is not recorded as a change.
func (a *Agent) deactivate() {
	a.manager.Release()
	if c := a.controllers.Swap(nil); c != nil {
		c.close()
	}
	a.sources.release()
}

// shutDown takes no lock that a reload could be holding.
func (a *Agent) shutDown() {
	a.manager.Close() // before the server, so that a waiting reload gets its answer
	a.watcher.Close()
	if a.server.Active() {
		a.server.Close()
	}
	a.deactivate()
	a.listeners.Withdraw()
	if a.lock != nil {
		a.lock.Release()
	}
	// A standby or a failed successor passes its last requests to whoever is active.
	a.listeners.Close()
	a.server.Drain()
	a.sources.close()
}
