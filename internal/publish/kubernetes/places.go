package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/whorl-agent/whorl/internal/cordon"
)

const leasePrefix = "whorl-cordon-"

// lease holds a group's places in an annotation. It has no holder, and nobody renews it.
type lease struct {
	Metadata struct {
		Name            string            `json:"name,omitzero"`
		ResourceVersion string            `json:"resourceVersion,omitzero"`
		Annotations     map[string]string `json:"annotations"`
	} `json:"metadata"`
}

type deleteOptions struct {
	Preconditions preconditions `json:"preconditions"`
}

type preconditions struct {
	UID             string `json:"uid,omitzero"`
	ResourceVersion string `json:"resourceVersion,omitzero"`
}

// Group is the Lease, as namespace/name.
func (s *scheduler) Group() string {
	return cmp.Or(s.settings.Namespace, "default") + "/" + leasePrefix + s.settings.GroupName()
}

// splitGroup checks a group, since anyone who may annotate the Node can have written it.
func splitGroup(group string) (namespace, name string, valid bool) {
	namespace, name, _ = strings.Cut(group, "/")
	return namespace, name, strings.HasPrefix(name, leasePrefix) && len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) == 0
}

func leaseRequest(method, group string) request {
	namespace, name, _ := splitGroup(group)
	r := request{method: method, path: "apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases",
		right: fmt.Sprintf(`the verbs "get", "create", "patch" and "delete" on "leases" in the namespace %q, to keep within max_cordoned`, namespace)}
	if method != http.MethodPost {
		r.path += "/" + name
	}
	return r
}

func (s *scheduler) Places(ctx context.Context, group string) (places cordon.Places, err error) {
	reply, err := s.client.send(ctx, leaseRequest(http.MethodGet, group))
	if isNotFound(err, "leases") {
		return places, nil
	} else if err != nil {
		return places, err
	}
	var stored lease
	if json.Unmarshal(reply, &stored) != nil || stored.Metadata.ResourceVersion == "" {
		return places, s.client.unexpected("a Lease")
	}
	if json.Unmarshal([]byte(stored.Metadata.Annotations[placesAnnotation]), &places) != nil {
		return cordon.Places{}, fmt.Errorf("the Lease %s has no valid annotation %s; delete the Lease, and the cordoned nodes will list themselves again", group, placesAnnotation)
	}
	places.Version = stored.Metadata.ResourceVersion
	return places, nil
}

func (s *scheduler) SetPlaces(ctx context.Context, group string, places cordon.Places) error {
	text, err := json.Marshal(places)
	if err != nil {
		return err
	}
	var stored lease
	_, stored.Metadata.Name, _ = splitGroup(group)
	stored.Metadata.ResourceVersion, stored.Metadata.Annotations = places.Version, map[string]string{placesAnnotation: string(text)}

	switch exists, wanted := places.Version != "", len(places.Holders) > 0; {
	case exists && wanted:
		// A PUT would bring back a Lease that has been deleted since, with its old holders.
		r := leaseRequest(http.MethodPatch, group)
		r.contentType = mergePatch
		_, err = sendObject(ctx, &s.client.apiClient, r, stored)
	case wanted:
		_, err = sendObject(ctx, &s.client.apiClient, leaseRequest(http.MethodPost, group), stored)
	case exists:
		_, err = sendObject(ctx, &s.client.apiClient, leaseRequest(http.MethodDelete, group), deleteOptions{preconditions{ResourceVersion: places.Version}})
	}
	if isConflict(err) || isNotFound(err, "leases") {
		return fmt.Errorf("the Lease %s keeps changing while whorl writes to it: %w", group, cordon.ErrConflict)
	}
	return err
}

// Count asks for a table with no objects. Even a Node's metadata is tens of times larger than its row.
func (s *scheduler) Count(ctx context.Context, member string) (int, error) {
	rows, err := list[struct{}](ctx, &s.client.apiClient, request{
		method: http.MethodGet, path: nodesPath,
		query:  url.Values{"labelSelector": {memberLabel + "=" + member}, "includeObject": {"None"}, "limit": {"1000"}},
		accept: "application/json;as=Table;g=meta.k8s.io;v=v1, application/json",
		right:  `the verb "list" on "nodes", since max_cordoned is a percentage`,
	})
	return len(rows), err
}

func (s *scheduler) Exists(ctx context.Context, id string) (bool, error) {
	name, uid, _ := strings.Cut(id, "/")
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return false, nil
	}
	node, err := s.client.getNode(ctx, name, acceptMetadata)
	if errors.Is(err, errNoNode) {
		return false, nil
	}
	return err == nil && node.Metadata.UID == uid, err
}
