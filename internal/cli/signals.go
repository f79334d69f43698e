package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/whorl-agent/whorl/agent"
)

// The agent's signals are all here. SIGHUP reloads it, SIGTERM and SIGINT stop it,
// and SIGPIPE does nothing.

// takeSignals must be called first, since an unhandled SIGHUP ends the process. The context ends
// at SIGTERM or SIGINT.
func takeSignals() (ctx context.Context, hangups <-chan os.Signal, stop func()) {
	// The channel holds one signal, so a burst may cause only one more reload, but never none.
	sighup := make(chan os.Signal, 1)
	signal.Notify(sighup, syscall.SIGHUP)
	ctx, stop = signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	return ctx, sighup, stop
}

// reloadOnSIGHUP leads to FingerprintManager.Reload, by way of agent/reload.go.
func reloadOnSIGHUP(hangups <-chan os.Signal, running *agent.Agent) {
	for range hangups {
		running.RequestReload("sighup")
	}
}

// surviveSIGPIPE keeps the loss of the log's reader from ending the agent. Ignoring the
// signal instead would be inherited by children.
func surviveSIGPIPE() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// exitOnSIGHUP is for every command but the agent: to them it means that the terminal is gone.
func exitOnSIGHUP() { signal.Reset(syscall.SIGHUP) }

// exitOnSIGTERM is for a command that has nothing to clean up.
func exitOnSIGTERM() { signal.Reset(syscall.SIGTERM, syscall.SIGINT) }
