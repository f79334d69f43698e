package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
)

func sinceFlag() *cli.DurationFlag {
	return &cli.DurationFlag{Name: "since", HideDefault: true, Usage: "only the changes of the last `DURATION`, such as 1h",
		Validator: func(d time.Duration) error {
			if d < 0 {
				return errors.New("it may not be negative")
			}
			return nil
		}}
}

func (a *app) fleetHistoryCommand() *cli.Command {
	return &cli.Command{
		Name:        "history",
		Usage:       "print what changed on which node, oldest first",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl fleet history -since 1h", "whorl fleet history -node gpu-07 gpu condition"),
		Flags:       remoteFlags(sinceFlag(), &cli.StringFlag{Name: "node", Usage: "only the changes of the node `NAME`, which may have left"}),
		Action:      withAgent(fleetTimeout, a.fleetHistory),
	}
}

func (a *app) fleetHistory(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	history, err := agent.FleetHistory(ctx, api.FleetHistoryQuery{Since: cmd.Duration("since"), Node: cmd.String("node"), Prefixes: cmd.Args().Slice()})
	if err != nil {
		return err
	}
	for _, warning := range history.Warnings {
		a.err.warn(warning)
	}
	if cmd.Bool("json") {
		printJSON(a.out, history)
		return nil
	}
	if !history.DroppedUntil.IsZero() {
		a.err.warn("some changes up to " + history.DroppedUntil.Local().Format(time.RFC3339) + " are left out; each node's \"whorl history\" keeps more")
	}
	if len(history.Events) == 0 {
		a.err.line("No changes.")
	}
	for _, event := range history.Events {
		a.out.line(a.out.paint(bold, event.Time.Local().Format(time.RFC3339)), a.out.paint(bold, event.Node), a.out.paint(faint, event.Trigger))
		a.out.changes("  ", event.Changes)
		if event.Omitted > 0 {
			a.out.line(fmt.Sprintf("  and %s not kept", count(event.Omitted, "change")))
		}
	}
	return nil
}
