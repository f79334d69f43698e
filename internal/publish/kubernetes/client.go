package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

const (
	maxReply = 8 << 20

	plainJSON      = "application/json"
	applyPatch     = "application/apply-patch+yaml"
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
)

// apiClient talks to an API server for one goroutine. It takes only its transport from
// client-go, whose REST client retries by itself, limits its rate and logs to standard
// error. client-go gives clients with the same certificates the same connection.
type apiClient struct {
	kubeconfig string // empty in a cluster

	access clusterAccess
	server *url.URL
	http   *http.Client
	// credential is the last that the kubeconfig's plugin gave, if it has one.
	credential *credential
}

type request struct {
	method, path string
	query        url.Values
	// accept and contentType default to plain JSON.
	accept, contentType string
	body                []byte
	// right is what a role must grant, in words that can follow "whorl needs".
	right string
}

// connect starts from the files each time, so that a new token, certificate or address
// applies at once. It keeps the connection for as long as they stay the same.
func (c *apiClient) connect() error {
	access, err := loadClusterAccess(c.kubeconfig)
	if err != nil {
		return err
	}
	return c.use(access.with(c.credential))
}

func (c *apiClient) use(access clusterAccess) error {
	if c.http != nil && access.same(c.access) {
		return nil
	}
	server, _, err := rest.DefaultServerUrlFor(access.config)
	if err != nil {
		return fmt.Errorf("%s: the server's address is not a URL; write it as https://host:port", access.source)
	}
	transport, err := rest.TransportFor(rest.CopyConfig(access.config))
	if err != nil {
		return fmt.Errorf("%s: %w", access.source, err)
	}
	c.Close()
	c.access, c.server = access, server
	c.http = &http.Client{
		Transport: transport,
		// The transport would hand the token to any host that a redirect names.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}

func (c *apiClient) Close() {
	if c.http != nil {
		utilnet.CloseIdleConnectionsFor(c.http.Transport)
	}
}

// open returns the body of a reply that tells of success. It follows connect.
func (c *apiClient) open(ctx context.Context, r request) (io.ReadCloser, error) {
	if c.access.plugin == nil {
		return c.do(ctx, r)
	}
	if err := c.authenticate(ctx, nil); err != nil {
		return nil, err
	}
	body, err := c.do(ctx, r)
	if refused, _ := errors.AsType[refusedError](err); refused.code != http.StatusUnauthorized {
		return body, err
	}
	// A credential can be revoked, or expire early by the server's clock.
	if err := c.authenticate(ctx, c.credential); err != nil {
		return nil, err
	}
	return c.do(ctx, r)
}

// authenticate uses the plugin's current credential, and never the one that was refused.
func (c *apiClient) authenticate(ctx context.Context, refused *credential) error {
	current, err := credentialCacheOf(c.kubeconfig).get(ctx, c.access, refused)
	if err != nil {
		return err
	}
	c.credential = current
	return c.use(c.access.with(current))
}

func (c *apiClient) do(ctx context.Context, r request) (io.ReadCloser, error) {
	address := c.server.JoinPath(r.path)
	address.RawQuery = r.query.Encode()
	sent, err := http.NewRequestWithContext(ctx, r.method, address.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, c.unreachable(err)
	}
	sent.Header.Set("Accept", cmp.Or(r.accept, plainJSON))
	if r.body != nil {
		sent.Header.Set("Content-Type", cmp.Or(r.contentType, plainJSON))
	}
	response, err := c.http.Do(sent)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusCreated {
		return response.Body, nil
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(response.Body, maxReply)) // The code says enough.
	return nil, c.refusal(response, reply, r.right)
}

func (c *apiClient) send(ctx context.Context, r request) ([]byte, error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	reply, err := io.ReadAll(io.LimitReader(body, maxReply+1))
	if err != nil {
		return nil, c.unreachable(err)
	}
	if len(reply) > maxReply {
		return nil, fmt.Errorf("the reply from %s is %w of %d MiB; check that it is a Kubernetes API server", c.server.Host, errTooLarge, maxReply>>20)
	}
	return reply, nil
}

// sendObject is send with an object as the body.
func sendObject[T any](ctx context.Context, c *apiClient, r request, object T) (reply []byte, err error) {
	if r.body, err = json.Marshal(object); err != nil {
		return nil, err
	}
	return c.send(ctx, r)
}
