package web

import (
	"context"

	"github.com/whorl-agent/whorl/client"
)

// history returns another node's changes, oldest first, or says why there are none.
func (s *server) history(_ context.Context, _ string) (events []client.Event, note string) {
	if s.Agent == nil {
		return nil, `A scheduler keeps no history of facts. "whorl history" on the node has it.`
	}
	return nil, `"whorl history" on the node has its changes.`
}
