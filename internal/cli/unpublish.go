package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/instance"
	"github.com/whorl-agent/whorl/internal/printable"
	"github.com/whorl-agent/whorl/internal/publish"
)

func (a *app) unpublishCommand() *cli.Command {
	return &cli.Command{
		Name:        "unpublish",
		Usage:       "withdraw every published key, once the agent is stopped",
		Description: examples("systemctl stop whorl && whorl unpublish -config /etc/whorl.d"),
		Flags:       []cli.Flag{configFlag(defaultConfigUsage), jsonFlag()},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			cfg, err := config.Load(config.Options{Paths: cmd.StringSlice("config"), Plugins: a.plugins})
			if err != nil {
				return err
			}
			lock, err := instance.Acquire(cfg.StateDir, cfg.RunDir)
			if errors.Is(err, instance.ErrInUse) {
				return errors.New("unpublish needs the agent stopped, or it would publish again; stop it first")
			}
			if err != nil {
				return err
			}
			defer lock.Release()

			counts, err := publish.Withdraw(ctx, cfg.StateDir, builtin.Publishers(), cfg.Publishers, hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}))
			if cmd.Bool("json") {
				printJSON(a.out, counts)
				return err
			}
			for _, destination := range slices.Sorted(maps.Keys(counts)) {
				a.out.line(fmt.Sprintf("Withdrew %s from %s.", count(counts[destination], "key"), printable.Line(destination)))
			}
			if len(counts) == 0 && err == nil {
				a.out.line("Nothing is published: the config has no publish block.")
			}
			return err
		},
	}
}
