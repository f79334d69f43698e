package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/rules"
	"github.com/whorl-agent/whorl/internal/setting"
)

type health struct {
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
}

func (a *app) healthCommand() *cli.Command {
	return &cli.Command{
		Name:        "health",
		Usage:       "exit 0 if the agent is alive and has fingerprinted the machine",
		Description: examples("whorl health", "whorl health -strict", "whorl health -dra-driver gpu.example.com -seamless-upgrades"),
		Flags: remoteFlags(append(seamlessFlags(), rootFlag(),
			&cli.BoolFlag{Name: "strict", Usage: "also fail on a stale fingerprinter or a failing publisher"},
			&cli.BoolFlag{Name: "conditions", Usage: "also fail while a condition is failing"},
			&cli.StringFlag{Name: "dra-driver", Usage: "check one instance of the kubelet DRA driver `NAME` instead; it needs no agent"})...),
		Action: func(ctx context.Context, cmd *cli.Command) error {
			if cmd.IsSet("dra-driver") {
				return a.draHealth(ctx, cmd)
			}
			return withAgent(requestTimeout, a.agentHealth)(ctx, cmd)
		},
	}
}

func (a *app) agentHealth(ctx context.Context, cmd *cli.Command, agent *api.Client) error {
	problems, err := healthProblems(ctx, agent, cmd.Bool("strict"), cmd.Bool("conditions"))
	if err != nil {
		return err
	}
	return a.printHealth(cmd, problems)
}

// driverChecker is the fingerprinter of the source dra.
type driverChecker interface {
	CheckDriver(ctx context.Context, driver, uid string) error
}

func (a *app) draHealth(ctx context.Context, cmd *cli.Command) error {
	cfg, err := config.Load(config.Options{Paths: cmd.StringSlice("config"), Root: cmd.String("root"), SeamlessUpgrades: seamlessSwitch(cmd), Plugins: a.plugins})
	if err != nil {
		return err
	}
	source := cfg.Sources[slices.IndexFunc(cfg.Sources, func(s *setting.Source) bool { return s.Plugin.Name == "dra" })]
	kubelet, err := source.Plugin.New(source) // the source itself may be disabled
	if err != nil {
		return err
	}
	var problems []string
	if err := kubelet.(driverChecker).CheckDriver(ctx, cmd.String("dra-driver"), instanceID(cmd, cfg)); err != nil {
		problems = []string{err.Error()}
	}
	return a.printHealth(cmd, problems)
}

func (a *app) printHealth(cmd *cli.Command, problems []string) error {
	switch {
	case cmd.Bool("json"):
		printJSON(a.out, health{len(problems) == 0, append([]string{}, problems...)})
	case len(problems) == 0:
		a.out.line(a.out.paint(green, "healthy"))
	default:
		for _, problem := range problems {
			a.out.line(a.out.paint(red, "unhealthy:"), printable.Line(problem))
		}
	}
	if len(problems) > 0 {
		return errReported
	}
	return nil
}

func healthProblems(ctx context.Context, agent *api.Client, strict, conditions bool) ([]string, error) {
	err := agent.Health(ctx)
	if refusal, refused := errors.AsType[*api.Error](err); refused {
		return []string{refusal.Message}, nil
	}
	if err != nil || !strict && !conditions {
		return nil, err
	}
	node, err := agent.Node(ctx)
	if err != nil {
		return nil, err
	}
	var problems []string
	for _, c := range rules.InFacts(node.Attributes) {
		if conditions && c.State == rules.Failing {
			problems = append(problems, fmt.Sprintf("condition %s is failing: %s", c.Name, c.Reason))
		}
	}
	if !strict {
		return problems, nil
	}
	for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
		if status := node.Fingerprinters[name]; status.State == client.StateStale {
			problems = append(problems, fmt.Sprintf("fingerprinter %s is stale: %s", name, status.Error))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(node.Publishers)) {
		if status := node.Publishers[name]; status.State == client.StateFailing {
			problems = append(problems, fmt.Sprintf("publisher %s is failing: %s", name, status.Error))
		}
	}
	return problems, nil
}
