package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/handover"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// lockPoll is how soon a standby or a successor sees that the active agent is gone.
	lockPoll = 20 * time.Millisecond
	// handoverTimeout outlasts an agent that is itself still starting or handing over.
	handoverTimeout = time.Minute
	// returnTimeout is how long one instance waits for another to take or free a socket.
	returnTimeout = 5 * time.Second
	// rereadTimeout keeps a dead mount from leaving the machine with no active agent.
	rereadTimeout = 2 * time.Second
)

func (a *Agent) succeed(ctx context.Context) error {
	cfg := a.config
	a.log.Info("another agent is active; fingerprinting before taking over")
	if _, err := a.refingerprint("start").Wait(ctx); err != nil {
		return err
	}

	var session *handover.Session
	for giveUp := time.Now().Add(handoverTimeout); ; retry.Sleep(ctx, lockPoll) {
		var err error
		// The old agent may have died meanwhile.
		if a.lock, err = instance.TryAcquire(cfg.StateDir, cfg.RunDir); errors.Is(err, instance.ErrInUse) {
			session, a.lock, err = handover.Take(ctx, a.listeners, cfg.StateDir, cfg.API.Listen, a.server.Hold)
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
	_, err := a.activate(ctx, true)
	switch {
	case session == nil:
	case err == nil:
		session.Done()
	default:
		a.handBack(ctx, session)
	}
	return err
}

// catchUp reads the config again, since the last active agent may have been reloaded.
func (a *Agent) catchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rereadTimeout)
	defer cancel()
	reloads := a.reloads.Load()
	next, err := files.Interruptibly(ctx, a.load)
	a.swapping.Lock()
	defer a.swapping.Unlock()
	if a.reloads.Load() != reloads {
		return // a SIGHUP overtook it, and may have read newer files
	}
	known := a.config.Warnings
	if err != nil {
		a.log.Warn("cannot read the config again; taking over with the last good one", "error", err)
		return
	}
	a.swap(next)
	if !slices.Equal(known, next.config.Warnings) {
		a.logConfigWarnings(next.config)
	}
	a.logRestartRequired(next.restartRequired)
}

// handBack keeps a failed successor's socket open until the old agent has the link again.
func (a *Agent) handBack(ctx context.Context, session *handover.Session) {
	a.deactivate()
	a.lock.Release()
	a.lock = nil
	session.Close()
	for giveUp := time.Now().Add(returnTimeout); a.listeners.HasName() && time.Now().Before(giveUp); {
		if !retry.Sleep(ctx, lockPoll) {
			return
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
	// Ending the controllers would kill a rollout's step, perhaps a package manager.
	release, err := a.controllers.Load().rollouts.Hold()
	if err != nil {
		session.Refuse(err)
		return false, nil
	}
	defer release()
	if err := session.Offer(a.listeners, a.stateDir); err != nil {
		a.log.Warn("a successor gave up; staying active", "error", err)
		return false, a.listeners.TakeName()
	}
	a.log.Info("handing over to a successor")
	a.listeners.PauseTCP()
	a.server.StandBy()

	a.swapping.Lock()
	a.deactivate()
	pid, err := session.Yield(a.lock)
	a.lock = nil
	a.refingerprint("standby") // without the controllers, whose facts are the successor's now
	a.swapping.Unlock()
	if err != nil {
		a.log.Warn("the successor did not take over", "error", err)
		return true, nil
	}

	a.listeners.CloseTCP()
	a.log.Info("handed over; standing by until SIGTERM", "successor", pid)
	select {
	case a.handedOver <- pid:
	default: // it was not started by Upgrade
	}
	return true, nil
}

// standBy returns nil once the agent is active again.
func (a *Agent) standBy(ctx context.Context) error {
	var blocked time.Time // since when the lock has been free, and the TCP address taken
	for ; ctx.Err() == nil; retry.Sleep(ctx, lockPoll) {
		lock, err := instance.TryAcquire(a.stateDir, a.listeners.RunDir)
		if err != nil {
			blocked = time.Time{}
			continue
		}
		// An instance that still has the TCP socket is about to take over, or to exit.
		if err := a.listeners.OpenTCP(a.listen, nil); err != nil {
			lock.Unlock()
			if blocked.IsZero() {
				a.log.Warn("no agent is active, but this one cannot listen yet", "error", err)
				blocked = time.Now()
			}
			if time.Since(blocked) > returnTimeout {
				return err
			}
			continue
		}
		a.lock = lock
		a.log.Warn("the active agent is gone; taking over again")
		a.server.Hold()
		_, err = a.activate(ctx, true)
		return err
	}
	return ctx.Err()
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
	case <-a.handedOver: // from an earlier active period
	default:
	}
	return a.startSuccessor(ctx, a.handedOver)
}
