package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/ratelimit"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	// blockFor is how long Nomad holds a blocking query. With answerWithin, it is how soon a
	// Nomad that hangs is noticed.
	blockFor     = 30 * time.Second
	answerWithin = 15 * time.Second
	// After followBurst queries in quick succession there is one a second.
	followBurst = 10
)

var errNotRegistered = errors.New("the Nomad client is not registered with its servers; see its log")

// nodeID asks each time, since a client that loses its data becomes another node.
func (n nomad) nodeID(ctx context.Context) (id string, err error) {
	var tooOld bool
	err = n.call(need{"node:write", "a node's identity"}, func(client *nomadapi.Client) error {
		identity, err := client.Nodes().Identity().Get(&nomadapi.NodeIdentityGetRequest{}, reading(ctx))
		if err == nil {
			id, _ = identity.Claims["nomad_node_id"].(string)
		}
		if tooOld = hasStatus(err, http.StatusNotFound); tooOld || hasStatus(err, http.StatusInternalServerError) {
			return nil
		}
		return err
	})
	if err != nil || id != "" {
		return id, err
	}

	// A client has no identity before Nomad 1.11, or until its servers have given it one.
	err = n.call(need{"agent:read, since this Nomad is older than 1.11", "an agent's description"}, func(client *nomadapi.Client) error {
		var self nomadapi.AgentSelf
		_, err := client.Raw().Query("/v1/agent/self", &self, reading(ctx))
		if id = self.Stats["client"]["node_id"]; !tooOld && hasStatus(err, http.StatusForbidden) {
			return nil
		}
		return err
	})
	if err == nil && id == "" {
		err = fmt.Errorf("%w, and if they are older than 1.11, add agent:read to whorl's policy", errNotRegistered)
	}
	return id, err
}

// readNode returns nil if the servers have no such node. It waits for one that is newer
// than an index, unless that is zero.
func (n nomad) readNode(ctx context.Context, id string, after uint64) (node *nomadapi.Node, err error) {
	err = n.call(needNode(), func(client *nomadapi.Client) (err error) {
		options := reading(ctx)
		options.WaitIndex, options.WaitTime = after, blockFor
		if node, _, err = client.Nodes().Info(url.PathEscape(id), options); hasStatus(err, http.StatusNotFound) {
			return nil
		}
		return err
	})
	return node, err
}

// ownNode returns the servers' record of the local client.
func (n nomad) ownNode(ctx context.Context, after uint64) (*nomadapi.Node, error) {
	id, err := n.nodeID(ctx)
	if err != nil {
		return nil, err
	}
	node, err := n.readNode(ctx, id, after)
	if err == nil && (node == nil || node.ID != id) {
		return nil, errNotRegistered
	}
	return node, err
}

// follow calls saw with each new record of the node, and with each error, until ctx ends.
func (n nomad) follow(ctx context.Context, saw func(*nomadapi.Node, error)) {
	var index uint64
	var limiter ratelimit.Limiter
	backoff := retry.Backoff{First: 250 * time.Millisecond, Max: 10 * time.Second}
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		limit := answerWithin
		if index > 0 {
			limit += blockFor
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		node, err := n.ownNode(attempt, index)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			saw(nil, err)
			index, pause = 0, backoff.Next()
		default:
			if node.ModifyIndex != index {
				saw(node, nil)
			}
			backoff.Reset()
			index, pause = node.ModifyIndex, limiter.Delay(time.Second, followBurst)
		}
	}
}

func isEligible(node *nomadapi.Node) bool {
	return node.SchedulingEligibility == nomadapi.NodeSchedulingEligible
}
