package web

import (
	"context"
	"strings"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/client"
)

const earlierNotShown = "Earlier changes are not shown."

// history returns another node's changes, oldest first, and a note if there may be more.
func (s *server) history(ctx context.Context, name string) (events []client.Event, note string) {
	if s.Agent == nil {
		return nil, `A scheduler keeps no history of facts. "whorl history" on the node has it.`
	}
	history, err := s.Agent.FleetHistory(ctx, api.FleetHistoryQuery{Node: name})
	if err != nil {
		return nil, "The history cannot be read: " + err.Error()
	}
	notes := history.Warnings
	if !history.DroppedUntil.IsZero() {
		notes = append(notes, earlierNotShown)
	}
	omitted := false
	for _, e := range history.Events {
		events, omitted = append(events, client.Event{Time: e.Time, Trigger: e.Trigger, Changes: e.Changes}), omitted || e.Omitted > 0
	}
	if omitted {
		notes = append(notes, `The fleet keeps only part of a large change; "whorl history" on the node has it all.`)
	}
	return events, strings.Join(notes, " ")
}
