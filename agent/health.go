package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	// loopLimit outlasts a bounded wait for a mount, and is within a client's timeout.
	loopLimit = 8 * time.Second
	// reloadLimit is for the part of a reload that holds up the next. All of it is bounded.
	reloadLimit = time.Minute
)

// alive passes through the lock of each of the agent's loops. A source or a target that
// hangs holds none of them, and so does not count.
func (a *Agent) alive(ctx context.Context) error {
	if began := a.reloadBegan.Load(); began != nil && time.Since(*began) > reloadLimit {
		return fmt.Errorf("a reload has been stuck for more than %s; restart the agent", reloadLimit)
	}
	for _, loop := range []struct {
		name string
		ping func()
	}{
		{"fingerprinting", func() { a.manager.Durations() }},
		{"watching", a.watcher.Ping},
		{"publishing", func() { a.controllers.Load().statuses() }},
	} {
		err := a.pings.Do(ctx, loop.name, func() error { loop.ping(); return nil })
		if errors.Is(err, files.ErrHung) {
			return fmt.Errorf("%s has been stuck for more than %s; restart the agent", loop.name, a.pings.Limit)
		} else if err != nil {
			return err
		}
	}
	return nil
}
