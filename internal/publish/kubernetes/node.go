package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"

	"github.com/whorl-agent/whorl/internal/cordon"
)

const (
	nodesPath  = "api/v1/nodes"
	nodeRights = `the verbs "get" and "patch" on "nodes"`
	// A Node's status lists every image on the machine, which labels have no use for.
	acceptMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json"
)

// nodeObject is the part of a Node that whorl reads and writes.
type nodeObject struct {
	APIVersion string       `json:"apiVersion,omitzero"`
	Kind       string       `json:"kind,omitzero"`
	Metadata   nodeMetadata `json:"metadata,omitzero"`
	Spec       nodeSpec     `json:"spec,omitzero"`
	Status     nodeStatus   `json:"status,omitzero"`

	// These are parsed at their first use, which only the goroutine that read the Node makes.
	recordedNames, listedNames map[string]bool
}

type nodeMetadata struct {
	Name            string            `json:"name"`
	UID             string            `json:"uid"`
	ResourceVersion string            `json:"resourceVersion,omitzero"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	ManagedFields   []managedFields   `json:"managedFields,omitempty"`
}

type nodeSpec struct {
	Taints        []taint `json:"taints,omitzero"`
	Unschedulable bool    `json:"unschedulable,omitzero"`
}

type nodeStatus struct {
	Conditions []nodeCondition   `json:"conditions"`
	Capacity   map[string]string `json:"capacity,omitzero"`
}

// metadataPatch is a part of a merge patch, where null removes a key.
type metadataPatch struct {
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitzero"`
	Annotations     map[string]*string `json:"annotations,omitzero"`
	ManagedFields   []managedFields    `json:"managedFields,omitzero"`
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// nodeClient is a client for one Node.
type nodeClient struct {
	apiClient
	name string
}

func newNodeClient(settings block) *nodeClient {
	return &nodeClient{apiClient{kubeconfig: settings.Kubeconfig}, settings.NodeName}
}

func nodePath(name string) string { return nodesPath + "/" + url.PathEscape(name) }

// read connects, so it comes before any other request.
func (c *nodeClient) read(ctx context.Context, accept string) (*nodeObject, error) {
	if problems := rest.IsValidPathSegmentName(c.name); len(problems) > 0 {
		return nil, fmt.Errorf("the Node's name %q %s; set node_name", c.name, problems[0])
	}
	if err := c.connect(); err != nil {
		return nil, err
	}
	return c.getNode(ctx, c.name, accept)
}

func (c *apiClient) getNode(ctx context.Context, name, accept string) (*nodeObject, error) {
	reply, err := c.send(ctx, request{method: http.MethodGet, path: nodePath(name), accept: accept, right: nodeRights})
	if err != nil {
		return nil, err
	}
	return c.decodeNode(reply)
}

func (c *apiClient) decodeNode(reply []byte) (*nodeObject, error) {
	var node nodeObject
	if json.Unmarshal(reply, &node) != nil || node.Metadata.UID == "" {
		return nil, c.unexpected("a Node")
	}
	return &node, nil
}

func (c *nodeClient) patchRequest(contentType, manager string) request {
	return request{method: http.MethodPatch, path: nodePath(c.name), query: url.Values{"fieldManager": {manager}},
		accept: acceptMetadata, contentType: contentType, right: nodeRights}
}

func (c *nodeClient) missing() error { return missingNodeError(c.name) }

// missingNodeError is the name of a Node that is not registered.
type missingNodeError string

func (name missingNodeError) Error() string {
	return fmt.Sprintf("the cluster has no Node %q, and whorl never creates one; wait for the kubelet to register it, or set node_name", string(name))
}

func (missingNodeError) Unwrap() error { return cordon.ErrNoNode }
