package kubernetes

import (
	"bytes"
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
	// A Node's status lists every image on the machine, which whorl has no use for.
	acceptMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
	maxNodeReply   = 8 << 20
)

var errNoNode = errors.New("the Node has been deleted")

// nodeClient reads and labels one Node. It takes only its transport from client-go,
// whose REST client retries by itself and logs to standard error.
type nodeClient struct {
	kubeconfig string // empty in a cluster
	name       string

	access clusterAccess
	server *url.URL
	http   *http.Client
}

type nodeObject struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Metadata   nodeMetadata `json:"metadata"`
}

// read starts from the files each time, so that a new token, certificate or address applies at once.
func (c *nodeClient) read(ctx context.Context) (*nodeMetadata, error) {
	if problems := rest.IsValidPathSegmentName(c.name); len(problems) > 0 {
		return nil, fmt.Errorf("the Node's name %q %s; set node_name", c.name, problems[0])
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	reply, err := c.send(ctx, http.MethodGet, "", nil)
	if err != nil {
		return nil, err
	}
	var node nodeObject
	if json.Unmarshal(reply, &node) != nil || node.Metadata.UID == "" {
		return nil, fmt.Errorf("%s did not answer with a Node; check that it is a Kubernetes API server", c.server.Host)
	}
	return &node.Metadata, nil
}

// apply makes whorl's labels be exactly these. Without the uid, it would create a missing Node.
func (c *nodeClient) apply(ctx context.Context, uid string, labels map[string]string) error {
	body, err := json.Marshal(nodeObject{APIVersion: "v1", Kind: "Node", Metadata: nodeMetadata{Name: c.name, UID: uid, Labels: labels}})
	if err == nil {
		_, err = c.send(ctx, http.MethodPatch, "fieldManager="+fieldManager, body)
	}
	return err
}

// connect keeps the connection for as long as the files stay the same.
func (c *nodeClient) connect() error {
	access, err := loadClusterAccess(c.kubeconfig)
	if err != nil || c.http != nil && access.same(c.access) {
		return err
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

func (c *nodeClient) Close() {
	if c.http != nil {
		utilnet.CloseIdleConnectionsFor(c.http.Transport)
	}
}

func (c *nodeClient) send(ctx context.Context, method, query string, body []byte) ([]byte, error) {
	address := c.server.JoinPath("api/v1/nodes", url.PathEscape(c.name))
	address.RawQuery = query
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, c.unreachable(err)
	}
	request.Header.Set("Accept", acceptMetadata)
	if body != nil {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxNodeReply+1))
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, c.refusal(response, reply)
	}
	if len(reply) > maxNodeReply {
		return nil, fmt.Errorf("the reply from %s is larger than the limit of %d MiB; check that it is a Kubernetes API server", c.server.Host, maxNodeReply>>20)
	}
	return reply, nil
}
