package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/config"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nvidia"
)

// The commands in this file need no running agent.

const configUsage = "read the config from this file or directory `PATH`; may repeat"

// defaultConfigUsage is for the commands that work with no -config.
const defaultConfigUsage = configUsage + " (default: /etc/whorl.d for root, else ~/.config/whorl)"

func rootFlag() cli.Flag {
	return &cli.StringFlag{Name: "root", Value: "/", TakesFile: true, Usage: "look for /proc, /sys, /dev, /etc and the default CNI directories under `DIR`"}
}

func (a *app) agentOptions(ctx context.Context, cmd *cli.Command) (agent.Options, error) {
	root := cmd.String("root")
	info, err := files.Bounded(ctx, root, func() (os.FileInfo, error) { return os.Stat(root) })
	if errors.Is(err, files.ErrHung) || ctx.Err() != nil {
		return agent.Options{}, fmt.Errorf("-root %w", cmp.Or(err, ctx.Err()))
	}
	if err != nil || !info.IsDir() {
		return agent.Options{}, misuse(cmd, "-root %s is not a directory", root)
	}
	options := agent.Options{ConfigPaths: cmd.StringSlice("config"), Root: root, LogLevel: cmd.String("log-level"), Plugins: a.plugins}
	if nvidia.HasNVML {
		// This path still leads to the running binary after an upgrade has replaced it.
		options.NVMLHelper = []string{"/proc/self/exe", "nvml-helper", "-root", root}
	}
	return options, nil
}

func (a *app) agentCommand() *cli.Command {
	return &cli.Command{
		Name:        "agent",
		Usage:       "run the agent; SIGHUP reloads it",
		Description: examples("whorl agent", "whorl agent -config /etc/nomad.d -config /etc/whorl.d"),
		Flags: append(seamlessFlags(), configFlag(defaultConfigUsage), rootFlag(),
			&cli.StringFlag{Name: "log-level", Usage: "log at `LEVEL`: trace, debug, info, warn, error or off"}),
		Action: a.runAgent,
	}
}

func (a *app) runAgent(ctx context.Context, cmd *cli.Command) (err error) {
	surviveSIGPIPE()
	options, err := a.agentOptions(ctx, cmd)
	if err != nil {
		return err
	}
	options.InstanceID, options.SeamlessUpgrades = cmd.String("instance-id"), seamlessSwitch(cmd)
	report := asSuccessor(&options)
	defer func() {
		if err != nil {
			fmt.Fprintln(report, err)
		}
	}()
	// systemd is told of a stop after a signal, but not after an upgrade.
	defer context.AfterFunc(ctx, func() { _, _ = systemd.SdNotify(false, systemd.SdNotifyStopping) })()
	ctx, exit := context.WithCancel(ctx)
	defer exit()
	options.StartSuccessor = successorStarter(exit)

	log := newLogQueue(os.Stderr)
	defer log.close()
	options.LogOutput = log
	running, err := files.Interruptibly(ctx, func() (*agent.Agent, error) { return agent.New(options) })
	if errors.Is(err, context.Canceled) {
		return nil
	}
	if err != nil {
		return err
	}
	go reloadOnSIGHUP(a.hangups, running)
	go notifySystemd(ctx, running)
	go trimAfterStart(ctx, running)
	return running.Run(ctx)
}

func (a *app) fingerprintCommand() *cli.Command {
	return &cli.Command{
		Name:        "fingerprint",
		Usage:       "print this machine's facts once, without an agent",
		ArgsUsage:   "[PREFIX...]",
		Description: examples("whorl fingerprint", "whorl fingerprint -json cni gpu"),
		Flags:       []cli.Flag{configFlag(defaultConfigUsage), rootFlag(), jsonFlag()},
		Action: func(ctx context.Context, cmd *cli.Command) error {
			options, err := a.agentOptions(ctx, cmd)
			if err != nil {
				return err
			}
			node, err := agent.Fingerprint(ctx, options)
			if err != nil {
				return err
			}
			a.warnUnmatched(cmd, node)
			node = prefixes(cmd.Args().Slice()).node(node)
			if cmd.Bool("json") {
				printJSON(a.out, node)
			} else {
				a.out.facts(node.Attributes)
			}
			for _, name := range slices.Sorted(maps.Keys(node.Fingerprinters)) {
				status := node.Fingerprinters[name]
				for _, warning := range status.Warnings {
					a.err.warn(name + ": " + warning)
				}
				if status.Error != "" {
					a.err.warn(name + " failed: " + status.Error)
				}
			}
			return nil
		},
	}
}

type validation struct {
	Valid    bool     `json:"valid"`
	Files    []string `json:"files"`
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
}

func (a *app) validateCommand() *cli.Command {
	return &cli.Command{
		Name:        "validate",
		Usage:       "check a config, and report every error in it",
		ArgsUsage:   "[PATH...]",
		Description: examples("whorl validate -config /etc/nomad.d -config /etc/whorl.d"),
		Flags:       []cli.Flag{configFlag(configUsage), jsonFlag()},
		Action: func(_ context.Context, cmd *cli.Command) error {
			paths := append(cmd.StringSlice("config"), cmd.Args().Slice()...)
			if len(paths) == 0 {
				return misuse(cmd, "name the config with -config")
			}
			exitOnSIGTERM()
			cfg, err := config.Load(config.Options{Paths: paths, Plugins: a.plugins})
			if cmd.Bool("json") {
				result := validation{Valid: err == nil, Files: append([]string{}, cfg.Files...), Errors: []string{}, Warnings: append([]string{}, cfg.Warnings...)}
				if err != nil {
					result.Errors, err = strings.Split(err.Error(), "\n"), errReported
				}
				printJSON(a.out, result)
				return err
			}
			for _, warning := range cfg.Warnings {
				a.err.warn(warning)
			}
			if err == nil {
				a.out.line(fmt.Sprintf("The config is valid (%s).", count(len(cfg.Files), "file")))
			}
			return err
		},
	}
}

func (a *app) nvmlHelperCommand() *cli.Command {
	return &cli.Command{
		Name:        "nvml-helper",
		Usage:       "ask NVML about the GPUs; the agent runs this as its child",
		Description: examples("whorl nvml-helper"),
		Hidden:      true,
		Flags:       []cli.Flag{rootFlag(), &cli.BoolFlag{Name: "details", Usage: "also ask for what only the source gfd needs"}},
		Action: func(_ context.Context, cmd *cli.Command) error {
			return nvidia.RunHelper(a.out.w, cmd.String("root"), cmd.Bool("details"))
		},
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
