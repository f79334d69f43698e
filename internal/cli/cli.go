// Package cli is the whorl command: its flags, its output and its signals.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/printable"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
)

// errReported fails a command whose output has already said why.
var errReported = errors.New("failed")

type usageError struct {
	command string
	cause   error
}

func (e usageError) Error() string { return fmt.Sprintf("%v; see \"%s -help\"", e.cause, e.command) }

func misuse(cmd *cli.Command, format string, args ...any) error {
	return usageError{cmd.FullName(), fmt.Errorf(format, args...)}
}

// app is what the commands share.
type app struct {
	plugins  []fingerprint.Plugin
	hangups  <-chan os.Signal
	out, err *printer
}

// Main runs the command in os.Args and returns its exit status.
func Main(plugins []fingerprint.Plugin) int {
	ctx, hangups, stop := takeSignals()
	defer stop()

	a := &app{plugins: plugins, hangups: hangups, out: newPrinter(os.Stdout), err: newPrinter(os.Stderr)}
	err := a.root().Run(ctx, os.Args)
	if err == nil {
		err = a.out.failure
	}
	return a.exitStatus(err)
}

func (a *app) root() *cli.Command {
	root := &cli.Command{
		Name:        "whorl",
		Usage:       "keep this machine's description true while the machine changes",
		Description: examples("whorl fingerprint", "whorl agent -config /etc/whorl.d", "whorl status cni"),
		Commands: []*cli.Command{
			a.fingerprintCommand(), a.agentCommand(), a.validateCommand(), a.nfdCommand(),
			a.statusCommand(), a.explainCommand(), a.getCommand(), a.evalCommand(), a.silenceCommand(), a.clearCommand(),
			a.reloadCommand(), a.watchCommand(), a.waitCommand(),
			a.historyCommand(), a.healthCommand(), a.unpublishCommand(), a.daemonCommand(), a.fleetCommand(), a.rolloutCommand(), a.uiCommand(), a.upgradeCommand(),
			a.versionCommand(), a.nvmlHelperCommand(), a.manCommand(),
		},
		// The flag is hidden, so that the help shows only "whorl version".
		Flags:                 []cli.Flag{&cli.BoolFlag{Name: "version", Hidden: true, Local: true}},
		Metadata:              map[string]any{"app": a},
		HideVersion:           true,
		EnableShellCompletion: true,
		ConfigureShellCompletionCommand: func(cmd *cli.Command) {
			cmd.Hidden = false
			cmd.Usage = "print a completion script for bash, zsh, fish or pwsh"
			cmd.Description = examples("source <(whorl completion bash)")
			cmd.Action = chooseSubcommand
		},
		// The library would otherwise end the process, with statuses of its own.
		ExitErrHandler: func(context.Context, *cli.Command, error) {},
	}
	a.prepare(root)
	root.Action = func(ctx context.Context, cmd *cli.Command) error {
		if cmd.Bool("version") {
			return a.printVersion(ctx, cmd)
		}
		return chooseSubcommand(ctx, cmd)
	}
	return root
}

// prepare gives a command and those under it the behaviour that all share.
func (a *app) prepare(cmd *cli.Command) {
	cmd.DisableSliceFlagSeparator = true // a path may hold a comma
	cmd.OnUsageError = func(_ context.Context, cmd *cli.Command, err error, _ bool) error {
		return usageError{cmd.FullName(), err}
	}
	for _, sub := range cmd.Commands {
		a.prepare(sub)
	}
	action := cmd.Action
	if action == nil {
		cmd.Action = chooseSubcommand
		return
	}
	cmd.HideHelpCommand = true // "help" may be a key or a name
	cmd.Action = func(ctx context.Context, cmd *cli.Command) error {
		if cmd.ArgsUsage == "" && cmd.Args().Present() {
			return misuse(cmd, "unexpected argument %q", cmd.Args().First())
		}
		if cmd.Name != "agent" {
			exitOnSIGHUP()
		}
		return action(ctx, cmd)
	}
}

func chooseSubcommand(_ context.Context, cmd *cli.Command) error {
	var names []string
	for _, sub := range cmd.VisibleCommands() {
		names = append(names, sub.Name)
	}
	if !cmd.Args().Present() {
		return misuse(cmd, "name one of: %s", strings.Join(names, ", "))
	}
	if near, found := hclfile.NearMiss(cmd.Args().First(), names); found {
		return misuse(cmd, "%q is not a command (did you mean %q?)", cmd.Args().First(), near)
	}
	return misuse(cmd, "%q is not one of: %s", cmd.Args().First(), strings.Join(names, ", "))
}

func (a *app) exitStatus(err error) int {
	if err == nil {
		return 0
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if !errors.Is(err, errReported) {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			a.err.line(a.err.paint(red, "error:"), printable.Line(line))
		}
	}
	_, misused := errors.AsType[usageError](err)
	_, fromLibrary := err.(cli.ExitCoder) //nolint:errorlint // a child's wrapped exec.ExitError must not match
	switch {
	case misused, fromLibrary:
		return exitUsage
	case errors.Is(err, api.ErrUnreachable):
		return exitUnreachable
	default:
		return exitFailed
	}
}

func examples(lines ...string) string { return "Examples:\n  " + strings.Join(lines, "\n  ") }

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

func configFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "config", Usage: usage, TakesFile: true}
}

// oneArgument returns the command's only argument.
func oneArgument(cmd *cli.Command) (string, error) {
	if cmd.NArg() != 1 || cmd.Args().First() == "" {
		return "", misuse(cmd, "give exactly one %s", cmd.ArgsUsage)
	}
	return cmd.Args().First(), nil
}

// routable reports whether a name can be one segment of a route. An empty name, as from an unset
// variable, or one such as ".." would select another route.
func routable(name string) bool { return name != "" && name != "." && name != ".." && name != "/" }

// pluginsOf is for helpers that have only the command.
func pluginsOf(cmd *cli.Command) []fingerprint.Plugin {
	return cmd.Root().Metadata["app"].(*app).plugins
}
