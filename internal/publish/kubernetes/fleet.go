package kubernetes

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/whorl-agent/whorl/internal/overview"
)

const (
	// nodesPerPage keeps a reply under maxReply while a Node has 80 KiB. Larger Nodes get smaller pages.
	nodesPerPage = 100
	// pageTimeout leaves time for a credential plugin to run twice.
	pageTimeout = 45 * time.Second
)

// fleet is what whorl has published on a cluster's Nodes.
type fleet struct{}

// NewFleet returns the Nodes of the cluster that kubectl would use. Any goroutine may use it.
func NewFleet() overview.Source { return fleet{} }

func (fleet) Describe() overview.Description {
	return overview.Description{Kind: Kind().Name, Limits: []string{
		"Kubernetes has only the facts that each node's include publishes, spelled as labels, and no stale sources, rollouts or history.",
		"The heartbeat is that of whorl's conditions. On a Node with none, the agent's liveness is unknown, and its facts may be old.",
		"A node that the cap holds back shows as failing, unless include has condition.*.action. Taints that are neither whorl's nor Kubernetes' own do not count as cordons.",
	}}
}

func (fleet) Nodes(ctx context.Context) iter.Seq2[overview.Node, error] {
	return func(yield func(overview.Node, error) bool) {
		access, err := callersAccess()
		client := &apiClient{kubeconfig: access.source}
		defer client.Close()
		if err == nil {
			err = client.use(access)
		}
		for limit, token, asked := nodesPerPage, "", 0; err == nil; {
			var p page[nodeObject]
			if p, err = client.nodePage(ctx, limit, token); errors.Is(err, errTooLarge) && limit > 1 {
				limit, err = max(limit/4, 1), nil
				continue
			} else if err != nil {
				break
			}
			now := time.Now()
			for i := range p.Items {
				if !yield(overviewOf(&p.Items[i], now), nil) {
					return
				}
			}
			if token = p.Metadata.Continue; token == "" {
				return
			}
			if asked += limit; asked >= maxPages*nodesPerPage {
				err = client.tooManyPages()
			}
		}
		yield(overview.Node{}, err)
	}
}

func (c *apiClient) nodePage(ctx context.Context, limit int, token string) (page[nodeObject], error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return getPage[nodeObject](ctx, c, request{method: http.MethodGet, path: nodesPath, right: `the verb "list" on "nodes"`,
		query: url.Values{"limit": {strconv.Itoa(limit)}, "continue": {token}}})
}
