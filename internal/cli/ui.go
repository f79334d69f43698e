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
	flags := remoteFlags(&cli.StringFlag{Name: "listen", Value: "127.0.0.1:0", Usage: "serve at this loopback `ADDRESS`; port 0 is any free one"})
	return &cli.Command{
		Name:        "ui",
		Usage:       "serve a page that shows this machine or its fleet, and print its URL",
		Description: examples("whorl ui", "whorl ui -listen 127.0.0.1:8080"),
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
	agent, err := connect(ctx, cmd)
	if err != nil {
		return err
	}
	defer agent.Close()
	fleet := web.Fleet{Source: overview.Agent{Client: agent}, Agent: agent}

	token := rand.Text()
	if a.out.line(fmt.Sprintf("http://%s/?token=%s", listener.Addr(), token)); a.out.failure != nil {
		return a.out.failure
	}
	a.err.line("Open that URL in a browser. The page only reads. Press Ctrl-C to stop.")
	return web.Serve(ctx, listener, token, fleet)
}
