package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/rules"
)

const (
	// silenceEndWait is short, since it is spent in full while the scheduler's node has a silence.
	silenceEndWait  = 3 * time.Second
	silenceEndPause = 50 * time.Millisecond
)

func (a *app) evalCommand() *cli.Command {
	return &cli.Command{
		Name:        "eval",
		Usage:       "print an expression's value over the facts; exit 1 if it has none",
		ArgsUsage:   "EXPRESSION",
		Description: examples("whorl eval 'gpu.count == 8 && gpu.healthy'", `whorl eval -local 'facts("network.link.*.up")'`),
		Flags:       remoteFlags(rootFlag(), &cli.BoolFlag{Name: "local", Usage: "fingerprint the machine afresh, and ask no agent; -root implies it"}),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() != 1 {
				return misuse(cmd, "give exactly one EXPRESSION, in single quotes")
			}
			expression, err := rules.ParseText(cmd.Args().First())
			if err != nil {
				return err
			}
			if !cmd.Bool("local") && !cmd.IsSet("root") {
				return withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
					node, err := agent.Node(ctx)
					if err != nil {
						return err
					}
					return a.printValue(cmd, expression, node)
				})(ctx, cmd)
			}
			options, err := a.agentOptions(ctx, cmd)
			if err != nil {
				return err
			}
			node, err := agent.Fingerprint(ctx, options)
			if err != nil {
				return err
			}
			return a.printValue(cmd, expression, node)
		},
	}
}

func (a *app) printValue(cmd *cli.Command, expression *rules.Expression, node *client.Node) error {
	result, err := expression.Evaluate(node)
	switch {
	case err != nil:
		for _, key := range expression.Inputs() {
			if near, found := nearFact(key, node.Attributes); found && near != key {
				return fmt.Errorf("%w; did you mean %s?", err, near)
			}
		}
		return err
	case cmd.Bool("json"):
		printJSON(a.out, json.RawMessage(result.JSON))
	case a.out.terminal:
		a.out.line(printable.Line(result.Text))
	default:
		a.out.line(result.Text) // a script gets the value as it is
	}
	return nil
}

func nearFact(key string, facts map[string]string) (string, bool) {
	if _, found := facts["unique."+key]; found {
		return "unique." + key, true
	}
	return hclfile.NearMiss(key, slices.Sorted(maps.Keys(facts)))
}

func (a *app) silenceCommand() *cli.Command {
	return &cli.Command{
		Name:        "silence",
		Usage:       "undo and suspend a condition's action for a time",
		ArgsUsage:   "NAME",
		Description: examples("whorl silence GPUsHealthy -for 2h", "whorl silence GPUsHealthy -for 0"),
		Flags:       remoteFlags(&cli.DurationFlag{Name: "for", Usage: "for this `DURATION`, such as 2h; 0 ends the silence", HideDefault: true}),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.NArg() != 1 || !routable(cmd.Args().First()) {
				return misuse(cmd, "give the NAME of one condition")
			}
			if !cmd.IsSet("for") || cmd.Duration("for") < 0 {
				return misuse(cmd, "say how long with -for, such as -for 2h, or -for 0 to end a silence")
			}
			return withAgent(requestTimeout, a.silence)(ctx, cmd)
		},
	}
}

func (a *app) silence(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	c, err := agent.Silence(ctx, cmd.Args().First(), cmd.Duration("for"))
	if err == nil && c.SilencedUntil.IsZero() {
		c = awaitSilenceEnd(ctx, agent, c)
	}
	switch {
	case err != nil:
		return err
	case cmd.Bool("json"):
		printJSON(a.out, c)
	case c.SilencedUntil.IsZero() && c.Progress == string(rules.Silenced):
		a.out.line(printable.Line(c.Name), "is not silenced here, but may still be on the scheduler's node: by the annotation \"silence\" in Kubernetes, or the metadata whorl_silence in Nomad.")
	case c.SilencedUntil.IsZero():
		a.out.line(printable.Line(c.Name), "is not silenced.")
	default:
		a.out.line(printable.Line(c.Name), "is silenced until", c.SilencedUntil.Local().Format(time.DateTime)+".")
	}
	if c.Action == string(rules.Report) && !c.SilencedUntil.IsZero() {
		a.err.warn(c.Name + " only reports, so it has no action to suspend")
	}
	return nil
}

// awaitSilenceEnd returns the condition once it no longer shows as silenced, or as it last was.
// It shows so until its publisher has asked the scheduler, where a second silence may be set.
func awaitSilenceEnd(ctx context.Context, agent *api.Client, c api.Condition) api.Condition {
	ctx, cancel := context.WithTimeout(ctx, silenceEndWait)
	defer cancel()
	for c.Progress == string(rules.Silenced) && retry.Sleep(ctx, silenceEndPause) {
		now, err := agent.Conditions(ctx)
		at := slices.IndexFunc(now.Conditions, func(other api.Condition) bool { return other.Name == c.Name })
		if err != nil || at < 0 {
			break
		}
		c = now.Conditions[at]
	}
	return c
}

func (a *app) clearCommand() *cli.Command {
	return &cli.Command{
		Name:        "clear",
		Usage:       "forget faults that were read from the kernel log, as after a repair",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl clear", "whorl clear gpu.3"),
		Flags:       remoteFlags(),
		Action: withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			if slices.Contains(cmd.Args().Slice(), "") { // as from an unset variable
				return misuse(cmd, "a PREFIX is empty; give none to clear every fault")
			}
			reply, err := agent.Clear(ctx, cmd.Args().Slice()...)
			switch {
			case err != nil:
				return err
			case cmd.Bool("json"):
				printJSON(a.out, reply)
			case len(reply.Cleared) == 0:
				a.out.line(strings.TrimSuffix("There is no fault to clear under "+printable.Line(strings.Join(cmd.Args().Slice(), ", ")), " under ") + ".")
			default:
				for _, fault := range reply.Cleared {
					a.out.line("Cleared", printable.Line(fault))
				}
			}
			return nil
		}),
	}
}

// conditions prints those that are not passing, the failing ones first.
func (p *printer) conditions(node *client.Node) {
	var rows [][]cell
	for _, state := range []rules.State{rules.Failing, rules.Unknown} {
		for _, c := range rules.InFacts(node.Attributes) {
			if c.State == state {
				rows = append(rows, []cell{{text: c.Name}, {string(state), stateColour(string(state))}, {string(c.Progress), faint}, {text: c.Reason}})
			}
		}
	}
	if len(rows) > 0 {
		p.line(p.paint(bold, "Conditions"), p.paint(faint, `("whorl explain" has the next step)`))
		p.table("  ", rows)
		p.line()
	}
}
