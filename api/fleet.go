package api

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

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

// EachFleetNode yields the live members in name order, and with gone also those that have left. It holds one at a time.
// A node that is live throughout comes once. An error comes last, and means that the list is not whole.
func (c *Client) EachFleetNode(ctx context.Context, gone bool) iter.Seq2[FleetNode, error] {
	// It asks for the whole list at once, since each request makes etcd read every key.
	return func(yield func(FleetNode, error) bool) {
		for last := ""; ; {
			after := last
			err := c.fleetNodesAfter(ctx, gone, after, func(node FleetNode) bool {
				if after != "" && node.Name <= after { // an agent of the first release ignores the query
					return true
				}
				last = node.Name
				return yield(node, nil)
			})
			// An agent hangs up on a slow reader, and when it fails half way. If the cause
			// lasts, it gives it in answer to the request for the rest.
			if errors.Is(err, ErrUnreachable) && last != after {
				continue
			}
			if err != nil {
				yield(FleetNode{}, err)
			}
			return
		}
	}
}

// fleetNodesAfter returns nil once visit returns false. maxReply limits each node, and not the list.
func (c *Client) fleetNodesAfter(ctx context.Context, gone bool, after string, visit func(FleetNode) bool) error {
	query := url.Values{"after": {after}, "gone": {strconv.FormatBool(gone)}}
	response, err := c.send(ctx, http.MethodGet, "/v1/fleet/nodes?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, more := &limitedBody{reader: bufio.NewReaderSize(response.Body, 64<<10), limit: c.maxReply}, true
	err = decodeNodes(body, func(node FleetNode) bool {
		body.used, more = 0, visit(node)
		return more
	})
	switch {
	case !more:
		return nil
	case body.failure != nil:
		return c.unreachable(ctx, body.failure)
	case err != nil:
		return fmt.Errorf("%s does not answer like a whorl agent: %w", c.config.Address, err)
	}
	return nil
}

// ForgetNode frees a node's IMEX slots and its places in rollouts, and removes its last record
// and its history. The agent refuses a node that is still live.
func (c *Client) ForgetNode(ctx context.Context, name string) (Forgotten, error) {
	return call[Forgotten](ctx, c, http.MethodPost, "/v1/fleet/forget?"+url.Values{"node": {name}}.Encode())
}
