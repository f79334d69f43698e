package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
)

// maxPages ends a list whose server always has more.
const maxPages = 1000

// page is a part of a list, or of a table.
type page[Item any] struct {
	Metadata    struct{ Continue, ResourceVersion string }
	Items, Rows []Item
}

func getPage[Item any](ctx context.Context, c *apiClient, r request) (p page[Item], err error) {
	reply, err := c.send(ctx, r)
	if err == nil && (json.Unmarshal(reply, &p) != nil || p.Metadata.ResourceVersion == "") {
		err = c.unexpected("a list")
	}
	return p, err
}

// list returns every item, from as many pages as the limit in the request's query makes.
func list[Item any](ctx context.Context, c *apiClient, r request) (items []Item, err error) {
	for range maxPages {
		p, err := getPage[Item](ctx, c, r)
		if err != nil {
			return nil, err
		}
		if items = append(append(items, p.Items...), p.Rows...); p.Metadata.Continue == "" {
			return items, nil
		}
		r.query.Set("continue", p.Metadata.Continue)
	}
	return nil, c.tooManyPages()
}

func (c *apiClient) tooManyPages() error {
	return fmt.Errorf("the list from %s is longer than the limit of %d full pages; check that no proxy drops continue from the request", c.server.Host, maxPages)
}
