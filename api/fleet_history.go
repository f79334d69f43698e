package api

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/whorl-agent/whorl/client"
)

// FleetHistoryQuery selects changes. The zero value selects all that are kept.
type FleetHistoryQuery struct {
	// Since counts back from now, by the clock of the agent that is asked.
	Since time.Duration
	// Node may be one that has left.
	Node string
	// Prefixes are of facts' keys, with or without their "unique.".
	Prefixes []string
}

// FleetHistory is the changes to the facts in the nodes' records.
type FleetHistory struct {
	// Events are the newest that fit in a reply, oldest first.
	Events []FleetEvent `json:"events"`
	// DroppedUntil says that changes up to this time may be missing: a node no longer keeps
	// them, or they did not fit in the reply. It is zero if none is.
	DroppedUntil time.Time `json:"dropped_until,omitzero"`
	// Warnings name the first few histories that cannot be read.
	Warnings []string `json:"warnings,omitempty"`
}

// FleetEvent is what changed on one node at one time, by that node's clock.
type FleetEvent struct {
	Node string    `json:"node"`
	Time time.Time `json:"time"`
	// Trigger is as in [client.Event], or "join", with no changes, when the node entered the fleet.
	Trigger string          `json:"trigger"`
	Changes []client.Change `json:"changes"`
	// Omitted counts the further changes of a large event, whatever their keys.
	Omitted int `json:"omitted,omitempty"`
}

// FleetHistory returns what changed, and where.
func (c *Client) FleetHistory(ctx context.Context, query FleetHistoryQuery) (FleetHistory, error) {
	values := url.Values{"prefix": query.Prefixes}
	if query.Since != 0 {
		values.Set("since", query.Since.String())
	}
	if query.Node != "" {
		values.Set("node", query.Node)
	}
	return call[FleetHistory](ctx, c, http.MethodGet, "/v1/fleet/history?"+values.Encode())
}
