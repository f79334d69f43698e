package api

import (
	"context"
	"net/http"
	"net/url"
)

// FleetNode is a live member of the agent's fleet.
type FleetNode struct {
	Name          string            `json:"name"`
	AllowRollouts bool              `json:"allow_rollouts"`
	Facts         map[string]string `json:"facts"`
	// Error says why the node's record cannot be read. Then only Name is known.
	Error string `json:"error,omitempty"`
}

// Forgotten says what a node that has left was still holding.
type Forgotten struct {
	Node     string   `json:"node"`
	Released []string `json:"released"`
}

// FleetNodes returns the live members in name order.
func (c *Client) FleetNodes(ctx context.Context) ([]FleetNode, error) {
	return call[[]FleetNode](ctx, c, http.MethodGet, "/v1/fleet/nodes")
}

// ForgetNode frees a node's IMEX slots and its places in rollouts. The agent
// refuses a node that is still live.
func (c *Client) ForgetNode(ctx context.Context, name string) (Forgotten, error) {
	return call[Forgotten](ctx, c, http.MethodPost, "/v1/fleet/forget?"+url.Values{"node": {name}}.Encode())
}
