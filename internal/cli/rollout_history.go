package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
)

func (a *app) rolloutHistoryCommand() *cli.Command {
	return &cli.Command{
		Name:        "history",
		Usage:       "show each revision, what it changed, how it ended, and where it failed",
		ArgsUsage:   "PACKAGE",
		Description: examples("whorl rollout history tuning"),
		Flags:       remoteFlags(),
		Action: withAgent(fleetTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			if cmd.NArg() != 1 || !routable(cmd.Args().First()) {
				return misuse(cmd, "give the name of one PACKAGE")
			}
			revisions, err := agent.RolloutHistory(ctx, cmd.Args().First())
			if err != nil {
				return err
			}
			if cmd.Bool("json") {
				printJSON(a.out, revisions)
				return nil
			}
			rows := [][]cell{{{"REVISION", bold}, {"TIME", bold}, {"VERSION", bold}, {"OUTCOME", bold}, {"CHANGE", bold}}}
			for _, r := range revisions {
				began := "unknown"
				if !r.Time.IsZero() {
					began = r.Time.Local().Format(time.DateTime)
				}
				rows = append(rows, []cell{{text: strconv.Itoa(r.Revision)}, {began, faint}, {text: r.Version}, {r.Outcome, stateColour(r.Outcome)},
					{text: cmp.Or(r.Change, "made by an older whorl")}})
				for _, f := range r.Failures {
					rows = append(rows, []cell{{}, {}, {}, {}, {fmt.Sprintf("%s failed on %s: %s", f.Step, f.Node, f.Error), red}})
				}
			}
			a.out.table("", rows)
			return nil
		}),
	}
}
