package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/overview"
)

const (
	// fleetTimeout leaves time to read a large fleet, and for the agent to report why etcd is failing.
	fleetTimeout = time.Minute
	// namesShown keeps a group to one line.
	namesShown = 8
)

func (a *app) fleetCommand() *cli.Command {
	return &cli.Command{
		Name:        "fleet",
		Usage:       "list and compare the fleet's nodes",
		Description: examples("whorl fleet nodes gpu.count=8", "whorl fleet diff gpu"),
		Commands: []*cli.Command{{
			Name:      "nodes",
			Usage:     "list the nodes that have all of these facts, and why any is not fit",
			ArgsUsage: "[KEY[=VALUE|!=VALUE]...]",
			Description: examples("whorl fleet nodes", "whorl fleet nodes gpu.count=8 gpu.driver_version", "whorl fleet nodes 'os.version!=12'",
				"whorl fleet nodes -from kubernetes -where 'gpu.count < 8'"),
			Flags: remoteFlags(fromFlag(),
				&cli.StringFlag{Name: "where", Usage: "list only the nodes of which this `EXPRESSION` is true"},
				&cli.BoolFlag{Name: "gone", Usage: "also list the nodes that have left"}),
			Action: a.fleetNodes,
		}, {
			Name:        "diff",
			Usage:       "group the nodes by the facts on which they differ; unique.* facts only if named",
			ArgsUsage:   "[PREFIX...]",
			Description: examples("whorl fleet diff", "whorl fleet diff gpu kernel", "whorl fleet diff unique.network", "whorl fleet diff -from nomad"),
			Flags:       remoteFlags(fromFlag()),
			Action:      a.fleetDiff,
		}, a.fleetHistoryCommand(), {
			Name:        "forget",
			Usage:       "free the IMEX slot and rollout places of a node that has left",
			ArgsUsage:   "NODE",
			Description: examples("whorl fleet forget gpu-07"),
			Flags:       remoteFlags(),
			Action:      withAgent(fleetTimeout, a.fleetForget),
		}},
	}
}

type fleetDiff struct {
	Nodes       int                `json:"nodes"`
	Differences []fleet.Difference `json:"differences"`
}

func (a *app) fleetDiff(ctx context.Context, cmd *cli.Command) error {
	asked := prefixes(cmd.Args().Slice())
	askedUnique := slices.DeleteFunc(slices.Clone(asked), func(prefix string) bool { return !strings.HasPrefix(prefix, "unique") })
	diff := fleet.NewDiff(func(key string) bool {
		if strings.HasPrefix(key, "unique.") {
			return len(askedUnique) > 0 && askedUnique.match(key)
		}
		return asked.match(key)
	})
	var silent []string
	err := a.eachNode(ctx, cmd, func(node overview.Node) {
		if node.Error != "" {
			return
		}
		if diff.Add(node.Name, node.Facts); node.Liveness == overview.Silent {
			silent = append(silent, node.Name)
		}
	})
	if err != nil {
		return err
	}
	if len(silent) > 0 {
		a.err.warn("the heartbeat has stopped, so the facts may be old, on " + someNodes(silent))
	}
	differences := diff.Differences()
	nodes, compared := diff.Compared()
	if cmd.Bool("json") {
		printJSON(a.out, fleetDiff{nodes, differences})
		return nil
	}
	if len(differences) == 0 {
		a.out.line(fmt.Sprintf("No differences in %s across %s.", count(compared, "fact"), count(nodes, "node")))
	}
	for i, difference := range differences {
		if i > 0 {
			a.out.line()
		}
		a.out.difference(difference)
	}
	return nil
}

// someNodes counts nodes, and names the first few.
func someNodes(names []string) string {
	text := count(len(names), "node") + ": " + strings.Join(names[:min(len(names), namesShown)], ", ")
	if more := len(names) - namesShown; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (p *printer) difference(d fleet.Difference) {
	largest := len(d.Groups[len(d.Groups)-1].Nodes)
	for _, group := range d.Groups {
		shade := plain
		if len(group.Nodes) < largest {
			shade = yellow
		}
		p.line(p.paint(shade, someNodes(group.Nodes)))
		var rows [][]cell
		for _, key := range slices.Sorted(maps.Keys(group.Facts)) {
			value := cell{"(none)", faint}
			if text := group.Facts[key]; text != nil {
				value = cell{text: *text}
			}
			rows = append(rows, []cell{{text: key}, value})
		}
		p.table("  ", rows)
	}
}

func (a *app) fleetForget(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	node, err := oneArgument(cmd)
	if err != nil {
		return err
	}
	forgotten, err := agent.ForgetNode(ctx, node)
	switch {
	case err != nil:
		return err
	case cmd.Bool("json"):
		printJSON(a.out, forgotten)
	case len(forgotten.Released) == 0:
		a.out.line(a.out.paint(plain, fmt.Sprintf("The fleet holds nothing for %q.", node)))
	default:
		for _, thing := range forgotten.Released {
			a.out.line(a.out.paint(plain, "Released "+thing+"."))
		}
	}
	return nil
}
