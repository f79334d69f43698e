package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/nfd/discover"
	"github.com/whorl-agent/whorl/internal/publish/kubernetes"
)

func (a *app) nfdCommand() *cli.Command {
	return &cli.Command{
		Name:        "nfd",
		Usage:       "print once what whorl gives a Node in place of NFD and GFD, without an agent",
		Description: examples("whorl nfd", "whorl nfd -features", "whorl nfd -compare -config /etc/whorl.d"),
		Flags: []cli.Flag{configFlag(defaultConfigUsage), rootFlag(), jsonFlag(),
			&cli.BoolFlag{Name: "features", Usage: `print the raw features, as "nfd export features" does`},
			&cli.BoolFlag{Name: "compare", Usage: "list how the Node differs from the results, and exit 1 if it does"}},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.Bool("features") && cmd.Bool("compare") {
				return misuse(cmd, "give -features or -compare, not both")
			}
			options, err := a.agentOptions(ctx, cmd)
			if err != nil {
				return err
			}
			// A path on a dead mount must not keep Ctrl-C from working.
			_, err = files.Interruptibly(ctx, func() (struct{}, error) {
				cfg, err := config.Load(config.Options{Paths: options.ConfigPaths, Root: options.Root, Plugins: options.Plugins, NVMLHelper: options.NVMLHelper})
				if err != nil {
					return struct{}{}, err
				}
				return struct{}{}, a.discover(ctx, cmd, cfg)
			})
			return err
		},
	}
}

func (a *app) discover(ctx context.Context, cmd *cli.Command, cfg *config.Config) error {
	sources := map[string]fingerprint.Fingerprinter{}
	for _, source := range cfg.Sources {
		if name := source.Plugin.Name; source.Member && source.Fingerprinter != nil && (name == nfd.Source || name == nfd.GFDSource) {
			sources[name] = source.Fingerprinter
		}
	}
	discoverer, configured := sources[nfd.Source].(*discover.Discoverer)
	if !configured {
		if discoverer = discover.New(discover.Settings{}, &cfg.All, nil); len(sources) == 0 {
			sources[nfd.Source] = discoverer
		}
	}
	defer discoverer.Close()
	if cmd.Bool("features") {
		machine, err := discoverer.Machine(ctx)
		for _, warning := range machine.Warnings {
			a.err.warn(warning)
		}
		if err == nil {
			printJSON(a.out, machine.Features)
		}
		return err
	}
	if discoverer.ClusterRules && !cmd.Bool("compare") {
		discoverer.ClusterRules = false
		a.err.warn("the cluster's rules are left out; -compare reads them")
	}

	facts := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		result, err := sources[name].Fingerprint(ctx)
		for _, warning := range result.Warnings {
			a.err.warn(warning)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		maps.Copy(facts, result.Facts)
	}
	for _, p := range cfg.Publishers {
		if p.Name == kubernetes.Kind().Name && cmd.Bool("compare") {
			maps.DeleteFunc(facts, func(key, _ string) bool { return glob.Any(p.Exclude, key) })
		}
	}
	switch outputs := nfd.InFacts(facts); {
	case cmd.Bool("compare"):
		return a.compareWithNode(ctx, cmd, cfg, outputs)
	case cmd.Bool("json"):
		printJSON(a.out, outputs)
	default:
		a.out.outputs(outputs)
	}
	return nil
}

func (p *printer) outputs(outputs nfd.Outputs) {
	taints := map[string]string{}
	for _, t := range outputs.Taints {
		taints[t.Key+":"+t.Effect] = t.Value
	}
	titles := []string{"Labels", "Annotations", "Taints", "Extended resources"}
	for i, values := range []map[string]string{outputs.Labels, outputs.Annotations, taints, outputs.Resources} {
		var rows [][]cell
		for _, name := range slices.Sorted(maps.Keys(values)) {
			rows = append(rows, []cell{{text: name}, {text: values[name]}})
		}
		if len(rows) > 0 || i == 0 {
			p.line(p.paint(bold, titles[i]))
			p.table("  ", rows)
		}
	}
}

func (a *app) compareWithNode(ctx context.Context, cmd *cli.Command, cfg *config.Config, outputs nfd.Outputs) error {
	ctx, cancel := within(ctx, requestTimeout)
	defer cancel()
	differences, err := kubernetes.Compare(ctx, cfg.Kubernetes.Kubeconfig, cfg.Kubernetes.NodeName, outputs)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the API server did not answer within %s", requestTimeout)
	} else if err != nil {
		return err
	}
	if cmd.Bool("json") {
		printJSON(a.out, append([]kubernetes.Difference{}, differences...))
	} else {
		shown := func(value *string) cell {
			if value == nil {
				return cell{"(none)", faint}
			}
			return cell{text: *value}
		}
		rows := [][]cell{{{"KIND", bold}, {"NAME", bold}, {"ON THE NODE", bold}, {"FROM WHORL", bold}}}
		for _, d := range differences {
			rows = append(rows, []cell{{text: d.Kind}, {text: d.Name}, shown(d.Node), shown(d.Want)})
		}
		if len(differences) == 0 {
			rows = [][]cell{{{fmt.Sprintf("The Node %s has exactly what whorl would give it.", cfg.Kubernetes.NodeName), green}}}
		}
		a.out.table("", rows)
	}
	if len(differences) > 0 {
		return errReported
	}
	return nil
}
