package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/overview"
	"github.com/whorl-agent/whorl/internal/publish/kubernetes"
	"github.com/whorl-agent/whorl/internal/publish/nomad"
)

func fromFlag() cli.Flag {
	return &cli.StringFlag{Name: "from", Usage: "ask no agent, and read what whorl has published to this `SCHEDULER`: nomad (by $NOMAD_*) or kubernetes (by $KUBECONFIG)"}
}

// fleetSource returns the scheduler that -from names, or else the agent as an [overview.Agent].
// It asks neither for anything.
func (a *app) fleetSource(ctx context.Context, cmd *cli.Command) (source overview.Source, release func(), err error) {
	switch from := cmd.String("from"); {
	case !cmd.IsSet("from"):
		agent, err := connect(ctx, cmd)
		if err != nil {
			return nil, nil, err
		}
		return overview.Agent{Client: agent, Gone: cmd.Bool("gone")}, func() { agent.Close() }, nil
	case cmd.Bool("gone"):
		return nil, nil, misuse(cmd, "-gone needs a whorl fleet, since a scheduler does not keep the nodes that have left; leave out -gone or -from")
	case from == "nomad":
		return nomad.NewFleet(), func() {}, nil
	case from == "kubernetes":
		return kubernetes.NewFleet(), func() {}, nil
	default:
		return nil, nil, misuse(cmd, "-from cannot be %q; write nomad or kubernetes", from)
	}
}

// eachNode visits the fleet, and says on standard error what it cannot show. Only the wait
// for the agent counts toward fleetTimeout, since visit may wait for a pager.
func (a *app) eachNode(ctx context.Context, cmd *cli.Command, visit func(overview.Node)) error {
	source, release, err := a.fleetSource(ctx, cmd)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(fleetTimeout, func() {
		if !cmd.IsSet("from") { // a scheduler's requests have limits of their own
			cancel(fmt.Errorf("%w: no answer within %s", api.ErrUnreachable, fleetTimeout))
		}
	})
	defer timer.Stop()

	var unpublished []string
	for node, err := range source.Nodes(ctx) {
		if timer.Stop(); err != nil {
			return withRemedy(cmd, cmp.Or(context.Cause(ctx), err))
		}
		if node.Error == overview.NothingPublished {
			unpublished = append(unpublished, node.Name)
		} else if node.Error != "" {
			a.err.warn(fmt.Sprintf("the facts of node %q are unknown: %s", node.Name, node.Error))
		}
		visit(node)
		timer.Reset(fleetTimeout)
	}
	for _, limit := range source.Describe().Limits {
		a.err.line(a.err.paint(faint, "note: "+limit))
	}
	if len(unpublished) > 0 {
		a.err.warn("whorl has published no facts on " + someNodes(unpublished))
	}
	return nil
}
