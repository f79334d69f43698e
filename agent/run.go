package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/handover"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// lockPoll is how soon a standby or a successor sees that the active agent is gone.
	lockPoll = 20 * time.Millisecond
	// handoverPatience outlasts an agent that is itself still starting or handing over.
	handoverPatience = time.Minute
	// returnPatience is how long one instance waits for another to take or free a socket.
	returnPatience = 5 * time.Second
)

// Run serves until ctx ends, and then returns nil. An agent runs once. After it has
// handed over it stands by, and becomes active again if its successor ends.
func (a *Agent) Run(ctx context.Context) error {
	if a.ran.Swap(true) {
		return errors.New("an agent runs only once; make another with New")
	}
	defer a.shutDown()
	a.logConfigWarnings(a.config)
	go a.serveReloadRequests(ctx)

	listen := a.config.API.Listen // no reload changes it
	err := a.takeOver(ctx)
	for err == nil {
		if err = a.serveTerm(ctx); err == nil {
			err = a.standBy(ctx, listen)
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
	first, err := a.build(cfg)
	if err != nil {
		return err
	}
	a.server.SetSecurity(first.security)
	if a.doors.ID == "" {
		a.claim, err = instance.Acquire(cfg.StateDir, cfg.RunDir)
	} else if err = a.doors.OpenOwn(); err == nil {
		if a.claim, err = instance.TryAcquire(cfg.StateDir, cfg.RunDir); errors.Is(err, instance.ErrInUse) {
			return a.succeed(ctx, first)
		}
	}
	if err != nil {
		return err
	}
	round, err := a.activate(false)
	if err == nil {
		go func() {
			if _, err := round.Wait(ctx); err == nil {
				a.announceReady()
			}
		}()
	}
	return err
}

func (a *Agent) succeed(ctx context.Context, first setup) error {
	cfg := first.config
	a.log.Info("another agent is active; fingerprinting before taking over")
	if _, err := a.swap("start", first).Wait(ctx); err != nil {
		return err
	}

	var session *handover.Session
	for giveUp := time.Now().Add(handoverPatience); ; retry.Sleep(ctx, lockPoll) {
		var err error
		// The old agent may have died meanwhile.
		if a.claim, err = instance.TryAcquire(cfg.StateDir, cfg.RunDir); errors.Is(err, instance.ErrInUse) {
			session, a.claim, err = handover.Take(ctx, a.doors, cfg.StateDir, cfg.API.Listen, a.server.Hold)
		}
		if err == nil {
			break
		}
		session = nil
		if _, fatal := errors.AsType[handover.Fatal](err); fatal || ctx.Err() != nil || time.Now().After(giveUp) {
			return fmt.Errorf("cannot take over from the agent on %s: %w", cfg.RunDir, err)
		}
	}
	if session != nil {
		defer session.Close()
	}
	_, err := a.activate(true)
	switch {
	case session == nil:
	case err == nil:
		session.Done()
	default:
		a.handBack(ctx, session)
	}
	return err
}

// handBack keeps a failed successor's socket open until the old agent has the link again.
func (a *Agent) handBack(ctx context.Context, session *handover.Session) {
	a.endTerm()
	a.claim.Release()
	a.claim = nil
	session.Close()
	for giveUp := time.Now().Add(returnPatience); a.doors.HasName() && time.Now().Before(giveUp); {
		if !retry.Sleep(ctx, lockPoll) {
			return
		}
	}
}

// activate takes up the state, the duties and the API, once the agent has the claim.
// An agent that has fingerprinted the machine before is ready at once.
func (a *Agent) activate(warm bool) (*client.Round, error) {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	cfg := a.config
	if err := errors.Join(a.doors.ClaimName(), a.doors.OpenTCP(cfg.API.Listen, nil)); err != nil {
		return nil, err
	}
	if err := a.sources.plugins.Persist(cfg.StateDir, a.log); err != nil {
		return nil, err
	}

	d := &duties{begun: make(chan struct{})}
	a.duties.Store(d)
	if warm { // the old agent may have been reloaded since this one read the config
		if fresh, _, err := a.load(); err == nil {
			a.adopt(fresh)
			cfg = fresh.config
		}
	}
	plan, _ := a.plan(cfg) // it was built before
	round := a.refingerprint("start", plan)
	if err := a.manager.Persist(cfg.StateDir); err != nil {
		return nil, err
	}
	if err := d.open(a, cfg); err != nil {
		return nil, err
	}
	d.configure(cfg)
	a.claim.Announce()
	a.doors.Sweep()

	a.startOnce.Do(func() { close(a.started) })
	if warm {
		a.announceReady()
	}
	a.server.Activate(d.routes()...)
	return round, nil
}

func (a *Agent) announceReady() {
	node := a.Store().Node()
	a.readyOnce.Do(func() { close(a.ready) })
	a.log.Info("agent ready", "name", node.Name, "pid", os.Getpid(), "socket", a.SocketPath(), "facts", len(node.Attributes), "index", node.Index)
}

// serveTerm returns nil once the agent has given up the claim.
func (a *Agent) serveTerm(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case conn := <-a.successors:
			if yielded, err := a.handOver(handover.NewSession(ctx, conn)); yielded || err != nil {
				return err
			}
		}
	}
}

