package nomad

import (
	"context"
	"fmt"

	nomadapi "github.com/hashicorp/nomad/api"
)

const (
	// nodesPerPage keeps a reply well under the limit on its size.
	nodesPerPage = 500
	maxPages     = 200
)

// listedNode is the part of the list's entry that is used.
type listedNode struct {
	ID, Name    string
	ModifyIndex uint64
}

// listNodes returns those that match a filter, or all for "". right is the one that an error asks for.
func (n nomad) listNodes(ctx context.Context, right, filter string) (listed []listedNode, err error) {
	token := ""
	for range maxPages {
		var page []listedNode
		err := n.query(ctx, need{right, "a list of nodes"}, func(client *nomadapi.Client, options *nomadapi.QueryOptions) error {
			options.PerPage, options.NextToken, options.Filter = nodesPerPage, token, filter
			meta, err := client.Raw().Query("/v1/nodes", &page, options)
			if err == nil {
				token = meta.NextToken
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if listed = append(listed, page...); token == "" {
			return listed, nil
		}
	}
	return nil, fmt.Errorf("the list of Nomad's nodes has more than the limit of %d pages of %d; check that no proxy drops next_token from the request", maxPages, nodesPerPage)
}
