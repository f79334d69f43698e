package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/daemon"
)

func (a *app) daemonCommand() *cli.Command {
	return &cli.Command{
		Name:        "daemon",
		Usage:       "show, start, restart or stop the configured daemons",
		Description: examples("whorl daemon status", "whorl daemon ensure containerd"),
		Commands: []*cli.Command{{
			Name:        "status",
			Usage:       "print the state of one daemon, or of all",
			ArgsUsage:   "[NAME]",
			Description: examples("whorl daemon status", "whorl daemon status -json nomad"),
			Flags:       remoteFlags(),
			Action:      withAgent(requestTimeout, a.daemonStatus),
		}, {
			Name:        "ensure",
			Usage:       "start a daemon if need be, and wait until it is ready",
			ArgsUsage:   "NAME",
			Description: examples("whorl daemon ensure containerd", "whorl daemon ensure nomad -timeout 2m"),
			Flags:       remoteFlags(timeoutFlag()),
			Action:      a.changeDaemon((*api.Client).EnsureDaemon),
		}, {
			Name:        "restart",
			Usage:       "restart a daemon, and wait until the new process is ready",
			ArgsUsage:   "NAME",
			Description: examples("whorl daemon restart containerd"),
			Flags:       remoteFlags(timeoutFlag()),
			Action:      a.changeDaemon((*api.Client).RestartDaemon),
		}, {
			Name:        "stop",
			Usage:       "stop a daemon, and wait until it is gone",
			ArgsUsage:   "NAME",
			Description: examples("whorl daemon stop nomad"),
			Flags:       remoteFlags(timeoutFlag()),
			Action:      a.changeDaemon((*api.Client).StopDaemon),
		}},
	}
}

func (a *app) daemonStatus(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	if cmd.Args().Present() {
		name, err := daemonName(cmd)
		if err != nil {
			return err
		}
		one, err := agent.Daemon(ctx, name)
		if err == nil {
			a.printDaemon(cmd, one)
		}
		return err
	}
	all, err := agent.Daemons(ctx)
	switch {
	case err != nil:
		return err
	case cmd.Bool("json"):
		printJSON(a.out, all)
	case len(all) == 0:
		a.out.line("There are no daemons: the config has no daemon block.")
	default:
		a.out.daemons(all...)
	}
	return nil
}

func daemonName(cmd *cli.Command) (string, error) {
	if name := cmd.Args().First(); cmd.NArg() == 1 && routable(name) {
		return name, nil
	}
	return "", misuse(cmd, "give the NAME of one daemon")
}

type daemonChange func(*api.Client, context.Context, string, func(string)) (api.Daemon, error)

func (a *app) changeDaemon(change daemonChange) cli.ActionFunc {
	return func(ctx context.Context, cmd *cli.Command) error {
		name, err := daemonName(cmd)
		if err != nil {
			return err
		}
		ctx, cancel := within(ctx, cmd.Duration("timeout"))
		defer cancel()

		var result api.Daemon
		unmet := "no answer from the agent"
		progress := func(message string) {
			if message != unmet {
				a.err.line(a.err.paint(faint, name+": "+message))
			}
			unmet = message
		}
		attempt := func(agent *api.Client) (err error) {
			result, err = change(agent, ctx, name, progress)
			return err
		}
		// Only ensure is safe to repeat.
		if cmd.Name == "ensure" {
			err = withReconnect(ctx, cmd, attempt, func(err error) { progress(err.Error()) })
		} else {
			err = withAgent(0, func(_ context.Context, _ *cli.Command, agent *api.Client) error { return attempt(agent) })(ctx, cmd)
		}
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("daemon %q is not done after %s: %s", name, cmd.Duration("timeout"), unmet)
		}
		if err == nil || cmd.Bool("json") && result.Name != "" {
			a.printDaemon(cmd, result)
		}
		return err
	}
}

func (a *app) printDaemon(cmd *cli.Command, one api.Daemon) {
	if cmd.Bool("json") {
		printJSON(a.out, one)
	} else {
		a.out.daemons(one)
	}
}

func (p *printer) daemons(all ...api.Daemon) {
	colours := map[string]colour{daemon.Running: green, daemon.Starting: yellow, daemon.Failed: red, daemon.Missing: red}
	var rows [][]cell
	for _, d := range all {
		detail := d.Reason
		if detail == "" && !d.Started.IsZero() {
			detail = "since " + d.Started.Local().Format(time.DateTime)
		}
		rows = append(rows, []cell{{text: d.Name}, {d.State, colours[d.State]}, {detail, faint}})
	}
	p.table("", rows)
}
