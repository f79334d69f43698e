package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/unixsock"
)

const (
	systemRunDir = "/run/whorl"
	// requestTimeout is for requests that do not block, so that a frozen agent
	// cannot hang a script.
	requestTimeout = 10 * time.Second
	// reconnectPause is short because a restart takes milliseconds.
	reconnectPause = 100 * time.Millisecond
)

// remoteFlags are those of every command that talks to an agent.
func remoteFlags(more ...cli.Flag) []cli.Flag {
	return append(more,
		&cli.StringFlag{Name: "address", Usage: "the agent's `URL`: unix:///path, or http(s)://host:port with any token in $WHORL_TOKEN", Sources: cli.EnvVars("WHORL_ADDR")},
		configFlag("find the agent by the run_dir in this config `PATH`"),
		jsonFlag())
}

// connect finds the agent. Call it again to reconnect: it may be at another
// socket by then.
func connect(ctx context.Context, cmd *cli.Command) (*api.Client, error) {
	address := cmd.String("address")
	if address == "" {
		socket, err := findSocket(ctx, cmd)
		if err != nil {
			return nil, err
		}
		address = "unix://" + socket
	}
	agent, err := api.New(api.Config{Address: address, Token: os.Getenv("WHORL_TOKEN")})
	if err != nil {
		return nil, usageError{cmd.FullName(), err}
	}
	return agent, nil
}

func findSocket(ctx context.Context, cmd *cli.Command) (string, error) {
	configPaths := cmd.StringSlice("config")
	// A config error is ignored, since an agent may be running on its last good config.
	cfg, configErr := config.Load(config.Options{Paths: configPaths, SeamlessUpgrades: seamlessSwitch(cmd), Plugins: pluginsOf(cmd)})
	id := instanceID(cmd, cfg)
	if err := instance.CheckID(id); err != nil {
		return "", usageError{cmd.FullName(), err}
	}
	sockets := []string{instance.SocketPath(cfg.RunDir, id)}
	if len(configPaths) == 0 { // an agent started with no XDG_RUNTIME_DIR listens in state_dir
		sockets = slices.Compact(append(sockets, instance.SocketPath(cfg.StateDir, id), instance.SocketPath(systemRunDir, id)))
	}
	for _, socket := range sockets {
		conn, err := unixsock.Dial(ctx, socket)
		if err == nil {
			return socket, conn.Close()
		}
		if errors.Is(err, fs.ErrPermission) && configErr == nil {
			return socket, nil // so that the error names the agent that is there
		}
	}
	if configErr != nil {
		return "", errors.Join(configErr, fmt.Errorf("%w through this config; fix it, or give -address", api.ErrUnreachable))
	}
	return sockets[0], nil
}

// instanceID is empty unless the switch is on. Only "whorl health" has the flags.
func instanceID(cmd *cli.Command, cfg *config.Config) string {
	if !cfg.SeamlessUpgrades {
		return ""
	}
	return cmd.String("instance-id")
}

// withAgent runs a command's requests, within a limit unless that is 0.
func withAgent(limit time.Duration, action func(context.Context, *cli.Command, *api.Client) error) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		ctx, cancel := within(ctx, limit)
		defer cancel()
		agent, err := connect(ctx, cmd)
		if err != nil {
			return err
		}
		defer agent.Close()

		if err = action(ctx, cmd, agent); errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("%w: no answer within %s", api.ErrUnreachable, limit)
		}
		return withRemedy(cmd, err)
	}
}

func isPermissionDenied(err error) bool {
	return errors.Is(err, api.ErrUnreachable) && errors.Is(err, fs.ErrPermission)
}

// withRemedy adds what to do about an agent that cannot be reached.
func withRemedy(cmd *cli.Command, err error) error {
	switch {
	case isPermissionDenied(err):
		return fmt.Errorf("%w; run as root or as a member of the socket's group", err)
	case !errors.Is(err, api.ErrUnreachable):
		return err
	case cmd.String("address") != "":
		return fmt.Errorf("%w; check that it runs, and -address or WHORL_ADDR", err)
	case !cmd.IsSet("config") && os.Geteuid() != 0:
		return fmt.Errorf("%w; none is in %s either; start \"whorl agent\", or give -address or -config", err, systemRunDir)
	default:
		return fmt.Errorf("%w; start \"whorl agent\", or if it runs elsewhere give -address or -config", err)
	}
}

// withReconnect is for commands that outlast the agent's restarts. It repeats
// attempt while the agent is away or starting, and calls lost with the cause. A lost connection is
// not reported if the next one works, as it does after a handover.
func withReconnect(ctx context.Context, cmd *cli.Command, attempt func(*api.Client) error, lost func(error)) error {
	var lastCut time.Time
	for {
		cut := false
		agent, err := connect(ctx, cmd)
		if err == nil {
			// Until it is healthy, the agent's facts may be those of its last run.
			if err = agent.Health(ctx); err == nil {
				err = attempt(agent)
				cut = errors.Is(err, api.ErrUnreachable)
			}
			agent.Close()
		}
		refusal, refused := errors.AsType[*api.Error](err)
		if !errors.Is(err, api.ErrUnreachable) && (!refused || refusal.Status < 500) {
			return err
		}
		if isPermissionDenied(err) {
			err = withRemedy(cmd, err)
		}
		if !cut || time.Since(lastCut) < 2*reconnectPause {
			lost(err)
		}
		if cut {
			lastCut = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reconnectPause):
		}
	}
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}