// onSuccessor turns away one that comes while another is being served. It tries again.
func (a *Agent) onSuccessor(conn *net.UnixConn) {
	select {
	case a.successors <- conn:
	default:
		_ = conn.Close()
	}
}

func (a *Agent) handOver(session *handover.Session) (yielded bool, err error) {
	defer session.Close()
	// Ending the duties would kill a rollout's step, perhaps a package manager.
	release, err := a.duties.Load().rollouts.Hold()
	if err != nil {
		session.Refuse(err)
		return false, nil
	}
	defer release()
	if err := session.Offer(a.doors, a.stateDir); err != nil {
		a.log.Warn("a successor gave up; staying active", "error", err)
		return false, a.doors.ClaimName()
	}
	a.log.Info("handing over to a successor")
	a.doors.PauseTCP()
	a.server.StandBy()

	a.reloading.Lock()
	a.endTerm()
	pid, err := session.Yield(a.claim)
	a.claim = nil
	plan, _ := a.plan(a.config) // without the duties, whose facts are the successor's now
	a.refingerprint("standby", plan)
	a.reloading.Unlock()
	if err != nil {
		a.log.Warn("the successor did not take over", "error", err)
		return true, nil
	}

	a.doors.CloseTCP()
	a.log.Info("handed over; standing by until SIGTERM", "successor", pid)
	select {
	case a.handedOver <- pid:
	default: // it was not started by Upgrade
	}
	return true, nil
}

// endTerm stops all that writes or acts. The state goes first, so that the ending
// of the duties is not recorded as a change.
func (a *Agent) endTerm() {
	a.manager.Release()
	if d := a.duties.Swap(nil); d != nil {
		d.close()
	}
	a.sources.plugins.Release()
}

// standBy returns nil once the agent is active again.
func (a *Agent) standBy(ctx context.Context, listen string) error {
	var blocked time.Time // since when the lock has been free, and the TCP address taken
	for ; ctx.Err() == nil; retry.Sleep(ctx, lockPoll) {
		claim, err := instance.TryAcquire(a.stateDir, a.doors.RunDir)
		if err != nil {
			blocked = time.Time{}
			continue
		}
		// An instance that still has the TCP socket is about to take over, or to exit.
		if err := a.doors.OpenTCP(listen, nil); err != nil {
			claim.Unlock()
			if blocked.IsZero() {
				a.log.Warn("no agent is active, but this one cannot listen yet", "error", err)
				blocked = time.Now()
			}
			if time.Since(blocked) > returnPatience {
				return err
			}
			continue
		}
		a.claim = claim
		a.log.Warn("the active agent is gone; taking over again")
		a.server.Hold()
		_, err = a.activate(true)
		return err
	}
	return ctx.Err()
}

// shutDown takes no lock that a reload could be holding.
func (a *Agent) shutDown() {
	a.manager.Close() // before the server, so that a waiting reload gets its answer
	a.watcher.Close()
	if a.server.Active() {
		a.server.Close()
	}
	a.endTerm()
	a.doors.Withdraw()
	if a.claim != nil {
		a.claim.Release()
	}
	// A standby or a failed successor passes its last requests to whoever is active.
	a.doors.Close()
	a.server.Drain()
	a.sources.close(a.log)
	close(a.stopping)
}

// upgrade serves "whorl upgrade".
func (a *Agent) upgrade(ctx context.Context) (int, error) {
	if a.startSuccessor == nil {
		return 0, errors.New("this agent is embedded in another program, and cannot start a successor")
	}
	if !a.upgrading.TryLock() {
		return 0, errors.New("an upgrade is already under way")
	}
	defer a.upgrading.Unlock()
	select {
	case <-a.handedOver: // from an earlier term
	default:
	}
	return a.startSuccessor(ctx, a.handedOver)
}
