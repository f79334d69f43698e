package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/catalog"
	"github.com/whorl-agent/whorl/internal/fleet"
	"github.com/whorl-agent/whorl/internal/term"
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
			Name:        "nodes",
			Usage:       "list the live nodes that have all of these facts",
			ArgsUsage:   "[KEY[=VALUE|!=VALUE]...]",
			Description: examples("whorl fleet nodes", "whorl fleet nodes gpu.count=8 gpu.driver_version", "whorl fleet nodes 'os.version!=12'"),
			Flags:       remoteFlags(),
			Action:      withAgent(0, a.fleetNodes),
		}, {
			Name:        "diff",
			Usage:       "group the nodes by the facts on which they differ; unique.* facts only if named",
			ArgsUsage:   "[PREFIX...]",
			Description: examples("whorl fleet diff", "whorl fleet diff gpu kernel", "whorl fleet diff unique.network"),
			Flags:       remoteFlags(),
			Action:      withAgent(0, a.fleetDiff),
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

func (a *app) fleetNodes(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	terms, err := termArguments(cmd)
	if err != nil {
		return err
	}
	header, keys := []cell{{"NODE", bold}, {"ADDRESS", bold}, {"ROLLOUTS", bold}}, []string{}
	for _, t := range terms {
		if !slices.Contains(keys, t.Key) {
			header, keys = append(header, cell{t.Key, bold}), append(keys, t.Key)
		}
	}
	total, unknown := 0, slices.Clone(keys)
	rows, list := [][]cell{header}, jsonArray[api.FleetNode]{out: a.out}
	err = a.eachNode(ctx, agent, func(node api.FleetNode) {
		total++
		unknown = slices.DeleteFunc(unknown, func(key string) bool { _, has := node.Facts[key]; return has })
		switch {
		case len(term.Unmet(terms, node.Facts)) > 0:
		case cmd.Bool("json"):
			list.add(node)
		default:
			rows = append(rows, nodeRow(node, keys))
		}
	})
	if err != nil {
		return err
	}
	if cmd.Bool("json") {
		list.finish()
		return nil
	}
	if len(rows) == 1 {
		a.err.line(fmt.Sprintf("No node matches; the fleet has %s.", count(total, "node")))
		for _, key := range unknown {
			if catalog.IsControllerFact(key) {
				a.err.warn("no node's record has " + key + "; records leave out the facts about daemons, IMEX peers and packages")
			} else {
				a.err.warn("no node's record has " + key)
			}
		}
		return nil
	}
	a.out.table("", rows)
	return nil
}

func nodeRow(node api.FleetNode, keys []string) []cell {
	row := []cell{{text: node.Name}, {text: "-"}, {"refused", faint}}
	if address := node.Facts["unique.network.ip-address"]; address != "" {
		row[1].text = address
	}
	if node.Error != "" {
		row[2] = cell{"unknown", yellow}
	} else if node.AllowRollouts {
		row[2] = cell{text: "allowed"}
	}
	for _, key := range keys {
		row = append(row, cell{text: node.Facts[key]})
	}
	return row
}

// eachNode visits the fleet, and warns of each record that cannot be read. Only the wait
// for the agent counts toward fleetTimeout, since visit may wait for a pager.
func (a *app) eachNode(ctx context.Context, agent *api.Client, visit func(api.FleetNode)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(fleetTimeout, func() { cancel(fmt.Errorf("%w: no answer within %s", api.ErrUnreachable, fleetTimeout)) })
	defer timer.Stop()
	for node, err := range agent.EachFleetNode(ctx) {
		if timer.Stop(); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if node.Error != "" {
			a.err.warn(fmt.Sprintf("the facts of node %q are unknown: %s", node.Name, node.Error))
		}
		visit(node)
		timer.Reset(fleetTimeout)
	}
	return nil
}

type fleetDiff struct {
	Nodes       int                `json:"nodes"`
	Differences []fleet.Difference `json:"differences"`
}

func (a *app) fleetDiff(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	asked := prefixes(cmd.Args().Slice())
	askedUnique := slices.DeleteFunc(slices.Clone(asked), func(prefix string) bool { return !strings.HasPrefix(prefix, "unique") })
	diff := fleet.NewDiff(func(key string) bool {
		if strings.HasPrefix(key, "unique.") {
			return len(askedUnique) > 0 && askedUnique.match(key)
		}
		return asked.match(key)
	})
	err := a.eachNode(ctx, agent, func(node api.FleetNode) {
		if node.Error == "" {
			diff.Add(node.Name, node.Facts)
		}
	})
	if err != nil {
		return err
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

func (p *printer) difference(d fleet.Difference) {
	largest := len(d.Groups[len(d.Groups)-1].Nodes)
	for _, group := range d.Groups {
		names := strings.Join(group.Nodes[:min(len(group.Nodes), namesShown)], ", ")
		if more := len(group.Nodes) - namesShown; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		shade := plain
		if len(group.Nodes) < largest {
			shade = yellow
		}
		p.line(p.paint(shade, count(len(group.Nodes), "node")+": "+names))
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
