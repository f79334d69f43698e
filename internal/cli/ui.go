package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/web"
)

func (a *app) uiCommand() *cli.Command {
	flags := remoteFlags(fromFlag(), &cli.StringFlag{Name: "listen", Value: "127.0.0.1:0", Usage: "serve at this loopback `ADDRESS`; port 0 is any free one"})
	return &cli.Command{
		Name:        "ui",
		Usage:       "serve a page that shows this machine or its fleet, and print its URL",
		Description: examples("whorl ui", "whorl ui -from kubernetes", "whorl ui -listen 127.0.0.1:8080"),
		Flags:       slices.DeleteFunc(flags, func(flag cli.Flag) bool { return flag.Names()[0] == "json" }),
		Action:      a.ui,
	}
}

func (a *app) ui(ctx context.Context, cmd *cli.Command) error {
	listener, err := web.Listen(cmd.String("listen"))
	if errors.Is(err, web.ErrNotLoopback) {
		return misuse(cmd, "-listen: %w", err)
	} else if err != nil {
		return fmt.Errorf("%w; give another -listen", err)
	}
	defer listener.Close()
	source, release, err := a.fleetSource(ctx, cmd)
	if err != nil {
		return err
	}
	defer release()
	fleet := web.Fleet{Source: source}
	if agent, isAgent := source.(overview.Agent); isAgent {
		agent.Gone = true // a node that has left is shown as silent
		fleet = web.Fleet{Source: agent, Agent: agent.Client}
	}

	token := rand.Text()
	if a.out.line(fmt.Sprintf("http://%s/?token=%s", listener.Addr(), token)); a.out.failure != nil {
		return a.out.failure
	}
	a.err.line("Open that URL in a browser. The page only reads. Press Ctrl-C to stop.")
	return web.Serve(ctx, listener, token, fleet)
}
