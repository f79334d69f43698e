package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/instance"
)

// directoryWait is how long a reload or a stop waits to learn that state_dir and run_dir answer.
const directoryWait = 2 * time.Second

// directoriesAnswer returns an error if state_dir or run_dir is on a mount that does not answer.
func (a *Agent) directoriesAnswer(ctx context.Context) error {
	if err := files.Answers(ctx, a.stateDir); err != nil {
		return fmt.Errorf("state_dir %w", err)
	}
	if err := files.Answers(ctx, a.listeners.RunDir); err != nil {
		return fmt.Errorf("run_dir %w", err)
	}
	return nil
}

// checkDirectories has Run's goroutine make state_dir and run_dir again, if something has
// removed them or the files that the agent holds there.
func (a *Agent) checkDirectories(ctx context.Context) error {
	if !a.server.Active() {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, directoryWait, files.ErrHung)
	defer cancel()
	intact, err := files.Bounded(ctx, a.stateDir+" or "+a.listeners.RunDir, func() (bool, error) {
		return instance.HasFiles(a.stateDir, a.listeners.RunDir) && a.listeners.HasName(), nil
	})
	if err != nil || intact {
		return err
	}
	result := make(chan error, 1)
	select {
	case a.repairs <- result:
		return <-result
	case <-ctx.Done(): // it is handing over
		return nil
	}
}

func (a *Agent) repairDirectories() error {
	if err := a.lock.Renew(a.stateDir); err != nil {
		return err
	}
	a.log.Warn("files were removed from state_dir or run_dir; making them again")
	a.lock.WritePIDFile()
	return errors.Join(a.listeners.Reopen(), a.manager.Persist(a.stateDir), a.controllers.Load().saveAgain())
}

// stop shuts down, but does not wait for files on a mount that does not answer.
func (a *Agent) stop() {
	defer close(a.stopping)
	done := make(chan struct{})
	go func() {
		defer close(done)
		a.shutDown()
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
		}
		ctx, cancel := context.WithTimeoutCause(context.Background(), directoryWait, files.ErrHung)
		err := a.directoriesAnswer(ctx)
		if cancel(); err != nil {
			a.log.Warn("stopping without saving or cleaning up", "error", err)
			return
		}
	}
}
