package cli

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/internal/retry"
)

// trimAfterStart returns the start's garbage to the system. An idle agent allocates
// so little that the runtime would hold on to it for minutes.
func trimAfterStart(ctx context.Context, running *agent.Agent) {
	select {
	case <-running.Ready():
	case <-ctx.Done():
	}
	if retry.Sleep(ctx, time.Second) { // until the first publishing and saving are done
		debug.FreeOSMemory()
	}
}
