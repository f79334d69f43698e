package explain

import (
	"context"

	"github.com/whorl-agent/whorl/api"
)

// Ask gets a machine from its agent.
func Ask(ctx context.Context, agent *api.Client) (m Machine, err error) {
	if m.Node, err = agent.Node(ctx); err != nil {
		return m, err
	}
	if m.Conditions, err = agent.Conditions(ctx); err != nil {
		return m, err
	}
	for event, err := range agent.Changes(ctx, 0, false) {
		if err != nil {
			return m, err
		}
		m.History = append(m.History, event)
	}
	m.Published, err = agent.Published(ctx)
	return m, err
}
