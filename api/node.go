package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/whorl-agent/whorl/client"
)

// WithPrefixes returns a client whose Node, WaitNode and Changes give, and wait for, only the facts
// whose keys start with one of up to 100 prefixes. It shares this one's connections. An agent that
// is too old for prefixes gives every fact.
func (c *Client) WithPrefixes(prefixes ...string) *Client {
	narrowed := *c
	narrowed.prefixes = slices.Clone(prefixes)
	return &narrowed
}

// factsPath adds the client's prefixes to a query.
func (c *Client) factsPath(path string, query url.Values) string {
	query["prefix"] = c.prefixes
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

// Node returns the newest snapshot.
func (c *Client) Node(ctx context.Context) (*client.Node, error) {
	return call[*client.Node](ctx, c, http.MethodGet, c.factsPath("/v1/node", url.Values{}))
}

// WaitNode returns the newest snapshot once its index is past the given one, or
// when the wait ends.
func (c *Client) WaitNode(ctx context.Context, index uint64, wait time.Duration) (*client.Node, error) {
	query := url.Values{"index": {fmt.Sprint(index)}, "wait": {wait.String()}}
	return call[*client.Node](ctx, c, http.MethodGet, c.factsPath("/v1/node", query))
}

// Reload does what SIGHUP does, and waits for every fingerprinter. A refused
// config is no error of the call: it is in the report's Error.
func (c *Client) Reload(ctx context.Context) (client.Report, error) {
	return call[client.Report](ctx, c, http.MethodPost, "/v1/reload")
}

// Published is a fact as one target has it.
type Published struct {
	Fact string `json:"fact"`
	// Name is ready to paste into a constraint or a selector.
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Published returns, by publisher, what each target held at its last success.
func (c *Client) Published(ctx context.Context) (map[string][]Published, error) {
	return call[map[string][]Published](ctx, c, http.MethodGet, "/v1/published")
}

// Upgraded names the agent that has taken over.
type Upgraded struct {
	PID int `json:"pid"`
}

// Upgrade has the agent start the installed binary as its successor, and returns
// once that has taken over. After an [Error] the old agent is still serving.
func (c *Client) Upgrade(ctx context.Context) (Upgraded, error) {
	return call[Upgraded](ctx, c, http.MethodPost, "/v1/upgrade")
}

// Health returns nil once the agent's first fingerprint is done.
func (c *Client) Health(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodGet, "/v1/health")
	return err
}

// Changes yields the events after an index; 0 asks for all that are kept. With
// follow it goes on until it yields an error, as it does when the agent stops.
func (c *Client) Changes(ctx context.Context, index uint64, follow bool) iter.Seq2[client.Event, error] {
	return func(yield func(client.Event, error) bool) {
		query := url.Values{"index": {fmt.Sprint(index)}, "follow": {fmt.Sprint(follow)}}
		response, err := c.send(ctx, http.MethodGet, c.factsPath("/v1/changes", query), nil)
		if err != nil {
			yield(client.Event{}, err)
			return
		}
		defer response.Body.Close()
		for messages := newStream(response.Body); ; {
			var event client.Event
			if err := next(messages, &event); err != nil {
				if follow || !errors.Is(err, io.EOF) {
					yield(client.Event{}, c.unreachable(ctx, err))
				}
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}
