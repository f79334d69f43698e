package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/term"
)

// The commands in this file follow the agent over time, and over its restarts.

func (a *app) watchCommand() *cli.Command {
	return &cli.Command{
		Name:        "watch",
		Usage:       "print changes as they happen",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl watch", "whorl watch -json cni network"),
		Flags:       remoteFlags(),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			f := &follower{emit: func(event client.Event) {
				if a.printSelected(cmd, event); a.out.failure != nil {
					stop()
				}
			}}
			watching, warned := false, false
			err := withReconnect(ctx, cmd, func(agent *api.Client) error {
				return f.follow(ctx, narrowed(agent, prefixes(cmd.Args().Slice()).literal()), func(index uint64) {
					if !watching {
						a.err.line(fmt.Sprintf("Watching from index %d.", index))
					}
					watching, warned = true, false
				})
			}, func(err error) {
				if !warned {
					a.err.warn(err.Error() + "; trying again")
				}
				watching, warned = false, true
			})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
}

// follower keeps its own copy of the facts, so that it can work out what it missed
// when the agent's history has a gap.
type follower struct {
	node *client.Node
	emit func(client.Event)
}

func (f *follower) follow(ctx context.Context, agent *api.Client, begun func(index uint64)) error {
	for known := f.node != nil; ; known = false {
		if !known {
			if err := f.resync(ctx, agent); err != nil {
				return err
			}
		}
		begun(f.node.Index)
		for event, err := range agent.Changes(ctx, f.node.Index, true) {
			if err != nil {
				return err
			}
			if event.Truncated {
				break
			}
			f.node.Index = event.Index
			for _, c := range event.Changes {
				delete(f.node.Attributes, c.Key)
				if c.New != nil {
					f.node.Attributes[c.Key] = *c.New
				}
			}
			f.emit(event)
		}
	}
}

func (f *follower) resync(ctx context.Context, agent *api.Client) error {
	node, err := agent.Node(ctx)
	if err != nil {
		return err
	}
	if f.node != nil {
		f.emit(client.Event{Index: node.Index, Time: time.Now().UTC(), Trigger: "resync", Changes: client.Diff(f.node.Attributes, node.Attributes)})
	}
	f.node = node
	return nil
}

func timeoutFlag() *cli.DurationFlag {
	return &cli.DurationFlag{Name: "timeout", Value: 5 * time.Minute, Usage: "give up after `DURATION`; 0 is never",
		Validator: func(d time.Duration) error {
			if d < 0 {
				return errors.New("it may not be negative")
			}
			return nil
		}}
}

type waitResult struct {
	Met   bool     `json:"met"`
	Unmet []string `json:"unmet"`
}

func (a *app) waitCommand() *cli.Command {
	return &cli.Command{
		Name:        "wait",
		Usage:       "block until facts exist, or have the given values",
		ArgsUsage:   "KEY[=VALUE|!=VALUE]...",
		Description: examples("whorl wait cni.network.mynet.ready=true", "whorl wait gpu.count=8 imex.clique -timeout 10m"),
		Flags:       remoteFlags(timeoutFlag()),
		Action:      a.wait,
	}
}

func (a *app) wait(ctx context.Context, cmd *cli.Command) error {
	conditions := cmd.Args().Slice()
	if len(conditions) == 0 {
		return misuse(cmd, "give at least one KEY or KEY=VALUE")
	}
	terms, err := termArguments(cmd)
	if err != nil {
		return err
	}
	ctx, cancel := within(ctx, cmd.Duration("timeout"))
	defer cancel()

	var keys []string
	for _, t := range terms {
		keys = append(keys, t.Key)
	}
	unmet, away := conditions, api.ErrUnreachable
	err = withReconnect(ctx, cmd, func(agent *api.Client) error {
		agent = narrowed(agent, keys)
		node, err := agent.Node(ctx)
		for ; err == nil; node, err = agent.WaitNode(ctx, node.Index, time.Minute) {
			away = nil
			if unmet = term.Unmet(terms, node.Attributes); len(unmet) == 0 {
				break
			}
		}
		return err
	}, func(err error) {
		// A missing agent is expected to start, but this error may never clear by itself.
		if isPermissionDenied(err) && !isPermissionDenied(away) {
			a.err.warn(err.Error())
		}
		away = err
	})

	timedOut := errors.Is(err, context.DeadlineExceeded)
	if cmd.Bool("json") && (err == nil || timedOut) {
		printJSON(a.out, waitResult{err == nil, unmet})
	}
	if !timedOut {
		return err
	}
	if away != nil && !isPermissionDenied(away) {
		a.err.warn(away.Error())
	}
	return fmt.Errorf("still unmet after %s: %s", cmd.Duration("timeout"), strings.Join(unmet, "; "))
}

// termArguments parses a command's arguments as tests of facts.
func termArguments(cmd *cli.Command) ([]term.Term, error) {
	var terms []term.Term
	for _, argument := range cmd.Args().Slice() {
		parsed, err := term.Parse(argument)
		if err != nil {
			return nil, misuse(cmd, "%v", err)
		}
		terms = append(terms, parsed)
	}
	return terms, nil
}
