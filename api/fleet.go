package api

import (
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// fleetPage keeps a reply under maxReply, even if every record is as large as it may be.
const fleetPage = 1000

// FleetNode is a member of the agent's fleet.
type FleetNode struct {
	Name          string            `json:"name"`
	AllowRollouts bool              `json:"allow_rollouts"`
	Facts         map[string]string `json:"facts"`
	// Error says why the node's record cannot be read. Then only Name is known.
	Error string `json:"error,omitempty"`

	// Stale names its sources that are stale.
	Stale []string `json:"stale,omitempty"`
	// Gone is set for a node that has left. It has only its address, conditions and meta facts,
	// from LastSeen. That is its last write: an idle node writes nothing, so it may have left much later.
	Gone     bool      `json:"gone,omitempty"`
	LastSeen time.Time `json:"last_seen,omitzero"`
}

// Forgotten says what a node that has left was still holding.
type Forgotten struct {
	Node     string   `json:"node"`
	Released []string `json:"released"`
}

// FleetNodes returns the live members in name order. For a large fleet, use [Client.EachFleetNode].
func (c *Client) FleetNodes(ctx context.Context) ([]FleetNode, error) {
	return call[[]FleetNode](ctx, c, http.MethodGet, "/v1/fleet/nodes")
}

// EachFleetNode yields the live members in name order, and holds one page of them at a time.
// A node that is live throughout comes once. An error comes last, and means that the list is not whole.
func (c *Client) EachFleetNode(ctx context.Context) iter.Seq2[FleetNode, error] {
	return c.eachFleetNode(ctx, url.Values{})
}

// EachFleetNodeWithGone is [Client.EachFleetNode], with the nodes that have left among the others.
func (c *Client) EachFleetNodeWithGone(ctx context.Context) iter.Seq2[FleetNode, error] {
	return c.eachFleetNode(ctx, url.Values{"gone": {"true"}})
}

func (c *Client) eachFleetNode(ctx context.Context, query url.Values) iter.Seq2[FleetNode, error] {
	return func(yield func(FleetNode, error) bool) {
		for after := ""; ; {
			page, err := c.fleetNodesAfter(ctx, maps.Clone(query), after)
			if err != nil {
				yield(FleetNode{}, err)
				return
			}
			for _, node := range page {
				if !yield(node, nil) {
					return
				}
			}
			if len(page) != fleetPage {
				return
			}
			after = page[fleetPage-1].Name
		}
	}
}

func (c *Client) fleetNodesAfter(ctx context.Context, query url.Values, after string) ([]FleetNode, error) {
	query.Set("limit", strconv.Itoa(fleetPage))
	query.Set("after", after)
	path := "/v1/fleet/nodes?" + query.Encode()
	page, err := getArray[FleetNode](ctx, c, path)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		// An agent that fails half way can only hang up. If the cause lasts, it gives it now.
		page, err = getArray[FleetNode](ctx, c, path)
	}
	// An agent of the first release ignores the query, and sends every node.
	return slices.DeleteFunc(page, func(node FleetNode) bool { return after != "" && node.Name <= after }), err
}

// ForgetNode frees a node's IMEX slots and its places in rollouts, and removes its last record
// and its history. The agent refuses a node that is still live.
func (c *Client) ForgetNode(ctx context.Context, name string) (Forgotten, error) {
	return call[Forgotten](ctx, c, http.MethodPost, "/v1/fleet/forget?"+url.Values{"node": {name}}.Encode())
}
