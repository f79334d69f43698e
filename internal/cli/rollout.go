package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/printable"
)

const howToTakePart = "a node needs fleet { allow_rollouts = true } and facts that match the selector"

func (a *app) rolloutCommand() *cli.Command {
	return &cli.Command{
		Name:        "rollout",
		Usage:       "roll a package and its config through the fleet",
		Description: examples("whorl rollout apply tuning.hcl", "whorl rollout status tuning -watch"),
		Commands: []*cli.Command{
			a.rolloutApplyCommand(), a.rolloutStatusCommand(), a.rolloutOutputCommand(),
			a.rolloutActionCommand(api.RolloutPause, "let running steps end, and begin no more", "is paused. Running steps will end, and no more will begin."),
			a.rolloutActionCommand(api.RolloutResume, "go on after a pause", "is no longer paused."),
			a.rolloutActionCommand(api.RolloutRetry, "try the failing steps again now", "is trying its failing steps again."),
			a.rolloutActionCommand(api.RolloutPromote, "let the other nodes begin, once a manual canary is complete", "goes on to the other nodes once its canary is complete."),
			a.watchedActionCommand(api.RolloutUndo, "return the nodes that had begun to the revision before", "is being undone. \"whorl rollout history\" says to what."),
			a.rolloutHistoryCommand(),
			a.watchedActionCommand(api.RolloutDelete, "uninstall the package, within the budget, and forget it", "is being uninstalled."),
		},
	}
}

func (a *app) rolloutApplyCommand() *cli.Command {
	return &cli.Command{
		Name:        "apply",
		Usage:       "start a rollout, or change its version, config or settings",
		ArgsUsage:   "FILE",
		Description: examples("whorl rollout apply tuning.hcl -dry-run", "whorl rollout apply tuning.hcl", "whorl rollout apply - <tuning.hcl"),
		Flags: remoteFlags(
			&cli.BoolFlag{Name: "dry-run", Usage: "show what each node would do, and change nothing"},
			&cli.BoolFlag{Name: "force", Usage: "allow a lower version, or a change that is refused as unsafe"}),
		Action: withAgent(fleetTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			file, err := oneArgument(cmd)
			if err != nil {
				return err
			}
			file, content, err := readPackage(ctx, file)
			if err != nil {
				return err
			}
			plan, err := agent.ApplyRollout(ctx, api.RolloutRequest{File: file, Content: string(content), DryRun: cmd.Bool("dry-run"), Force: cmd.Bool("force")})
			if err != nil {
				return err
			}
			if cmd.Bool("json") {
				printJSON(a.out, plan)
			} else {
				a.printPlan(plan, cmd.Bool("dry-run"))
			}
			for _, warning := range plan.Warnings {
				a.err.warn(warning)
			}
			if !slices.ContainsFunc(plan.Nodes, func(n api.PlannedNode) bool { return n.Skipped == "" }) {
				a.err.warn("no node takes part yet; " + howToTakePart)
			}
			return nil
		}),
	}
}

// readPackage takes - for standard input, and returns the name that errors give it.
func readPackage(ctx context.Context, file string) (name string, content []byte, err error) {
	if file != "-" {
		content, err = files.ReadText(file)
		return file, content, err
	}
	const stdin = "standard input"
	content, err = files.Interruptibly(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, files.MaxSize+1)) })
	if len(content) > files.MaxSize {
		err = fmt.Errorf("is larger than the limit of %d MiB; have a step fetch the large files", files.MaxSize>>20)
	}
	if content = files.Text(content); err == nil {
		err = files.CheckUTF8(content)
	}
	if err != nil {
		return stdin, nil, fmt.Errorf("%s: %w", stdin, err)
	}
	return stdin, content, nil
}

func (a *app) printPlan(plan api.RolloutPlan, dryRun bool) {
	change := map[string]string{
		"install": "a new package", "upgrade": "a new version", "config": "a config update, released when the gate opens",
		"settings": "new settings, which hold from each node's next step", "unchanged": "unchanged",
	}[plan.Change]
	a.out.line(a.out.paint(bold, plan.Package+" "+plan.Version+":"), fmt.Sprintf("%s; %s at a time", change, count(plan.Budget, "node")))
	var rows [][]cell
	for _, node := range plan.Nodes {
		switch {
		case node.Skipped != "":
			rows = append(rows, []cell{{node.Name, faint}, {"skipped: " + node.Skipped, faint}})
		case len(node.Steps) == 0:
			rows = append(rows, []cell{{text: node.Name}, {"nothing to run", faint}})
		case node.Canary:
			rows = append(rows, []cell{{text: node.Name}, {text: "first, as a canary: " + strings.Join(node.Steps, ", ")}})
		default:
			rows = append(rows, []cell{{text: node.Name}, {text: strings.Join(node.Steps, ", ")}})
		}
	}
	a.out.table("  ", rows)
	if dryRun {
		a.out.line("This was a dry run: nothing has changed.")
	} else {
		a.out.line(fmt.Sprintf("Follow it with \"whorl rollout status %s -watch\".", printable.Line(plan.Package)))
	}
}

