package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/internal/printable"
)

// The commands in this file ask a running agent one thing.

func (a *app) statusCommand() *cli.Command {
	return &cli.Command{
		Name:        "status",
		Usage:       "print the agent's facts, and the state of each fingerprinter and publisher",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl status", "whorl status -json cni.network", "whorl status -published"),
		Flags:       remoteFlags(&cli.BoolFlag{Name: "published", Usage: "show the facts as each target has them"}),
		Action: withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			if cmd.Bool("published") {
				return a.statusPublished(ctx, cmd, agent)
			}
			node, err := agent.Node(ctx)
			if err != nil {
				return err
			}
			a.warnUnmatched(cmd, node)
			whole := node
			node = prefixes(cmd.Args().Slice()).node(node)
			if cmd.Bool("json") {
				printJSON(a.out, node)
				return nil
			}
			a.out.line(a.out.paint(bold, "Node "+node.Name), fmt.Sprintf("(index %d)\n", node.Index))
			a.out.conditions(whole)
			a.out.configError(node)
			if len(node.Attributes) > 0 {
				a.out.facts(node.Attributes)
				a.out.line()
			}
			a.out.fingerprinters(node)
			if len(node.Publishers) > 0 {
				a.out.line()
			}
			a.out.publishers(node)
			return nil
		}),
	}
}

// warnUnmatched warns of a prefix that matches no fact, since it may be a typo.
func (a *app) warnUnmatched(cmd *cli.Command, node *client.Node) {
	keys := slices.Collect(maps.Keys(node.Attributes))
	for _, prefix := range cmd.Args().Slice() {
		if !cmd.Bool("json") && !slices.ContainsFunc(keys, prefixes{prefix}.match) {
			a.err.warn(fmt.Sprintf("no fact starts with %q", prefix))
		}
	}
}

func (a *app) statusPublished(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	published, err := agent.Published(ctx)
	if err != nil {
		return err
	}
	selected := prefixes(cmd.Args().Slice())
	for name, entries := range published {
		published[name] = slices.DeleteFunc(entries, func(entry api.Published) bool { return !selected.match(entry.Fact) })
	}
	if cmd.Bool("json") {
		printJSON(a.out, published)
		return nil
	}
	node, err := agent.Node(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(published)) {
		var rows [][]cell
		for _, entry := range published[name] {
			rows = append(rows, []cell{{entry.Fact, faint}, {text: entry.Name}, {text: entry.Value}})
		}
		if len(rows) == 0 {
			rows = [][]cell{{{"(nothing)", faint}}}
		}
		a.out.line(a.out.paint(bold, name))
		a.out.table("  ", rows)
		a.out.line()
	}
	if len(published) == 0 {
		a.out.line("Nothing is published: the config has no publish block.")
	}
	a.out.publishers(node)
	return nil
}

func (a *app) getCommand() *cli.Command {
	return &cli.Command{
		Name:        "get",
		Usage:       "print one fact's value; exit 1 if there is none",
		ArgsUsage:   "KEY",
		Description: examples("whorl get unique.network.ip-address"),
		Flags:       remoteFlags(),
		Action: withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			key, err := oneArgument(cmd)
			if err != nil {
				return err
			}
			node, err := narrowed(agent, []string{key}).Node(ctx)
			if err != nil {
				return err
			}
			value, found := node.Attributes[key]
			switch {
			case !found:
				if whole, err := agent.Node(ctx); err == nil {
					node = whole
				}
				return noSuchFact(key, node.Attributes)
			case cmd.Bool("json"):
				printJSON(a.out, value)
			case a.out.terminal:
				a.out.line(printable.Line(value))
			default:
				a.out.line(value) // a script gets the value as it is
			}
			return nil
		}),
	}
}

func noSuchFact(key string, facts map[string]string) error {
	if near, found := nearFact(key, facts); found {
		return fmt.Errorf("there is no fact %q; did you mean %q?", key, near)
	}
	return fmt.Errorf("there is no fact %q; \"whorl status\" lists them", key)
}

func (a *app) reloadCommand() *cli.Command {
	return &cli.Command{
		Name:        "reload",
		Usage:       "do what SIGHUP does, wait for it, and print what changed",
		Description: examples("whorl reload"),
		Flags:       remoteFlags(),
		Action: withAgent(0, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			report, err := agent.Reload(ctx)
			if err != nil {
				return err
			}
			if cmd.Bool("json") {
				printJSON(a.out, report)
			} else {
				a.printReport(report)
			}
			if report.Error != "" {
				return errors.New(report.Error + "\nthe config was refused; the agent keeps its last good one")
			}
			return nil
		}),
	}
}

func (a *app) printReport(report client.Report) {
	a.out.changes("", report.Changes)
	a.out.line(fmt.Sprintf("%s changed (index %d).", count(len(report.Changes), "fact"), report.Index))
	for _, warning := range report.Warnings {
		a.err.warn(warning)
	}
	if len(report.RestartRequired) > 0 {
		a.err.warn("restart the agent to apply " + strings.Join(report.RestartRequired, ", "))
	}
}

func (a *app) historyCommand() *cli.Command {
	return &cli.Command{
		Name:        "history",
		Usage:       "print recent changes, oldest first",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl history", "whorl history -since 1h -json gpu"),
		Flags:       remoteFlags(sinceFlag()),
		Action: withAgent(requestTimeout, func(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
			since, truncated := cmd.Duration("since"), false
			for event, err := range agent.Changes(ctx, 0, false) {
				if err != nil {
					return err
				}
				// A gap matters only if the event after it is recent enough.
				if !event.Truncated && (since == 0 || time.Since(event.Time) <= since) {
					if truncated {
						a.err.warn("older changes are no longer kept")
					}
					a.printSelected(cmd, event)
				}
				truncated = event.Truncated
			}
			return nil
		}),
	}
}

func (a *app) printSelected(cmd *cli.Command, event client.Event) {
	if event = prefixes(cmd.Args().Slice()).event(event); len(event.Changes) > 0 {
		a.out.event(event, cmd.Bool("json"))
	}
}

// literal returns the prefixes as the API takes them.
func (p prefixes) literal() (all []string) {
	for _, prefix := range p {
		prefix = strings.TrimSuffix(prefix, "*")
		all = append(all, prefix, "unique."+prefix)
	}
	return all
}

// narrowed asks for only some facts, if that fits in a query. The caller still picks what it needs.
func narrowed(agent *api.Client, prefixes []string) *api.Client {
	const maxPrefixes, maxBytes = 100, 2 << 10
	if len(prefixes) > maxPrefixes || len(strings.Join(prefixes, "")) > maxBytes {
		return agent
	}
	return agent.WithPrefixes(prefixes...)
}
