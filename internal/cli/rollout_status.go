package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// failuresToGiveUp lets -watch sit out a passing fault.
	failuresToGiveUp = 3
	watchPause       = 250 * time.Millisecond
	barWidth         = 30
)

func (a *app) rolloutStatusCommand() *cli.Command {
	timeout := timeoutFlag()
	timeout.Value, timeout.Usage = 0, "with -watch, "+timeout.Usage
	return &cli.Command{
		Name:        "status",
		Usage:       "show each node's stage, and what the rollout waits for",
		ArgsUsage:   "[PACKAGE]",
		Description: examples("whorl rollout status", "whorl rollout status tuning -watch -timeout 1h"),
		Flags:       remoteFlags(&cli.BoolFlag{Name: "watch", Usage: "follow it; exit 0 when it is done or deleted, or 1 when a step keeps failing"}, timeout),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() > 1 || cmd.NArg() == 1 && !routable(cmd.Args().First()) {
				return misuse(cmd, "give the name of one PACKAGE, or none for all")
			}
			if cmd.Bool("watch") {
				return a.watchRollouts(ctx, cmd)
			}
			return withAgent(fleetLimit, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
				statuses, err := rolloutStatuses(ctx, cmd, agent)
				if err == nil {
					a.printRollouts(cmd, statuses)
				}
				return err
			})(ctx, cmd)
		},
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
		a.out.line("There is no rollout of", printable.Line(cmd.Args().First())+": it has been deleted, or was never applied.")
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
		for _, reason := range s.WaitingFor {
			a.out.line("Waiting for", printable.Line(reason)+".")
		}
	}
}

func nodeNote(n api.RolloutNode) string {
	var notes []string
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
		for i, note := range []string{", paused", ", uninstalling", ", config pending"} {
			if []bool{s.Paused, s.Deleting, s.ConfigPending}[i] && !strings.Contains(text, note) {
				text += note
			}
		}
	}
	return text
}

func (a *app) watchRollouts(ctx context.Context, cmd *cli.Command) error {
	ctx, cancel := within(ctx, cmd.Duration("timeout"))
	defer cancel()
	bar := progressBar{printer: a.err}
	var last []api.RolloutStatus
	seen := false

	err := persistently(ctx, cmd, func(agent *api.Client) error {
		for {
			asked := time.Now()
			statuses, err := rolloutStatuses(ctx, cmd, agent)
			if refusal, refused := errors.AsType[*api.Error](err); refused && refusal.Status == http.StatusNotFound {
				statuses, err = nil, nil // its deletion has ended, perhaps before the first look
				if !seen {
					err = checkSpelling(ctx, agent, cmd.Args().First())
				}
			}
			if err != nil {
				return err
			}
			if len(statuses) > 0 && !reflect.DeepEqual(last, statuses) {
				bar.show(statuses)
			}
			// A failure must last two looks, so that a correction just applied gets its try.
			_, failedBefore := verdict(last)
			last, seen = statuses, true
			if over, err := verdict(statuses); over && (err == nil || failedBefore != nil) {
				return err
			}
			// Each look reads the whole fleet, so a large one is asked less often.
			if !retry.Sleep(ctx, max(watchPause, 10*time.Since(asked))) {
				return ctx.Err()
			}
		}
	}, func(err error) { bar.say("trying again: " + err.Error()) })

	bar.end()
	if seen {
		a.printRollouts(cmd, last)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("not done after %s", cmd.Duration("timeout"))
	}
	return err
}

// checkSpelling keeps a slip from passing for a finished deletion while the rollout
// that was meant is under way. The fleet keeps no trace of a deleted package.
func checkSpelling(ctx context.Context, agent *api.Client, name string) error {
	statuses, err := agent.Rollouts(ctx)
	var unfinished []string
	for _, s := range statuses {
		if !s.Done {
			unfinished = append(unfinished, s.Package)
		}
	}
	if near, found := hclfile.NearMiss(name, unfinished); found {
		return fmt.Errorf("there is no rollout of package %q; did you mean %q?", name, near)
	}
	return err
}

func verdict(statuses []api.RolloutStatus) (over bool, err error) {
	over = true
	for _, s := range statuses {
		over = over && s.Done
		for _, n := range s.Nodes {
			if retrying := n.Live && n.Running != ""; n.Failures >= failuresToGiveUp && !retrying {
				next := "is still being retried"
				if s.Paused {
					next = "the rollout is paused"
				}
				return true, fmt.Errorf("%s keeps failing on %s, and %s; see \"whorl rollout output %s\"", n.FailedStep, n.Name, next, s.Package)
			}
		}
	}
	return over, nil
}

// progressBar redraws one line on a terminal, and adds a line for each change elsewhere.
type progressBar struct {
	*printer
	last string
}

func (b *progressBar) show(statuses []api.RolloutStatus) {
	complete, all := inState(api.RolloutComplete, statuses...)
	filled := barWidth * complete / max(all, 1)
	b.say("[" + strings.Repeat("#", filled) + strings.Repeat(".", barWidth-filled) + "] " + tally(statuses...))
}

func (b *progressBar) say(text string) {
	switch text = printable.Line(text); {
	case text == b.last:
	case b.terminal:
		fmt.Fprint(b.w, "\r\x1b[K", text)
	default:
		b.line(text)
	}
	b.last = text
}

func (b *progressBar) end() {
	if b.terminal && b.last != "" {
		b.line()
	}
}