func (a *app) rolloutActionCommand(action api.RolloutAction, usage, result string) *cli.Command {
	return &cli.Command{
		Name:        string(action),
		Usage:       usage,
		ArgsUsage:   "PACKAGE",
		Description: examples("whorl rollout " + string(action) + " tuning"),
		Flags:       remoteFlags(),
		Action: withAgent(fleetTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			name := cmd.Args().First()
			if cmd.NArg() != 1 || !routable(name) {
				return misuse(cmd, "give the name of one PACKAGE")
			}
			// The status is read first, since the action may delete the rollout. It is used only for the
			// message, so a failed read does not stop the action.
			instead := ""
			if action == api.RolloutRetry || action == api.RolloutDelete || action == api.RolloutUndo {
				if before, err := agent.Rollout(ctx, name); err == nil {
					instead = idleResult(action, before)
				}
			}
			if err := agent.ChangeRollout(ctx, name, action); err != nil {
				return err
			}
			if !cmd.Bool("json") {
				a.out.line("The rollout of", printable.Line(name), cmp.Or(instead, result))
			} else if !cmd.Bool("watch") { // which prints the one result
				printJSON(a.out, map[string]string{"package": name, "action": string(action)})
			}
			return nil
		}),
	}
}

// watchedActionCommand is for an action that may remove the rollout, so that a later
// "whorl rollout status -watch" could find none to follow.
func (a *app) watchedActionCommand(action api.RolloutAction, usage, result string) *cli.Command {
	command := a.rolloutActionCommand(action, usage, result)
	request := command.Action
	command.Description, command.Flags = examples("whorl rollout "+string(action)+" tuning -watch"), watchFlags()
	command.Action = func(ctx context.Context, cmd *cli.Command) error {
		if err := request(ctx, cmd); err != nil || !cmd.Bool("watch") {
			return err
		}
		return a.watchRollouts(ctx, cmd, []api.RolloutStatus{{Package: cmd.Args().First(), Deleting: true}})
	}
	return command
}

// idleResult says why a retry or a deletion runs no step now, if it does not.
func idleResult(action api.RolloutAction, before api.RolloutStatus) string {
	switch erroring, all := inState(api.RolloutErroring, before); {
	case action == api.RolloutUndo && before.ConfigPending:
		return "no longer has a config waiting at the gate. No node had run it."
	case action == api.RolloutUndo:
		return ""
	case action == api.RolloutRetry && erroring == 0:
		return "has no failing step."
	case before.Paused && all > 0:
		return fmt.Sprintf("is paused, so the %s waits for \"whorl rollout resume %s\".", action, printable.Line(before.Package))
	default:
		return ""
	}
}

func (a *app) rolloutOutputCommand() *cli.Command {
	return &cli.Command{
		Name:        "output",
		Usage:       "print the end of what the failing steps printed",
		ArgsUsage:   "PACKAGE [NODE...]",
		Description: examples("whorl rollout output tuning", "whorl rollout output tuning gpu-07"),
		Flags:       remoteFlags(),
		Action: withAgent(fleetTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			if !routable(cmd.Args().First()) {
				return misuse(cmd, "give the name of one PACKAGE")
			}
			outputs, err := agent.RolloutOutput(ctx, cmd.Args().First())
			if err != nil {
				return err
			}
			if nodes := cmd.Args().Tail(); len(nodes) > 0 {
				outputs = slices.DeleteFunc(outputs, func(o api.StepOutput) bool { return !slices.Contains(nodes, o.Node) })
			}
			if cmd.Bool("json") {
				printJSON(a.out, outputs)
				return nil
			}
			for _, o := range outputs {
				a.out.line(a.out.paint(bold, o.Node+": "+o.Step+":"), a.out.paint(red, o.Error))
				for line := range strings.Lines(o.Output) {
					a.out.line(" ", printable.Line(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
				}
			}
			if nodes := cmd.Args().Tail(); len(outputs) == 0 && len(nodes) > 0 {
				a.out.line("No step is failing on", printable.Line(strings.Join(nodes, ", "))+".")
			} else if len(outputs) == 0 {
				a.out.line("No step is failing.")
			}
			return nil
		}),
	}
}
