package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/printable"
)

func (a *app) rolloutStatusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "show each node's stage, and what the rollout waits for",
		ArgsUsage:   "[PACKAGE]",
		Description: examples("whorl rollout status", "whorl rollout status tuning -watch -timeout 1h"),
		Flags:       watchFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() > 1 || cmd.NArg() == 1 && !routable(cmd.Args().First()) {
				return misuse(cmd, "give the name of one PACKAGE, or none for all")
			}
			if cmd.Bool("watch") {
				return a.watchRollouts(ctx, cmd, nil)
			}
			return withAgent(fleetTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
				a.warnOfLostRollouts(ctx, agent)
				statuses, err := rolloutStatuses(ctx, cmd, agent)
				if err == nil {
					a.printRollouts(cmd, statuses)
				}
				return err
			})(ctx, cmd)
		},
	}
}

// warnOfLostRollouts repeats the agent's warnings, since a lost rollout would otherwise look as if
// it had never existed.
func (a *app) warnOfLostRollouts(ctx context.Context, agent *api.Client) {
	if node, err := agent.Node(ctx); err == nil {
		for _, warning := range node.Fingerprinters["package"].Warnings {
			a.err.warn(warning)
		}
	}
}

func rolloutStatuses(ctx context.Context, cmd *cli.Command, agent *api.Client) ([]api.RolloutStatus, error) {
	if !cmd.Args().Present() {
		return agent.Rollouts(ctx)
	}
	status, err := agent.Rollout(ctx, cmd.Args().First())
	return []api.RolloutStatus{status}, err
}

func (a *app) printRollouts(cmd *cli.Command, statuses []api.RolloutStatus) {
	switch {
	case cmd.Bool("json") && cmd.Args().Present() && len(statuses) == 1:
		printJSON(a.out, statuses[0])
		return
	case cmd.Bool("json") && cmd.Args().Present():
		a.out.line("null")
		return
	case cmd.Bool("json"):
		printJSON(a.out, append([]api.RolloutStatus{}, statuses...))
		return
	case len(statuses) == 0 && cmd.Args().Present():
		a.out.line("There is no rollout of", printable.Line(cmd.Args().First())+": it has been deleted.")
	case len(statuses) == 0:
		a.out.line("There is no rollout.")
	}
	for i, s := range statuses {
		if i > 0 {
			a.out.line()
		}
		a.out.line(a.out.paint(bold, s.Package+" "+s.Version), fmt.Sprintf("(revision %d, budget %d): %s", s.Revision, s.Budget, tally(s)))
		var rows [][]cell
		for _, n := range s.Nodes {
			rows = append(rows, []cell{{text: n.Name}, {text: n.Stage}, {string(n.State), stateColour(string(n.State))}, {text: nodeNote(n)}})
		}
		a.out.table("  ", rows)
		if len(s.Nodes) == 0 && !s.Deleting {
			a.err.warn("no node takes part in " + s.Package + "; " + howToTakePart)
		}
		if len(s.TooOld) > 0 {
			a.err.warn(fmt.Sprintf("the whorl on %s is too old for %s, and runs nothing of it", strings.Join(s.TooOld, ", "), s.Package))
		}
		for _, reason := range s.WaitingFor {
			a.out.line("Waiting for", printable.Line(reason)+".")
		}
	}
}

func nodeNote(n api.RolloutNode) string {
	var notes []string
	if n.Canary {
		notes = append(notes, "canary")
	}
	if !n.Live {
		notes = append(notes, "not in the fleet now")
	} else if n.Running != "" {
		notes = append(notes, "running "+n.Running)
	}
	if n.Failures > 0 {
		notes = append(notes, fmt.Sprintf("%s failed %s: %s", n.FailedStep, count(n.Failures, "time"), n.Error))
	}
	return strings.Join(notes, "; ")
}

func inState(state api.RolloutState, statuses ...api.RolloutStatus) (matching, all int) {
	for _, s := range statuses {
		for _, n := range s.Nodes {
			if all++; n.State == state {
				matching++
			}
		}
	}
	return matching, all
}

func tally(statuses ...api.RolloutStatus) string {
	complete, all := inState(api.RolloutComplete, statuses...)
	text := fmt.Sprintf("%d of %d complete", complete, all)
	if len(statuses) == 1 && statuses[0].Deleting {
		text = count(all, "node") + " left" // a node that is done drops out
	}
	for _, state := range []api.RolloutState{api.RolloutInProgress, api.RolloutErroring} {
		if n, _ := inState(state, statuses...); n > 0 {
			text += fmt.Sprintf(", %d %s", n, strings.ReplaceAll(string(state), "_", " "))
		}
	}
	for _, s := range statuses {
		for i, note := range []string{", paused", ", uninstalling", ", config pending", ", an undo", ", at its canary", ", awaiting promotion"} {
			if []bool{s.Paused, s.Deleting, s.ConfigPending, s.Undoes != 0, s.Canary == api.CanaryRunning, s.Canary == api.CanaryAwaitsPromotion}[i] && !strings.Contains(text, note) {
				text += note
			}
		}
	}
	return text
}
